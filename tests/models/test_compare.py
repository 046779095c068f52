"""`dnnact.torch.compare` and `dnnact compare`."""

import copy
import json
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.stats
import torch
import transformers
from torch import nn

import dnnact
import dnnact.torch as dt
from dnnact._cli.commands import main
from dnnact.torch._compare import compare as comparing
from dnnact.torch._compare.difference import difference, error_of, leaves_of
from dnnact.torch._ops import frozen
from tests.conftest import run_python
from tests.support.int8 import relative_error
from tests.support.networks import randomized
from tests.support.pretrained import MINILM
from tests.support.small_models import small

WAYS = ["eager", "optimize", "freeze", "bfloat16", "int8"]


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    monkeypatch.setattr(comparing, "_TURN_SECONDS", 0)


def network():
    torch.manual_seed(0)
    layers = nn.Linear(64, 64), nn.BatchNorm1d(64), nn.GELU(), nn.Dropout(), nn.Linear(64, 32)
    return randomized(nn.Sequential(*layers)), torch.randn(5, 64)


def test_each_way_has_its_time_and_its_true_error(capsys):
    model, x = network()
    found = dt.compare(model, x, compile=True)
    assert [row.way for row in found.rows] == WAYS + [f"{way}+compile" for way in WAYS[1:]]
    assert all(row.seconds > 0 and row.first_seconds > 0 and not row.failure for row in found.rows)
    errors = {row.way: row.error for row in found.rows}
    assert errors["eager"] == 0 and errors["optimize"] < 1e-5 and errors["freeze+compile"] < 1e-5
    with torch.no_grad():
        exact = copy.deepcopy(model).double()(x.double())
        for precision in WAYS[3:]:
            own = dt.optimize(copy.deepcopy(model), precision=precision)(x)
            error = pytest.approx(((own - exact).norm() / exact.norm()).item(), rel=0.01)
            assert errors[precision] == error and errors[f"{precision}+compile"] == error
    assert found.fastest == min(found.rows, key=lambda row: row.seconds).way
    assert "Where the time goes" in str(found) and "turn" not in capsys.readouterr().err


def test_it_shows_time_outside_dnnact():
    model, x = network()
    large = torch.randn(300_000)
    found = dt.compare(model, lambda m: (m(x), large.sort()[0][:1]))
    assert "PyTorch: sort" in found.parts


def test_the_copies_share_the_weights_and_take_turns_and_all_is_left_as_it_was():
    (model, x), seen = network(), []
    dt.optimize(model.train(), freeze=True)

    def run(own):
        assert own is not model and own[0].weight.data_ptr() == model[0].weight.data_ptr()
        assert not (torch.is_grad_enabled() or own.training)
        seen.append(own)
        return own(x) + torch.rand(1)

    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    found = dt.compare(model, run)
    assert not any(row.failure for row in found.rows) and found.rows[1].error < 1e-5
    turns = [own for own in seen[5:] if own in seen[:5]]  # the others look for sensitive layers
    assert len({*turns[:5]}) == 5 and turns[:5] != turns[5:10]
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert model.training and torch.equal(torch.get_rng_state(), generator)
    assert (
        "forward" in vars(model[0]) and not vars(model[0].weight) and not dnnact.cache_info().misses
    )


def test_a_way_that_fails_says_why_in_its_row():
    (model, x), failure = network(), KeyError("not\x1b[2J this way")

    def run(own):
        if "forward" in vars(own[0]) and frozen.freeze_of(own[0]) == "bfloat16":
            raise failure
        return own(x)

    found = dt.compare(model, run)
    assert [row.failure for row in found.rows] == [None, None, None, failure, None]
    assert found.rows[3].seconds is None and "\x1b" not in str(found)
    assert "bfloat16  failed with KeyError" in str(found)
    nothing = dt.compare(model, x[:, :3])
    assert nothing.fastest is None and str(nothing).count("cannot be multiplied") == 5


@dataclass
class Answer:
    scores: np.ndarray
    cache: object


@pytest.mark.parametrize(
    ("got", "exact", "expected"),
    [
        ({"a": [3.0, 1], "b": "x"}, {"a": [4.0, 2], "b": "y"}, 0.25),
        (Answer(np.array([3, 0, -np.inf]), object()), Answer(np.array([3, 4, -np.inf]), None), 0.8),
        (torch.tensor([[1, 2, 3]]), torch.tensor([[1, 0, 3, 4]]), 0.5),
        (["a", "b", "c"], ["a", "x", "c", "d"], 0.5),
        (np.array(["a", "b"]), np.array(["a", "b"]), 0),
        ([torch.ones(2)], [torch.ones(2), torch.ones(2)], 0.5),
        (None, None, None),
    ],
)
def test_the_error_of_any_result(got, exact, expected):
    assert error_of([*leaves_of(got)], [*leaves_of(exact)]) == pytest.approx(expected)


def test_agreement_cosine_and_divergence():
    exact = np.array([[1.0, 0, -np.inf], [0, 2, 1], [0, 0, 0], [3, 4, 0]])
    got = np.array([[1.0, 0, -np.inf], [0, 1, 2], [0, 0, 0], [3, 5, 0]])
    found = difference([*leaves_of(got)], [*leaves_of(exact)], vocabularies=[3])
    assert (found.agreement, found.worst_cosine) == (0.75, pytest.approx(0.8))
    divergences = scipy.stats.entropy(np.exp(exact), np.exp(got), axis=1)
    assert found.divergence == pytest.approx(divergences.mean())
    assert difference([*leaves_of(got)], [*leaves_of(exact)]).divergence is None


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x) / 4


class Sine(nn.Module):
    def forward(self, x):
        return x.sin()


def deep_network():
    torch.manual_seed(0)
    blocks = (Residual(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)) for _ in range(32))
    return nn.Sequential(*blocks).requires_grad_(False), torch.randn(40, 64)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_planted_layer_is_found_in_a_few_runs(is_hidden):
    (model, x), searching = deep_network(), Counter()
    block = model[19]
    if is_hidden:
        # Its own relative error is the least of all. The next module takes its large bias out.
        block[0].weight *= 300
        block[0].bias += 100_000
        block[1] = nn.BatchNorm1d(64)
        block[1].running_mean += 100_000
        block[2] = Sine()
    else:
        # A huge channel that it ignores uses up the range of its input.
        block[0].bias[5], block[2].weight[:, 5] = 300, 0
    name = "19.0" if is_hidden else "19.2"

    def run(own):
        searching[id(own)] += 1
        return own(x)

    found = dt.compare(model, run)
    runs = [*searching.values()][5]
    assert found.sensitive[0].name == name and runs <= (22 if is_hidden else 2)
    assert found.sensitive[0].error == pytest.approx(found.rows[4].error, rel=0.3)
    assert str(found).endswith(f"\nexact=['{name}']")
    with torch.no_grad():
        mended = dt.optimize(copy.deepcopy(model), precision="int8", exact=[name]).eval()(x)
    error = relative_error(mended, model.eval()(x).detach())
    assert (
        error == pytest.approx(found.remedy.row.error, rel=1e-3) and error < found.rows[4].error / 2
    )


def test_an_error_that_all_layers_share_has_no_remedy():
    model, x = deep_network()
    found = dt.compare(model, x)
    errors = [layer.error for layer in found.sensitive]
    assert errors and errors == sorted(errors, reverse=True) and errors[0] < found.rows[4].error / 2
    assert found.remedy is None and "exact=" not in str(found)


def test_refusals():
    model, x = network()
    for arguments, keywords in [((model, [1.0]), {}), ((x, x), {}), ((model, x), {"compile": 1})]:
        with pytest.raises(TypeError, match=r"^compare: "):
            dt.compare(*arguments, **keywords)
    pipeline = type("TextPipeline", (), {"model": model})()
    with pytest.raises(TypeError, match=r"got a TextPipeline; .* pass pipeline\.model"):
        dt.optimize(pipeline)


@pytest.mark.parametrize(
    ("kind", "request_"),
    [
        ("bert", "one text of 128 tokens"),
        ("gpt2", "16 new tokens after a prompt of 32"),
        ("t5", "16 new tokens after a prompt of 32"),
        ("vit", "one image of 48x48"),
        ("whisper", "16 new tokens after one window"),
    ],
)
def test_the_command_on_a_folder(kind, request_, tmp_path, capsys):
    small(kind, 1).save_pretrained(tmp_path)
    assert main(["compare", str(tmp_path)]) == 0
    title, _, head, *rows = capsys.readouterr().out.splitlines()
    assert request_ in title and [row.split()[0] for row in rows[:5]] == WAYS
    assert 0 < float(rows[4].split()[-1]) < 0.1
    exported = [row.split() for row in rows[5:7] if "export" in row]
    assert [row[0] for row in exported] == ["export", "int8+export"] * (kind in ("bert", "vit"))
    assert all(float(row[-1]) < 0.1 for row in exported)
    assert ("KL divergence" in head) == (kind not in ("bert", "vit"))


@pytest.mark.large
def test_the_command_on_a_name_with_texts_is_quiet_when_redirected(tmp_path):
    (tmp_path / "own.txt").write_bytes("\ufeffOne text.\r\n\r\nAnother, über alles.\r\n".encode())
    done = run_python(f"""
        from dnnact._cli.commands import main
        main(["compare", {MINILM!r}, "--texts", {str(tmp_path / "own.txt")!r}])
    """)
    assert "BertModel in float32, on the 2 texts of" in done.stdout and "int8+export" in done.stdout
    assert [line for line in done.stderr.splitlines() if "HF Hub" not in line] == []


def test_the_command_says_what_is_wrong_and_runs_no_code_of_a_repository(
    tmp_path, capsys, monkeypatch
):
    def complaint(source):
        assert main(["compare", str(source)]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "a folder or a Hugging Face model named 'nobody/nothing'" in complaint("nobody/nothing")
    assert "it has no config.json" in complaint(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    assert "cannot load the model in" in complaint(tmp_path)
    assert "is a file" in complaint(tmp_path / "config.json")
    config = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert (
        "needs code from its repository" in complaint(tmp_path) and not (tmp_path / "ran").exists()
    )
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "'compare' extra" in complaint(tmp_path)
