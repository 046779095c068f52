"""Saving and loading, and files that are not what they should be."""

import json
import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import dnnact
import dnnact.torch as dt
from tests.conftest import ROOT, run_python
from tests.standalone import files
from tests.standalone.modules import Encoder, texts

VERSION_1 = ROOT / "tests/data/model-files/version-1.safetensors"
GIVEN = [x.numpy() for x in texts(3, 7)]


@pytest.fixture(scope="module")
def model():
    return dt.export(Encoder(), texts(2, 4))


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("precision", [None, "bfloat16", "int8"])
def test_a_model_comes_back_bit_for_bit(precision, tmp_path):
    model = dt.export(Encoder(words=500, width=64), texts(2, 4), precision=precision)
    model.save(tmp_path / "unused")
    expected = model(*GIVEN)["vectors"]
    model.save(str(tmp_path / "used"))
    assert (tmp_path / "used").read_bytes() == (tmp_path / "unused").read_bytes()
    for again in (dnnact.load(tmp_path / "used"), pickle.loads(pickle.dumps(model))):
        assert repr(again) == repr(model)
        np.testing.assert_array_equal(again(*GIVEN)["vectors"], expected)


def test_the_file_of_version_1_gives_what_pytorch_gave():
    """It has each instruction, and weights in each packing. tests/standalone/record.py made it."""
    model, recorded = dnnact.load(VERSION_1), np.load(VERSION_1.with_suffix(".npz"))
    results = model(recorded["tokens"], recorded["mask"], recorded["images"])
    for name, tolerance in {"text": 0.03, "image": 0.01, "exact": 1e-5, "best": 0}.items():
        np.testing.assert_allclose(results[name], recorded[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("isa", ["sse2", "avx2"])
def test_a_file_does_not_depend_on_the_processor(isa, tmp_path):
    run_python(
        f"""
        import sys, dnnact, numpy as np
        model = dnnact.load({str(VERSION_1)!r})
        given = np.load({str(VERSION_1.with_suffix(".npz"))!r})
        y = model(given["tokens"], given["mask"], given["images"])
        assert np.allclose(y["text"], given["text"], atol=0.03) and "torch" not in sys.modules
        model.save({str(tmp_path / "again")!r})
        """,
        env={"DNNACT_MAX_ISA": isa},
    )
    assert (tmp_path / "again").read_bytes() == VERSION_1.read_bytes()


def test_it_is_safetensors_as_the_manual_says(path):
    with safetensors.safe_open(path, "pt") as opened:
        metadata, tensors = opened.metadata(), [*map(opened.get_tensor, opened.keys())]
    assert (metadata["format"], metadata["version"]) == ("dnnact-model", "1")
    assert metadata["checksum"] == files.checksum(*files.split(path.read_bytes()))
    for weight in (Encoder().words.weight, Encoder().up.weight):
        assert any(torch.equal(own, weight) for own in tensors)


def test_a_loaded_model_does_not_need_its_file(model, path):
    loaded = dnnact.load(path)
    with open(path, "r+b") as opened:
        opened.truncate(10)
    path.unlink()
    np.testing.assert_array_equal(loaded(*GIVEN)["vectors"], model(*GIVEN)["vectors"])


def test_a_save_that_fails_leaves_the_old_file(model, path, monkeypatch):
    def fail(*_):
        raise OSError("no space left")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="no space"):
        dt.export(nn.Tanh(), (torch.ones(2),)).save(path)
    assert path.read_bytes() == before and [*path.parent.iterdir()] == [path]


def newer(data):
    header, tensors = files.split(data)
    header["__metadata__"]["version"] = "2"
    return files.joined(header, tensors)


def with_program(program):
    return lambda data: files.edited(data, lambda described: described.update(programs=[program]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: b"", "not a dnnact model"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "not a dnnact model"),
        (lambda _: pickle.dumps(print), "not a dnnact model"),
        (lambda _: safetensors.torch.save({"w": torch.ones(2)}), "safetensors file, but not"),
        (newer, "version 2.*newer release"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:200], "damaged"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged.*checksum"),
        (lambda data: data.replace(b"gelu", b"tanh"), "damaged.*checksum"),
        (lambda data: (2**40).to_bytes(8, "little") + data[8:], "past the limit"),
        (lambda _: (10**6).to_bytes(8, "little") + b'{"a":' + b"[" * 10**6, "damaged"),
        (with_program([["arange", 1]] * 250_001), "at most 250000 instructions"),
        (with_program([["jump", 1]]), "instruction is unknown"),
        (with_program([["output", "%0", None]]), "read before it is made"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"model.safetensors: .*{message}"):
        dnnact.load(path)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="regular file"):
            dnnact.load(path)
    with pytest.raises(FileNotFoundError):
        dnnact.load(tmp_path / "absent")
    with pytest.raises(TypeError, match="path"):
        dnnact.load(0)


def squared(size):
    ones = [["number", 1.0, "float32"], ["expand", "%0", [size, size]]]
    return [*ones, ["matmul", "%1", "%1"], ["output", "%2", None], ["output", "%0", None]]


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (squared(2**30), MemoryError, "too large"),
        (squared(7000), ValueError, "more work"),
        ([["arange", 2**25]] + [["output", "%0", None]] * 2, MemoryError, "may take"),
    ],
)
def test_a_small_file_cannot_ask_for_much_time_or_memory(path, program, error, message):
    path.write_bytes(with_program(program)(path.read_bytes()))
    with pytest.raises(error, match=message):
        dnnact.load(path)([[1]], [[1]])


@pytest.mark.resources
@pytest.mark.parametrize("precision", [None, "int8"])
def test_loading_and_calling_take_little_memory_beyond_the_model(precision, tmp_path):
    module = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(16 if precision is None else 64)))
    dt.export(module, (torch.ones(2, 1024),), precision=precision).save(tmp_path / "model")
    done = run_python(
        f"""
        import json, dnnact, numpy as np
        from tests.support.memory import peak_growth
        x = np.ones((200, 1024), np.float32)
        dnnact.linear(x, x)
        print(peak_growth(lambda: dnnact.load({str(tmp_path / "model")!r})(x)))
        """
    )
    assert 1 < json.loads(done.stdout) / (64 << 20) < 1.4
