"""test_kernels.py on each int8 kernel: those that this processor has, and others in emulation."""

import os
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dnnact
from dnnact import _core
from tests.conftest import HAS_ONEDNN, ROOT, needs_onednn, run_python
from tests.support.int8 import exact_product, hard_integers, rotating_to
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


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
def test_arms_kernels_give_the_same_bits_under_qemu(tmp_path):
    build = """aarch64-linux-gnu-g++ -std=c++17 -O2 -Wall -Wextra -Werror -ffp-contract=off -static
        -Isrc_cpp -DDNNACT_LANE_BITS=32 -DDNNACT_KERNEL_SET=kernels_baseline_32
        tests/native/int8_kernels.cpp src_cpp/runtime/isa.cpp src_cpp/ops/quantized/simd/kernels.cpp
        src_cpp/ops/quantized/simd/kernel_set.cpp src_cpp/runtime/os/linux.cpp -o"""
    subprocess.run([*build.split(), tmp_path / "product"], cwd=ROOT, check=True)
    hard = [rotating_to(hard_integers(count, 1024, 0)) for count in (17, 14)]
    usual = normal((5, 192)), normal((16, 192), seed=1)
    cases = [
        (*hard, exact_product(*hard)),
        (*usual, dnnact.linear(usual[0], dnnact.pack(usual[1], "int8"))),
    ]
    for cpu, kernel in [("cortex-a53", b"portable"), ("cortex-a76", b"neon_dot")]:
        for x, weight, expected in cases:
            given = np.int64([len(x), *weight.shape]).tobytes() + x.tobytes() + weight.tobytes()
            got = subprocess.check_output(
                ["qemu-aarch64", "-cpu", cpu, tmp_path / "product"], input=given
            )
            assert got == kernel + b"\n" + expected.tobytes()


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
