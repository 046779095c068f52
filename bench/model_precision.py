"""The rows of `bench.models` at int8 and bfloat16: each way's time, and its error on real text."""

import contextlib
import functools
import io
import os
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

import dnnact.torch
from bench import engines
from bench.model_timing import (
    FirstOutput,
    in_onnx,
    seconds_of,
    shares,
    standalone_calls,
    take_turns,
    take_turns_beside_the_peak,
    ways_of,
)
from tests.support.int8 import relative_error
from tests.support.pretrained import (
    BERT,
    MINILM,
    SMOL,
    divergence,
    load,
    mobilenet,
    resnet,
    text_tokens,
)

_TEXT_ROWS = {
    "MiniLM": (MINILM, [(1, 16), (1, 128), (16, 128)]),
    "BERT": (BERT, [(1, 16), (1, 128)]),
}
_IMAGE_ROWS = [("ResNet-50", resnet, 1), ("ResNet-50", resnet, 8), ("MobileNetV2", mobilenet, 1)]
_WAYS = ("freeze", "bfloat16", "int8", "freeze+compile", "bfloat16+compile", "int8+compile")
_PROMPT, _NEW_TOKENS = 32, 48
_CALIBRATION_ROWS = 32
# Python's own manual: other text than the errors are measured on.
_MANUAL = "\n\n".join(topics.values())


def _onnxruntime_int8(file: bytes):
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    with tempfile.TemporaryDirectory() as folder:
        plain, quantized = Path(folder, "plain.onnx"), Path(folder, "quantized.onnx")
        plain.write_bytes(file)
        optimize_model(str(plain), "bert", opt_level=0).save_model_to_file(str(plain))
        quantize_dynamic(
            plain,
            quantized,
            ["MatMul", "Attention"],
            per_channel=True,
            reduce_range=engines.would_saturate(),
            extra_options={"DefaultTensorType": 1},
        )
        return engines.onnxruntime(quantized.read_bytes())


def _openvino_ways(file: bytes, samples: list) -> dict:
    os.environ["NNCF_CI"] = "1"  # or it sends statistics to its makers
    import nncf

    nncf.disable_logging()
    fix = nncf.OverflowFix.ENABLE if engines.would_saturate() else nncf.OverflowFix.DISABLE
    with contextlib.redirect_stdout(io.StringIO()):
        calibrated = nncf.quantize(
            engines.read_for_openvino(file),
            nncf.Dataset(samples),
            subset_size=len(samples),
            model_type=nncf.ModelType.TRANSFORMER,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
        )
        compressed = nncf.compress_weights(engines.read_for_openvino(file))
    ways = {"OpenVINO, calibrated": [calibrated], "OpenVINO, compressed weights": [compressed]}
    if engines.has_flag("avx512_bf16"):
        ways["OpenVINO, bfloat16"] = [file, "bf16"]
    return {name: engines.openvino(*arguments) for name, arguments in ways.items()}


@functools.cache
def _ctranslate2(source: str):
    import ctranslate2

    with tempfile.TemporaryDirectory() as folder:
        converter = ctranslate2.converters.TransformersConverter(source)
        converter.convert(folder, quantization="int8", force=True)
        return ctranslate2.Encoder(folder, intra_threads=len(os.sched_getaffinity(0)))


def _engines(source: str, model, x) -> dict:
    file, feeds = in_onnx(model, x), {"x": x.numpy()}
    samples = text_tokens(source, _CALIBRATION_ROWS, x.shape[1], _MANUAL).numpy()
    sessions = {
        "ONNX Runtime, float32": engines.onnxruntime(file),
        "OpenVINO, float32": engines.openvino(file),
    }
    sessions["ONNX Runtime, dynamic"] = _onnxruntime_int8(file)
    sessions |= _openvino_ways(file, [*samples.reshape(-1, *x.shape)])
    calls = {name: lambda run=run: run(feeds)[0] for name, run in sessions.items()}
    encoder, tokens = _ctranslate2(source), x.tolist()
    return calls | {
        "CTranslate2": lambda: np.asarray(encoder.forward_batch(tokens).last_hidden_state)
    }


def _shares(calls: dict) -> dict:
    return {way: shares(calls[way]) for way in ("int8+export", "int8+compile") if way in calls}


def _text(source: str, size: tuple[int, int], options) -> dict:
    torch.compiler.reset()
    model, x = FirstOutput(load(source)).eval(), text_tokens(source, *size)
    ways = ways_of(model, *_WAYS)
    calls = {name: functools.partial(way, x) for name, way in ways.items()}
    calls |= standalone_calls(model, x, None, "bfloat16", "int8")
    calls |= {} if options.quick else _engines(source, model, x)
    with torch.inference_mode():
        expected = model(x)
        errors = {name: relative_error(call(), expected) for name, call in calls.items()}
        timed = take_turns_beside_the_peak(calls, options.rounds, model, x)
        return timed | {"errors": errors, "shares": _shares(calls)}


def _images(make, batch: int, options) -> dict:
    torch.compiler.reset()
    model, x = FirstOutput(make()).eval(), torch.randn(batch, 3, 224, 224)
    ways = ways_of(model, "freeze+compile", "bfloat16+compile")
    calls = {name: functools.partial(way, x) for name, way in ways.items()}
    calls |= standalone_calls(model, x, None, "bfloat16")
    if not options.quick:
        run = engines.openvino(in_onnx(model, x), "bf16")
        calls["OpenVINO, bfloat16"] = lambda: run({"x": x.numpy()})[0]
    with torch.inference_mode():
        expected = model(x)
        errors = {name: relative_error(call(), expected) for name, call in calls.items()}
        return {"seconds": take_turns(calls, options.rounds), "errors": errors}


def _generation(options) -> dict:
    ways = ways_of(load(SMOL, transformers.AutoModelForCausalLM), *_WAYS[:3], "int8+compile")
    prompt, text = text_tokens(SMOL, 1, _PROMPT), text_tokens(SMOL, 4, 128)
    settings = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "do_sample": False}
    calls = {name: functools.partial(m.generate, prompt, **settings) for name, m in ways.items()}
    with torch.inference_mode():
        expected = ways["eager"](text).logits
        calls["int8+compile"]()
        errors = {name: divergence(model(text).logits, expected) for name, model in ways.items()}
        seconds = take_turns(calls, options.rounds)
        return {"seconds": seconds, "errors": errors, "shares": _shares(calls)}


def _neighbours(count: int = 500) -> dict:
    """How far each way finds the neighbours that float32 finds, among paragraphs of the manual."""
    paragraphs = dict.fromkeys(" ".join(text.split()) for text in _MANUAL.split("\n\n"))
    texts = sorted([text for text in paragraphs if 80 < len(text) < 600][:count], key=len)
    assert len(texts) == count
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(MINILM), {}
    ways = ways_of(load(MINILM), "bfloat16", "int8")
    ways["PyTorch's quantize_dynamic"] = torch.ao.quantization.quantize_dynamic(load(MINILM))

    def embed(model, batch):
        return (model(**batch)[0] * batch["attention_mask"][..., None]).sum(1)

    batches = [
        tokenizer(texts[i : i + 20], padding=True, return_tensors="pt") for i in range(0, count, 20)
    ]
    with torch.inference_mode():
        for name, model in ways.items():
            vectors = torch.nn.functional.normalize(torch.cat([embed(model, b) for b in batches]))
            found[name] = (vectors @ vectors.T).fill_diagonal_(-1).topk(10).indices

    def scores(own):
        shared = (own[:, :, None] == found["eager"][:, None]).float()
        return {
            "Same nearest": shared[:, 0, 0].mean().item(),
            "Shared of the nearest 10": shared.sum().item() / own.numel(),
        }

    return {"scores": {name: scores(own) for name, own in found.items()}}


def _packing() -> dict:
    found, x = {}, text_tokens(BERT, 1, 16)
    for precision in ("bfloat16", "int8"):
        model = load(BERT)
        weights = sum(m.weight.nbytes for m in model.modules() if isinstance(m, torch.nn.Linear))
        with torch.inference_mode():
            model(x)  # which reads the weights from their file
            before = dnnact.Cache().snapshot()["packed_bytes"]
            seconds = seconds_of(lambda: dnnact.torch.optimize(model, precision=precision)(x))  # noqa: B023
        added = dnnact.Cache().snapshot()["packed_bytes"] - before
        found[precision] = {
            "`optimize` and the first call, s": seconds,
            "Copies over the float32 weights": added / weights,
        }
        dnnact.torch.restore(model)
    return {"ways": found}


def rows(options):
    """The group, the name, and a function that measures."""
    yield "precision packing", "Packing BERT", _packing
    for name, (source, sizes) in _TEXT_ROWS.items():
        for size in sizes:
            label = f"{name}, {size[0]}x{size[1]} tokens"
            yield "precision", label, functools.partial(_text, source, size, options)
    # Without bfloat16 products, convolutions stay exact.
    for name, make, batch in _IMAGE_ROWS if engines.has_flag("avx512_bf16") else ():
        label = f"{name}, {batch} x 224x224"
        yield "precision images", label, functools.partial(_images, make, batch, options)
    label = f"SmolLM2, {_PROMPT} + {_NEW_TOKENS} tokens"
    yield "precision generate", label, functools.partial(_generation, options)
    yield "precision task", "MiniLM's neighbours among 500 paragraphs", _neighbours
