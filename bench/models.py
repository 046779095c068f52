"""Real models end to end: `python -m bench.models`. docs/benchmarks.md gives the method."""

import argparse
import importlib.metadata
import json
import multiprocessing
import re
import shlex
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers
from tqdm import tqdm

import dnnact.torch
from bench import engines, model_dtypes, model_files, model_precision, model_report
from bench.__main__ import machine
from bench.model_timing import (
    FirstOutput,
    in_onnx,
    optimized,
    seconds_of,
    shares,
    standalone_calls,
    take_turns,
    take_turns_beside_the_peak,
    ways_of,
)
from dnnact import _core
from tests.support.memory import resident
from tests.support.pretrained import BERT, SMOL, WHISPER, load, minilm, mobilenet, resnet, tokens

_MODELS = {
    "MiniLM": minilm,
    "BERT": lambda: load(BERT),
    "ResNet-50": resnet,
    "MobileNetV2": mobilenet,
}
_INFERENCE = {
    "MiniLM": [(1, 16), (1, 128), (16, 128)],
    "BERT": [(1, 16), (1, 128)],
    "ResNet-50": [(1,), (8,)],
    "MobileNetV2": [(1,)],
}
_GENERATORS = {
    "distilgpt2": ("distilbert/distilgpt2", torch.float32),
    "SmolLM2": (SMOL, torch.float32),
    "SmolLM2 in bfloat16": (SMOL, torch.bfloat16),
}
_PROMPT = _NEW_TOKENS = 16


def _input(size):
    return tokens(*size) if len(size) == 2 else torch.randn(*size, 3, 224, 224)


def _engines(model, x) -> dict:
    feeds, file = {"x": x.numpy()}, in_onnx(model, x)
    runtime, openvino = engines.onnxruntime(file), engines.openvino(file)
    return {"ONNX Runtime": lambda: runtime(feeds)[0], "OpenVINO": lambda: openvino(feeds)[0]}


def _inference(model, x, options) -> dict:
    torch.compiler.reset()
    calls = standalone_calls(model, x, None) | ({} if options.quick else _engines(model, x))
    ways = ways_of(model, "optimize", "freeze", "freeze+compile")
    ways["backend"] = torch.compile(
        model, backend="dnnact", options={"freeze": True}, dynamic=False
    )
    if not options.quick:
        ways["Inductor"] = torch.compile(model, dynamic=False)
    calls |= {name: lambda way=way: way(x) for name, way in ways.items()}
    with torch.inference_mode(), torch._inductor.config.patch(freezing=True):
        expected = model(x)
        for call in calls.values():
            torch.testing.assert_close(torch.as_tensor(call()), expected, atol=1e-3, rtol=0)
        return {
            **take_turns_beside_the_peak(calls, options.rounds, model, x),
            "shares": {way: shares(calls[way]) for way in ("export", "freeze+compile")},
        }


def _generation(name: str, batch: int, options) -> dict:
    source, dtype = _GENERATORS[name]
    plain, prompt = load(source, transformers.AutoModelForCausalLM, dtype), tokens(batch, _PROMPT)
    ways = ways_of(plain, "optimize")
    lengths = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS}
    calls = {
        name: lambda model=model: model.generate(prompt, **lengths, do_sample=False, pad_token_id=0)
        for name, model in ways.items()
    }
    with torch.inference_mode():
        expected, got = (model(prompt).logits for model in ways.values())
        assert (got - expected).float().norm() < (
            0.1 if dtype is torch.bfloat16 else 1e-4
        ) * expected.float().norm()
        return {"seconds": take_turns(calls, options.rounds)}


def _long_input(name: str, options) -> dict:
    """Attention's share is largest in these."""
    if name == "Whisper":
        plain, x = load(WHISPER, transformers.AutoModelForSpeechSeq2Seq), torch.randn(1, 80, 3000)
        settings = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "language": "en"}
    else:
        plain, x = load(SMOL, transformers.AutoModelForCausalLM), tokens(1, 512)
        settings = {"max_new_tokens": 1}
    ways = ways_of(plain, "optimize")
    calls = {name: lambda m=m: m.generate(x, **settings) for name, m in ways.items()}
    with torch.inference_mode():
        torch.testing.assert_close(*(call() for call in calls.values()))
        return {"seconds": take_turns(calls, options.rounds)}


def _training(options) -> dict:
    def step_of(model):
        optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)

        def step():
            torch.manual_seed(0)
            optimizer.zero_grad()
            loss = model(x)[0].square().mean()
            loss.backward()
            optimizer.step()
            return loss

        return step

    x = tokens(8, 64)
    calls = {"eager": step_of(minilm()), "optimize": step_of(dnnact.torch.optimize(minilm()))}
    for _ in range(2):
        torch.testing.assert_close(*(call() for call in calls.values()), atol=0, rtol=1e-3)
    # A turn is a single step, and steps vary by more than the two ways differ.
    return {"seconds": take_turns(calls, 5 * options.rounds)}


def _first_call(name: str, way: str) -> dict[str, float]:
    """In a process of its own."""
    model, x = _MODELS[name](), _input(_INFERENCE[name][:2][-1])
    if way.startswith("backend"):
        model.compile(backend="eager", dynamic=way.endswith("dynamic") or None)
    elif way != "eager":
        optimized(model, way)
    with torch.inference_mode():
        seconds = [seconds_of(lambda: model(x)) for _ in range(3)]
    return {"seconds": round(seconds[0], 2), "MiB": resident("VmHWM") >> 20}


def _start_up(name: str) -> dict:
    found = {}
    for way in (
        "eager",
        "optimize",
        "freeze",
        "freeze+compile",
        'backend="eager"',
        'backend="eager", dynamic',
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found[way] = pool.submit(_first_call, name, way).result()
    return {"ways": found}


def _rows(options):
    """The group, the name, and a function that measures."""
    for name, sizes in _INFERENCE.items():
        for size in sizes:
            label = (
                f"{name}, {'x'.join(map(str, size))} {'tokens' if len(size) == 2 else 'x 224x224'}"
            )
            yield (
                "inference",
                label,
                lambda n=name, s=size: _inference(
                    FirstOutput(_MODELS[n]()).eval(), _input(s), options
                ),
            )
    for name in _GENERATORS:
        for batch in (1, 8):
            yield (
                "generate",
                f"{name}, batch {batch}",
                lambda n=name, b=batch: _generation(n, b, options),
            )
    yield "generate", "SmolLM2, a prompt of 512", lambda: _long_input("SmolLM2", options)
    yield "generate", "Whisper-tiny, 30 s", lambda: _long_input("Whisper", options)
    yield "training", "MiniLM, 8x64 tokens", lambda: _training(options)
    for name in _INFERENCE:
        yield "start-up", name, lambda n=name: _start_up(n)
    yield from model_files.rows()
    yield from model_precision.rows(options)
    yield from model_dtypes.rows(options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("--filter", default="", help="a regular expression for 'group: row'")
    parser.add_argument("--quick", action="store_true", help="leave out the other engines")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--output", type=Path, default=Path("build/bench/models"), help="gets .json, .md and .svg"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    chosen = [row for row in _rows(options) if re.search(options.filter, f"{row[0]}: {row[1]}")]
    if not chosen:
        raise SystemExit("no row matches")
    packages = ("torch", "transformers", "onnxruntime", "openvino", "nncf", "ctranslate2")
    results = {
        "command": shlex.join(["python", "-m", "bench.models", *sys.argv[1:]]),
        "machine": machine(),
        "versions": {"oneDNN": _core.onednn_version()}
        | {p: importlib.metadata.version(p) for p in packages},
        "rows": [
            {"group": group, "name": name, **measure()}
            for group, name, measure in tqdm(chosen, disable=None)
        ],
    }
    options.output.parent.mkdir(parents=True, exist_ok=True)
    data = json.dumps(results, separators=(",", ":")).replace('{"group"', '\n{"group"')
    options.output.with_suffix(".json").write_text(data + "\n")
    options.output.with_suffix(".md").write_text(text := model_report.markdown(results))
    model_report.chart(results, options.output.with_suffix(".svg"))
    print(text)


if __name__ == "__main__":
    main()
