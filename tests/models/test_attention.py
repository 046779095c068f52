"""A model's attention runs on dnnact, and gives the plain model's answers."""

import copy
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import dnnact
import dnnact.torch as dt
from tests.conftest import run_python
from tests.support.networks import assert_like, compiled, fused, in_float64, kinds_of, operations
from tests.support.small_models import (
    GENERATORS,
    IS_TRANSFORMERS_4,
    KINDS,
    needs_transformers_5,
    prompt,
    request,
    small,
)

WAYS = {"optimize": dt.optimize, "backend": compiled}


def attention_row(model):
    (row,) = (
        k for k in dt.summary(model).kinds if k.name.endswith(("SelfAttention", "aAttention"))
    )
    return row


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", WAYS)
@torch.no_grad()
def test_padded_batches(kind, way):
    if IS_TRANSFORMERS_4 and (kind == "gpt2" or (kind, way) == ("whisper", "backend")):
        pytest.skip("it fails without dnnact too, in float64 or under torch.compile")
    plain = small(kind)
    model = WAYS[way](copy.deepcopy(plain))
    for padding in ("left", "right", None):
        dnnact.cache_clear()
        given = request(kind, padding=padding)
        assert_like(model(**given)[0], in_float64(plain, given)[0])
        if IS_TRANSFORMERS_4 and way == "optimize":
            assert "linear" in operations()
            continue
        assert "attention" in operations()
        if kind in ("llama", "qwen", "mistral"):  # two heads of keys, which nothing has repeated
            assert {e.shapes[1][1] for e in dnnact.cache_entries() if e.op == "attention"} == {2}


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("beams", [1, 3])
def test_generate(kind, beams):
    plain, given = small(kind), prompt(kind, padding="left")
    settings = {"max_new_tokens": 8, "min_new_tokens": 8, "num_beams": beams, "do_sample": False}
    got = dt.optimize(copy.deepcopy(plain)).generate(**given, **settings)
    assert torch.equal(got, plain.generate(**given, **settings))
    assert ("linear" if IS_TRANSFORMERS_4 else "attention") in operations()


@needs_transformers_5
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
@torch.no_grad()
def test_output_attentions(way, implementation):
    plain, given = (
        small("bert", attn_implementation=implementation),
        request("bert", padding="right"),
    )
    got = WAYS[way](model := copy.deepcopy(plain))(**given, output_attentions=True)
    torch.testing.assert_close(dict(got), dict(plain(**given, output_attentions=True)))
    assert "linear" in operations() and ("attention" in operations()) == (implementation == "sdpa")
    if (way, implementation) == ("optimize", "eager"):
        assert "'eager', not 'sdpa'" in str(attention_row(model).reasons)


@needs_transformers_5
def test_summary_counts_calls_and_reasons():
    model, given = small("bert"), request("bert")
    assert attention_row(model).reasons == {"optimize has not been called": 2}
    assert attention_row(dt.optimize(model)).on_dnnact == 2
    with torch.no_grad():
        model(**given)
        model.train()(**given)
    model.eval()(**given)[0].sum().backward()
    row = attention_row(model)
    assert row.calls == 2 and row.fallbacks == {
        "attention has dropout": 2,
        "attention needs grad": 2,
    }


@torch.no_grad()
def test_other_models_and_saved_files_are_untouched(tmp_path):
    plain, given = small("llama"), request("llama")
    plain.save_pretrained(tmp_path / "plain")
    model = dt.optimize(copy.deepcopy(plain))
    model.save_pretrained(tmp_path / "optimized")
    for file in (tmp_path / "plain").iterdir():
        assert file.read_bytes() == (tmp_path / "optimized" / file.name).read_bytes()
    plain(**given)
    dt.restore(model)(**given)
    assert not operations() and b"dnnact" not in pickle.dumps(model)


@pytest.mark.resources
@needs_transformers_5
def test_a_pickle_in_a_new_process(tmp_path):
    (tmp_path / "model").write_bytes(pickle.dumps((dt.optimize(small("bert")), request("bert"))))
    run_python(f"""
        import pickle, torch, dnnact
        model, given = pickle.load(open({str(tmp_path / "model")!r}, "rb"))
        with torch.no_grad():
            model(**given)
        assert "attention" in [entry.op for entry in dnnact.cache_entries()]
    """)


@torch.no_grad()
@needs_transformers_5
def test_a_replaced_function_and_autocast(monkeypatch):
    plain, given = small("llama"), request("llama", padding="left")
    model = dt.optimize(copy.deepcopy(plain))
    with torch.autocast("cpu"):
        got, expected = model(**given)[0], plain(**given)[0]
    assert got.dtype is expected.dtype and (got - expected).norm() < 0.05 * expected.norm()
    assert attention_row(model).calls == 2
    monkeypatch.setattr(functional, "scaled_dot_product_attention", lambda query, *_, **__: query)
    torch.testing.assert_close(model(**given)[0], plain(**given)[0], atol=1e-4, rtol=1e-4)
    assert "has been replaced" in str(attention_row(model).fallbacks)


class Attend(nn.Module):
    def forward(self, query, key, mask):
        return functional.scaled_dot_product_attention(query, key, key, mask)


@pytest.mark.parametrize(
    ("query", "key", "mask"),
    [
        (torch.ones(2, 5, 3, 8).transpose(1, 2), (2, 3, 7, 8), (5, 7)),
        (torch.ones(2, 1, 3, 8).transpose(1, 2), (2, 3, 7, 8), (2, 1, 1, 7)),
        (torch.ones(2, 5, 3, 8).transpose(1, 2), (2, 3, 7, 8), (3, 5, 7)),
        (torch.ones(2, 5, 3, 8).transpose(1, 2), (2, 1, 7, 8), (5, 7)),
        (torch.ones(5, 3, 8).transpose(0, 1), (3, 7, 8), (5, 7)),
        (torch.ones(2, 3, 8, 5).mT, (2, 3, 7, 8), (5, 7)),
    ],
)
@torch.no_grad()
def test_strides_are_pytorchs(query, key, mask):
    inputs = query.normal_(), torch.randn(key), torch.randn(mask)
    got = compiled(Attend())(*inputs)
    assert_like(got, Attend()(*(x.double() for x in inputs)))
    assert got.squeeze().stride() == Attend()(*inputs).squeeze().stride()
    assert operations() == {"attention"}


@torch.no_grad()
def test_what_pytorch_refuses_or_broadcasts():
    model, query, mask = fused(Attend()), torch.randn(2, 4, 5, 8), torch.randn(5, 7)
    for key, bad in [(torch.randn(2, 2, 7, 8), mask), (torch.randn(2, 4, 7, 8), mask.half())]:
        with pytest.raises(RuntimeError):
            model(query, key, bad)
    key = torch.randn(1, 4, 7, 8)
    assert_like(model(query, key, mask), Attend()(query.double(), key.double(), mask.double()))
    assert operations() == {"attention"}


@pytest.mark.parametrize(
    ("repeat", "heads"),
    [
        (lambda x: x.repeat_interleave(3, dim=1), 2),
        (lambda x: x.unsqueeze(2).expand(-1, -1, 3, -1, -1).reshape(2, 6, 7, 8), 2),
        (lambda x: x.unsqueeze(1).expand(-1, 3, -1, -1, -1).reshape(2, 6, 7, 8), 6),
        (lambda x: (x.repeat_interleave(3, dim=1), x.mul_(2))[0], 6),
    ],
)
@torch.no_grad()
def test_only_true_repetitions_of_heads_are_skipped(repeat, heads):
    def attend(query, key, value):
        return functional.scaled_dot_product_attention(query, repeat(key), repeat(value))

    inputs = torch.randn(2, 6, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8)
    expected = attend(*(x.double() for x in inputs))
    assert_like(compiled(attend)(*inputs), expected)
    assert [e.shapes[1][1] for e in dnnact.cache_entries() if e.op == "attention"] == [heads]


@pytest.mark.parametrize("compiles", [False, True])
@torch.no_grad()
def test_attention_that_a_model_writes_out_has_a_row_that_says_where_it_ran(compiles):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.MPNetModel(transformers.MPNetConfig(num_hidden_layers=2, **sizes)).eval()
    dt.optimize(model, compile=compiles)
    assert kinds_of(model)["MPNetSelfAttention"].on_dnnact == 0
    model(torch.randint(5, 100, (2, 7)))
    rows = kinds_of(model)
    row, is_ours = rows["MPNetSelfAttention"], "attention" in operations()
    assert (row.count, row.on_dnnact, row.calls) == (2, 2 * is_ours, 2 * is_ours)
    assert is_ours or [*row.reasons.values()] == [2]
    assert "MPNetAttention" not in rows and rows["Linear"].calls == 13
