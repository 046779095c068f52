"""The real NVRTC, which needs no GPU."""

import re

import numpy as np
import pytest

import dnnact
import dnnact.cuda
from dnnact import _core
from dnnact._ops.traits import FUSIONS, PUBLIC_NAMES
from dnnact.cuda import _compiler
from tests.conftest import run_python

DTYPES = ["float32", "float16", "bfloat16", "float64"]
ARCHS = ["sm_80", "sm_90"]
ON_THE_CPU = ("softmax", "log_softmax", "layer_norm", "rms_norm", "attention")
FUSED = ["bias_activation:gelu", "gated_activation:silu", "gated_activation:mish"]
# mul has every form, so it takes every combination; the other operations take turns.
CASES = [
    *(("mul", dtype, arch) for dtype in DTYPES for arch in ARCHS),
    *(
        (name, DTYPES[i % 4], ARCHS[i // 4 % 2])
        for i, name in enumerate(n for n in PUBLIC_NAMES if n not in (*FUSIONS, *ON_THE_CPU))
    ),
    *((name, dtype, "sm_90") for name in FUSED for dtype in ("bfloat16", "float32")),
]


@pytest.fixture(autouse=True)
def disk(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNACT_CUDA_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # NVRTC's own cache would swallow the log
    return tmp_path / "kernels"


@pytest.mark.parametrize(("name", "dtype", "arch"), [*CASES, *(("checksum", "", a) for a in ARCHS)])
def test_kernels_compile_without_spills_or_warnings(name, dtype, arch):
    sources = [_core.checksum_source()] if name == "checksum" else _core.cuda_sources(name, dtype)
    for source in sources:
        image, log = _compiler.compile_source(source, arch, "--ptxas-options=-v")
        assert image.startswith(b"\x7fELF") and "warning" not in log
        kernels = re.findall(r"DNNACT_KERNEL\((\w+)", source)
        usage = dict(re.findall(r"properties for (\w+)\s+(?:ptxas\s+\.\s+)?(.*spill loads)", log))
        assert {usage[kernel] for kernel in kernels} == {
            "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
        }


@pytest.fixture
def compilations(monkeypatch):
    seen, real = [], _compiler.compile_source
    monkeypatch.setattr(_compiler, "compile_source", lambda *a: seen.append(a) or real(*a))
    return seen


def test_precompile_fills_the_disk_cache_and_mends_it(disk, compilations):
    images = dnnact.cuda.precompile(dnnact.abs)
    assert len(images) == len(compilations) == 2 and disk.stat().st_mode & 0o777 == 0o700
    assert dnnact.cuda.precompile("abs", np.float32) == images and len(compilations) == 2
    first, second = disk.iterdir()
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-50])
    assert dnnact.cuda.precompile("abs") == images and len(compilations) == 4
    assert dnnact.cuda.precompile("abs", arch="sm_80") != images and len(list(disk.iterdir())) == 4


def test_compiling_leaves_the_locale_alone():
    done = run_python(
        "import locale, dnnact.cuda; dnnact.cuda.precompile('abs'); print(locale.getlocale()[1])",
        env={"LC_ALL": "C.UTF-8"},
    )
    assert done.stdout == "UTF-8\n"


def test_an_unwritable_disk_cache_only_warns(disk, caplog):
    disk.write_text("a file in the way")
    assert len(dnnact.cuda.precompile("abs")) == 2 and "could not be cached" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("swish",), ValueError, "no operation"),
        (("linear",), dnnact.UnsupportedError, "CPU only"),
        (("relu", "int8"), ValueError, "dtype must be"),
        (("relu", "float32", "90"), ValueError, "arch must look like"),
        (("relu", "float32", "sm_11"), dnnact.UnsupportedError, "cannot compile for sm_11"),
    ],
)
def test_refusals(arguments, error, words):
    with pytest.raises(error, match=words):
        dnnact.cuda.precompile(*arguments)
