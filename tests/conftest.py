import gc
import importlib.util
import logging
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import pytest

import dnnact
from dnnact import _core
from dnnact._cpus import cache_sizes

ROOT = Path(__file__).parent.parent
HAS_ONEDNN = bool(_core.onednn_version())
CPU_BACKENDS = ["simd", "onednn"] if HAS_ONEDNN else ["simd"]
# Set by tests/run_on_gpu. Without it the CUDA tests run on the emulation.
ON_GPU = os.environ.get("DNNACT_TEST_GPU") == "1"
CUDA = "cuda-gpu" if ON_GPU else "cuda-emulated"
needs_onednn = pytest.mark.skipif(not HAS_ONEDNN, reason="this build has no oneDNN")
needs_openmp = pytest.mark.skipif(not _core.has_openmp(), reason="this build has no OpenMP")
needs_linux = pytest.mark.skipif(_core.system_layer() != "linux", reason="this build is portable")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="no PyTorch")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("DNNACT_TEST_EXAMPLES", "200")),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    # Otherwise each full collection goes through PyTorch, transformers and JAX again.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _fresh_state():
    # pytest gives handlers to a logger that does not propagate, and Dynamo then records everything.
    traces = logging.getLogger("torch.__trace")
    traces.propagate, traces.handlers = True, []
    previous = dnnact.configure()
    dnnact.cache_clear()
    yield
    dnnact.configure(**previous)


@pytest.fixture
def set_cache_sizes():
    yield _core.set_cache_sizes
    _core.set_cache_sizes(*cache_sizes())


@pytest.fixture(scope="session")
def _emulated_machine(tmp_path_factory):
    from tests.cuda.emulation.driver import Machine

    return Machine(tmp_path_factory.mktemp("emulation"))


@pytest.fixture
def emulated_gpu(_emulated_machine, monkeypatch):
    """Puts the stand-ins for the driver and NVRTC in place, and gives the stand-in driver."""
    with _emulated_machine.installed(monkeypatch):
        yield _emulated_machine


def _backend(request):
    if request.param == "cuda-emulated":
        request.getfixturevalue("emulated_gpu")
    return request.param.partition("-")[0]


@pytest.fixture(params=["auto", "simd", pytest.param("onednn", marks=needs_onednn), CUDA])
def backend(request):
    return _backend(request)


@pytest.fixture(params=["auto", CUDA])
def complete_backend(request):
    """The backends that run everything."""
    return _backend(request)


def run_python(code, *, env=None, check=True, prefix=(), timeout=300):
    """Run a script in a new interpreter, for whatever could crash or hang this one."""
    done = subprocess.run(
        [*prefix, sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | (env or {}),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
