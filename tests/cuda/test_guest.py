"""How the CUDA backend treats its host: streams, contexts, memory and failures. Emulated."""

import ctypes
import os
import sys

import numpy as np
import pytest
from cuda.bindings import driver

import dnnact
from dnnact import _interop
from dnnact.cuda import _compiler, _device
from tests.conftest import run_python
from tests.cuda.emulation import cupy, torch
from tests.support.reference import as_float64
from tests.support.rules import assert_same_bits, assert_sum, normal

Result = driver.CUresult


@pytest.fixture
def gpu(emulated_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    vars(cupy.state).update(device=0, streams={}, made=[], exports=[])
    emulated_gpu.borrowed = cupy.state.made
    yield emulated_gpu
    for allocation in cupy.state.made:
        allocation.check_guards()
    assert all(export.deleted == 1 for export in cupy.state.exports)


def test_device_arrays_use_the_callers_stream_device_and_allocator(gpu):
    cupy.state.streams = {0: 0xA0, 1: 0xB0}
    host = normal((9000, 8))
    with cupy.Device(1):
        x = cupy.asarray(host)
    dx, dy = dnnact.mul_backward(x, x, x[0])
    assert type(dx) is cupy.ndarray and dx.device.id == dy.device.id == 1
    assert_same_bits(dx.values, host * host[0])
    assert_sum(dy.values, as_float64(host * host))
    assert [(launch.kernel, launch.stream, launch.device) for launch in gpu.launches] == [
        ("sum_4", 0xB0, 1),
        ("combine_y", 0xB0, 1),
    ]
    assert {stream for export in cupy.state.exports for stream in export.streams} == {0xB0}
    assert len(cupy.state.made) == 4  # the input, two gradients and the partial sums
    assert not [call for call in gpu.calls if "Synchronize" in call or "Mem" in call]
    (entry,) = dnnact.cache_entries()
    assert (entry.backend, entry.implementation) == ("cuda", "nvrtc:sm_90")


def test_the_default_stream_is_never_passed_as_zero(gpu):
    dnnact.mul(cupy.asarray(normal(5)), 2.5)
    assert cupy.state.exports[0].streams == [1] and gpu.launches[0].stream == 1


def test_no_shape_recompiles_and_each_gets_its_form(gpu):
    x = cupy.asarray(normal((600, 64, 12), np.float16))
    dnnact.mul_backward(x, x, x)
    compiled = len(gpu.compiled)
    for dz, other, kernels in [
        (x[0, 0, :11], x[0, 0, :11], ["flat"]),
        (x[0, 0, 1:], x[0, 0, 1:], ["map_1"]),
        (x[::2, :2], x[::2, :2], ["map_8"]),
        (x[:9], x[:9, :, :1], ["sum_4"]),
        (x[:9], x[0], ["sum_8"]),
        (x, x[:1, :1, :1], ["sum_8", "combine_y"]),
    ]:
        gpu.launches.clear()
        assert_sum(dnnact.mul_backward(dz, dz, other)[1].values, as_float64(dz.values) ** 2)
        assert [launch.kernel for launch in gpu.launches] == kernels
    assert len(gpu.compiled) == compiled


def test_a_hit_makes_no_new_source(gpu, monkeypatch):
    sources, real = [], _device.Device.module
    monkeypatch.setattr(_device.Device, "module", lambda d, s: sources.append(s) or real(d, s))
    x = cupy.asarray(normal(8))
    for _ in range(3):
        dnnact.relu(x)
    assert len(sources) == 4 and all(source is sources[0] for source in sources)


def test_short_rows_share_a_block(gpu):
    x = cupy.asarray(normal((6400, 12)))
    dnnact.sum_to_shape(x, (6400, 1))
    assert gpu.launches[0].grid == (100, 1)


def test_layout_overlap_and_empty_operands_on_the_device(gpu):
    host = normal((4, 5, 6))
    x = cupy.asarray(host)
    assert dnnact.abs(x.transpose((1, 2, 0))).values.strides == host.transpose(1, 2, 0).strides
    assert dnnact.add_backward(x[:0], x[:0], x[0])[1].values.tolist() == np.zeros((5, 6)).tolist()
    dnnact.abs(x[:-1], out=x[1:])
    assert_same_bits(x.values[1:], np.abs(host[:-1]))


def test_modules_are_evicted_unless_a_graph_captured_them(gpu, monkeypatch):
    monkeypatch.setattr(_device, "_MODULES_PER_DEVICE", 1)
    cupy.state.streams, gpu.capturing = {0: 0xA0}, {0xA0}
    x = cupy.asarray(normal(4))
    dnnact.relu(x)
    gpu.capturing.clear()
    dnnact.abs(x)
    assert "cuModuleUnload" not in gpu.calls
    dnnact.square(x)
    assert gpu.calls.count("cuModuleUnload") == 1


def test_a_captured_graph_keeps_its_scratch(gpu):
    cupy.state.streams, gpu.capturing = {0: 0xA0}, {0xA0}
    host = normal((9000, 8))
    x, shifted = cupy.asarray(host), cupy.asarray(host)
    total = dnnact.sum_to_shape(x, 8)
    dnnact.abs(shifted[:-1], out=shifted[1:])  # through a temporary
    assert [launch.kernel for launch in gpu.launches][:2] == ["sum_4", "combine_x"]
    x.values[...] *= 2
    gpu.replay()
    for allocation in cupy.state.made:
        allocation.check_guards()
    assert_sum(total.values, as_float64(2 * host))
    assert_same_bits(shifted.values[1:], np.abs(host[:-1]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_reversed_views(gpu, dtype):
    host = normal((6, 10), dtype)
    out = cupy.asarray(host)
    dnnact.abs(cupy.asarray(host)[::-1, ::-2], out=out[:, 9:4:-1])
    assert_same_bits(out.values[:, 9:4:-1], np.abs(host[::-1, ::-2]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-2, 1:], np.s_[:, 3], np.s_[2, 5, ...]])
def test_a_saved_input_that_has_changed_is_refused(gpu, dtype, part):
    host = normal((130, 131), dtype)
    whole, dy = cupy.asarray(host), cupy.asarray(np.ones_like(host[part]))
    x = whole[part]
    y = dnnact.forward("square", x)
    first, last = ((index,) * x.values.ndim for index in (0, -1))
    a, b = x.values[first].copy(), x.values[last].copy()
    changes = [{first: np.nextafter(a, dtype(9))}, {last: -b}, {first: -a, last: -b}]
    for change in changes + [{first: b, last: a}] * (x.values.ndim > 0):
        for index, value in change.items():
            x.values[index] = value
        with pytest.raises(RuntimeError, match="input x has changed"):
            dnnact.backward(y, dy)
        whole.values[...] = 7  # the elements around it may change
        x.values[...] = host[part]
    assert_same_bits(dnnact.backward(y, dy).values, np.asarray(2 * host[part]))


def test_only_backward_waits_for_the_check_and_a_graph_has_none(gpu):
    cupy.state.streams = {0: 0xA0}
    x = cupy.asarray(np.float32([-1, 2]))
    y, empty = dnnact.forward("relu", x), dnnact.forward("relu", x[:0])
    assert not [call for call in gpu.calls if "Synchronize" in call or "Mem" in call]
    assert dnnact.backward(y, x, from_output=True).values.tolist() == [0, 2]
    assert gpu.calls.index("cuStreamSynchronize") < gpu.calls.index("cuMemcpyDtoH")
    assert dnnact.backward(empty, empty).values.size == 0
    assert {launch.stream for launch in gpu.launches} == {0xA0}

    gpu.capturing = {0xA0}
    gpu.calls.clear()
    results = y, dnnact.forward("square", x)
    gradients = [dnnact.backward(result, x) for result in results]
    assert not [call for call in gpu.calls if "Synchronize" in call or "Mem" in call]
    assert len(gpu.graph) == 3
    x.values[...] = 3, -4
    gpu.replay()
    assert [gradient.values.tolist() for gradient in gradients] == [[3, 0], [18, 32]]


def test_a_tensor_on_another_gpu_than_the_current_one(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(_interop, "_by_name", {})
    with cupy.Device(1):
        x = torch.Tensor(cupy.asarray(np.float32([-1, 2])))
    y = dnnact.relu(x)
    assert (y.array.values.tolist(), y.device, gpu.launches[0].device) == ([0, 2], 1, 1)
    assert cupy.state.device == 0


def test_jax_makes_a_result_on_the_inputs_device():
    # Real JAX on two host devices, with its guard against transfers between them.
    done = run_python(
        """
        import jax
        from dnnact._interop import library_of
        x = jax.device_put(jax.numpy.ones(3), jax.devices("cpu")[1])
        with jax.transfer_guard_device_to_device("disallow_explicit"):
            for shape in [(), (500, 4)]:
                y = library_of(x).empty(x, shape, range(len(shape)), "float32")
                print(y.devices() == x.devices(), y.shape)
        """,
        env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"},
    )
    assert done.stdout == "True ()\nTrue (500, 4)\n"


def test_a_driver_older_than_nvrtc_is_named(gpu, monkeypatch):
    monkeypatch.setattr(_compiler, "version", lambda: (13, 0))
    gpu.version = 12040
    with pytest.raises(
        dnnact.UnsupportedError, match=r"CUDA 12\.4, which is too old for NVRTC 13.*'cuda12' extra"
    ):
        dnnact.relu(normal(3), backend="cuda")
    assert "cuda" not in dnnact.available_backends()
    monkeypatch.setattr(_compiler, "version", lambda: (12, 8))
    assert dnnact.relu([-1, 2], backend="cuda").tolist() == [0, 2]


def test_refusals(gpu):
    x = cupy.asarray(normal(4))
    with cupy.Device(1):
        elsewhere = cupy.asarray(normal(4))
    with pytest.raises(
        ValueError, match="y is a cupy array on cuda:1, but x is a cupy array on cuda:0"
    ):
        dnnact.add(x, elsewhere)
    with pytest.raises(TypeError, match="y is a numpy array"):
        dnnact.add(x, normal(4))
    with pytest.raises(
        dnnact.UnsupportedError, match="runs on the CPU, but the arrays are on cuda:0"
    ):
        dnnact.relu(x, backend="simd")
    assert not gpu.launches


@pytest.mark.parametrize(
    ("function", "code", "error", "words"),
    [
        ("cuInit", Result.CUDA_ERROR_NO_DEVICE, dnnact.UnsupportedError, "sees no CUDA device"),
        (
            "cuModuleLoadData",
            Result.CUDA_ERROR_INVALID_IMAGE,
            dnnact.UnsupportedError,
            "INVALID_IMAGE",
        ),
        ("cuMemAlloc", Result.CUDA_ERROR_OUT_OF_MEMORY, MemoryError, "cuMemAlloc failed"),
        ("cuMemcpyHtoD", Result.CUDA_ERROR_UNKNOWN, dnnact.UnsupportedError, "cuMemcpyHtoD failed"),
        (
            "cuLaunchKernel",
            Result.CUDA_ERROR_LAUNCH_FAILED,
            dnnact.UnsupportedError,
            "LAUNCH_FAILED",
        ),
    ],
)
def test_a_failed_driver_call_is_named_and_leaks_nothing(gpu, function, code, error, words):
    gpu.failures[function] = code
    x = -np.ones(3, np.float32)
    with pytest.raises(error, match=f"^relu: .*{words}"):
        dnnact.relu(x, out=x, backend="cuda")
    assert (x == -1).all()


def test_use_after_a_fork(gpu, monkeypatch):
    dnnact.relu(normal(3), backend="cuda")
    child = os.getpid() + 1
    with monkeypatch.context() as forked:
        forked.setattr("os.getpid", lambda: child)
        with pytest.raises(dnnact.UnsupportedError, match="after a fork"):
            dnnact.relu(normal(3), backend="cuda")
        assert "cuda" not in dnnact.available_backends()


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_a_missing_driver_is_named():
    done = run_python("import dnnact; dnnact.relu([1.0], backend='cuda')", check=False)
    assert "dnnact.UnsupportedError: relu: no NVIDIA driver" in done.stderr


@pytest.mark.skipif(has_driver(), reason="a real driver would act on these calls")
def test_the_real_bindings_accept_our_arguments(gpu, monkeypatch):
    """They convert their arguments before they look for the driver, so a wrong one raises first."""
    checked = set()
    handles = {"cuLaunchKernel": driver.CUfunction, "cuModuleGetFunction": driver.CUmodule}

    def checking(name, emulated):
        def call(*arguments):
            first = [handles[name](1)] if name in handles else arguments[:1]
            with pytest.raises(RuntimeError, match=r"libcuda|not found|\"cuda\""):
                getattr(driver, name)(*first, *arguments[1:])
            checked.add(name)
            return emulated(*arguments)

        return call

    for name in [name for name in dir(gpu) if name.startswith("cu") and name != "cuModuleUnload"]:
        monkeypatch.setattr(gpu, name, checking(name, getattr(gpu, name)))
    assert dnnact.relu([-1.0, 2.0], backend="cuda").tolist() == [0, 2]
    assert {"cuLaunchKernel", "cuMemcpyHtoD", "cuMemcpyDtoH", "cuModuleLoadData"} <= checked
