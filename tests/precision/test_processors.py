"""test_kernels.py on each int8 kernel: those that this processor has, and others in emulation."""

import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import dnnact
from dnnact import _core
from tests.conftest import HAS_ONEDNN, ROOT, needs_onednn, run_python
from tests.support.rules import normal

pytestmark = pytest.mark.resources
FLAGS = {*Path("/proc/cpuinfo").read_text().split()}
# The value of DNNACT_MAX_ISA, the kernel's name, the flag that it needs, and the one that it adds.
KERNELS = [
    ("sse2", "portable", "sse2", "sse2"),
    ("avx2", "avx2", "avx2", "avx2"),
    ("avx_vnni", "avx_vnni", "avx2", "avx_vnni"),
    ("avx512_novnni", "avx512", "avx512bw", "avx512bw"),
    ("avx512", "avx512_vnni", "avx512bw", "avx512_vnni"),
]
if platform.machine() != "x86_64":
    KERNELS = [("neon_nodot", "portable", "asimd", "asimd"), ("neon", "neon_dot", *["asimddp"] * 2)]


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    library = tmp_path_factory.mktemp("emulator") / "newer_processor.so"
    source = ROOT / "tests/native/newer_processor.cpp"
    flags = "-std=c++17 -O2 -fno-strict-aliasing -Wall -Wextra -Werror -shared -fPIC"
    subprocess.run(["c++", *flags.split(), source, "-o", library], check=True)
    if run_python("", env={"LD_PRELOAD": str(library)}, check=False).returncode == 77:
        pytest.skip("this machine cannot trap CPUID")
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize(("cap", "kernel", "base", "flag"), KERNELS, ids=[k[0] for k in KERNELS])
def test_each_kernel_gives_the_same_bits(cap, kernel, base, flag, request, tmp_path):
    if base not in FLAGS:
        pytest.skip(f"this processor lacks {base}")
    env = {"DNNACT_MAX_ISA": cap} | ({} if flag in FLAGS else request.getfixturevalue("emulator"))
    x, weight = normal((7, 200)), normal((70, 200), seed=1)
    packed = dnnact.pack(weight, "int8")
    (tmp_path / "given").write_bytes(pickle.dumps((x, weight, packed)))
    code = f"""
        import pathlib, pickle, dnnact
        x, weight, packed = pickle.loads(pathlib.Path({str(tmp_path / "given")!r}).read_bytes())
        print(dnnact.explain("linear", x, packed).implementation)
        for own in (packed, dnnact.pack(weight, "int8")):
            print(dnnact.linear(x, own, weight[:, 0]).tobytes().hex())
    """
    here = dnnact.linear(x, packed, weight[:, 0]).tobytes().hex()
    assert run_python(code, env=env).stdout.split() == [f"simd:{kernel}:int8", here, here]
    options = "-q -x -p no:cacheprovider -p no:faulthandler tests/precision/test_kernels.py"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options.split()],
        env=os.environ | env,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert ("oneDNN needs VNNI" in done.stdout) == (HAS_ONEDNN and "_vnni" not in flag)


@needs_onednn
@pytest.mark.parametrize(
    ("precision", "features", "rows", "backend"),
    [
        ("int8", "", 512, "simd"),
        ("int8", "int8 bfloat16", 512, "simd"),
        ("int8", "int8 bfloat16 amx", 1, "simd"),
        ("int8", "int8 bfloat16 amx", 512, "onednn"),
        ("bfloat16", "int8", 1, "simd"),
        ("bfloat16", "int8 bfloat16", 512, "onednn"),
    ],
)
def test_what_auto_chooses(precision, features, rows, backend):
    inputs = [("float32", (rows, 768), (0, 1)), ("float32", (768, 768), precision), None, None]
    found = _core.layouts_described("linear", inputs, (), "auto", -1, {*features.split()})
    assert found["backend"] == backend
