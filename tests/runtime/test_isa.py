"""Every instruction set that this machine runs, and an old processor under qemu."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from dnnact import _core
from tests.conftest import HAS_ONEDNN, ROOT, run_python

pytestmark = pytest.mark.resources
VALUES = [f"tests/{family}/test_values.py" for family in ("linear", "conv", "rowwise", "attention")]
VALUES += [
    "tests/conv/test_edges.py",
    "tests/conv/test_direct.py",
    "tests/conv/test_without_onednn.py",
    "tests/attention/test_rounded.py",
]
OTHER_ISAS = [name for name in _core.supported_isas() if name != _core.isa()]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("isa", OTHER_ISAS)
def test_the_numeric_suites(isa):
    suites = ["tests/elementwise", "tests/interop/test_arrays.py", *VALUES]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-x",
            "-p",
            "no:cacheprovider",
            "--ignore=tests/elementwise/test_reference.py",
            "-k",
            "not cuda",
            *suites,
        ],
        env=os.environ | {"DNNACT_MAX_ISA": isa, "DNNACT_TEST_EXAMPLES": "40"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("isa", _core.supported_isas())
def test_the_cap_reaches_both_backends(isa):
    done = run_python(
        """
        import numpy as np, dnnact
        for name in dnnact.available_backends()[1:3]:
            print(dnnact.explain("gelu", np.ones(9, np.float32), backend=name).implementation)
        """,
        env={"DNNACT_MAX_ISA": isa.upper()},
    )
    assert f"simd:{isa}" in done.stdout
    assert not HAS_ONEDNN or f"jit:{isa.replace('sse2', 'sse41')}" in done.stdout


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs qemu-user on x86-64",
)
def test_the_baseline_runs_without_avx():
    # Nehalem is the oldest processor that NumPy itself still supports.
    emulator = ["qemu-x86_64", "-cpu", "Nehalem"]
    if run_python("import numpy", prefix=emulator, check=False).returncode:
        pytest.skip("NumPy does not start without AVX here; OPENBLAS_CORETYPE can cause that")
    done = run_python(
        """
        import numpy as np, dnnact
        from tests.support import reference, rules
        for dtype in rules.DTYPES:
            x = rules.normal((7, 45), dtype)
            for name, spec in reference.ACTIVATIONS.items():
                value, slope = reference.activation(name, x)
                rules.assert_elementwise(getattr(dnnact, name)(x, **spec.cases[0]), value)
                backward = getattr(dnnact, name + "_backward")
                rules.assert_elementwise(backward(np.ones_like(x), x, **spec.cases[0]), slope)
            dnnact.rrelu(x, seed=1)
            for total in dnnact.add_backward(x, x[0], x[:, :1]):
                rules.assert_sum(total, reference.as_float64(x))
        print(dnnact.explain("gelu", x).implementation)
        """,
        prefix=emulator,
    )
    assert done.stdout == "simd:sse2\n"
