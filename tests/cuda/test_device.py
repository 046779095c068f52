"""Real device arrays. Only tests/run_on_gpu runs these."""

import numpy as np
import pytest
import torch

import dnnact
import dnnact.torch
from tests.conftest import ON_GPU
from tests.support.reference import as_float64
from tests.support.rules import assert_same_bits, assert_sum, normal

pytestmark = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_each_library(library):
    module, host = pytest.importorskip(library), normal((9000, 12))
    x = torch.from_numpy(host).cuda() if library == "torch" else module.asarray(host)
    gradients = dnnact.mul_backward(x, x, x[0])
    assert type(gradients[0]) is type(x) and dnnact.cache_entries()[0].backend == "cuda"
    dx, dy = (np.float32(gradient.tolist()) for gradient in gradients)
    assert_same_bits(dx, host * host[0])
    assert_sum(dy, as_float64(host * host))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_saved_input_that_has_changed_is_refused(dtype):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(3000, 4001, dtype=dtype, device="cuda")[:, 1:]
        y = dnnact.forward("square", x)
        assert (dnnact.backward(y, y) == 2).all()
        x[-1, -1] = -1
        with pytest.raises(RuntimeError, match="input x has changed"):
            dnnact.backward(y, y)


def test_a_side_stream_and_graph_capture():
    x, graph, stream = (
        torch.randn(50_000, 64, device="cuda"),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )

    def work():
        return dnnact.sum_to_shape(dnnact.gelu(x * 2), (64,))

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        total = work()
    x.abs_()
    graph.replay()
    torch.testing.assert_close(total, torch.nn.functional.gelu(x * 2).sum(0), rtol=1e-5, atol=0)


def test_cupy_graph_capture_and_reversed_views():
    cupy = pytest.importorskip("cupy")
    x, stream = cupy.ones((50_000, 64), "float32"), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        dnnact.sum_to_shape(x[::-1], 64)
        stream.begin_capture()
        total = dnnact.sum_to_shape(x[::-1], 64)
        graph = stream.end_capture()
        # These would take the scratch's place if it had been freed.
        others = [cupy.zeros(2**power, "float32") for power in range(7, 20)]
        graph.launch()
        assert total.tolist() == [50_000] * 64 and not any(other.any() for other in others)


def test_a_tensor_on_the_last_gpu():
    x = torch.tensor([-1.0, 2.0], device=f"cuda:{torch.cuda.device_count() - 1}")
    y = dnnact.relu(x)
    assert (y.tolist(), y.device, torch.cuda.current_device()) == ([0, 2], x.device, 0)


def test_autograd():
    inputs = [
        torch.randn(s, dtype=torch.float64, device="cuda", requires_grad=True)
        for s in ((3, 4), (4,))
    ]
    assert torch.autograd.gradcheck(
        lambda x, bias: dnnact.torch.bias_activation(x, bias, "gelu"), inputs
    )


@pytest.mark.large
def test_more_than_two_to_the_32_elements():
    x = torch.ones(2**32 + 8, dtype=torch.float16, device="cuda")
    x[-1] = 3
    assert dnnact.square(x, out=x)[-1] == 9 and dnnact.square(x[1:], out=x[1:])[-1] == 81
