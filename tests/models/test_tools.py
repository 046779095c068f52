"""PyTorch's tools on patched and optimized models."""

import copy
import io

import pytest
import torch
from torch import distributed, fx, nn
from torch.ao import quantization
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.nn.utils import parametrize

import dnnact
import dnnact.torch as dt
from tests.support.networks import IS_TORCH_2_6, dense, needs_jit, operations

pytestmark = [
    pytest.mark.parametrize("prepare", [dt.patch, dt.optimize]),
    pytest.mark.filterwarnings(
        "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
    ),
]


@pytest.fixture(autouse=True)
def _dnnact_runs():
    yield
    assert operations()


def prepared(prepare, *more):
    model, x = dense()
    expected = model.extend(more)(x)
    dnnact.cache_clear()
    prepare(model)
    torch.testing.assert_close(model(x), expected)
    return model, x, expected


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx(prepare, dynamo, tmp_path):
    model, x, expected = prepared(prepare, dt.Activation("silu", beta=2.0))
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.onnx.export(model.eval(), (x,), tmp_path / "m.onnx", dynamo=dynamo, input_names=["x"])
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(got), expected)


def strictnesses(prepare):
    """PyTorch 2.6 takes the parameters of a module with a `forward` of its own for inputs."""
    return [False] if IS_TORCH_2_6 and prepare is dt.optimize else [False, True]


def test_exports_hold_only_pytorchs_operators(prepare):
    model, x, expected = prepared(prepare, nn.PReLU(), nn.ReLU(True), dt.Softmax(1))
    for strict in strictnesses(prepare):
        program = torch.export.export(model, (x,), strict=strict)
        assert not [node for node in program.graph.nodes if "dnnact" in str(node.target)]
        torch.testing.assert_close(program.module()(x), expected)


@needs_jit
def test_a_trace_holds_only_pytorchs_operators(prepare):
    model, x, expected = prepared(prepare, nn.PReLU(), nn.ReLU(True), dt.Softmax(1))
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, x), file)
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "dnnact::" not in str(traced.inlined_graph)
    torch.testing.assert_close(traced(x), expected)


def test_the_mlp_as_the_root(prepare):
    mlp, x = dense()[0][2], torch.randn(5, 8)
    expected = mlp(x)
    prepare(mlp)
    shapes = {"x": {0: torch.export.Dim("rows")}}
    for strict in strictnesses(prepare):
        program = torch.export.export(mlp, (x[:3],), dynamic_shapes=shapes, strict=strict)
        torch.testing.assert_close(program.module()(x), expected)
    for candidate in (fx.symbolic_trace(mlp), fx.symbolic_trace(nn.Sequential(mlp))):
        torch.testing.assert_close(candidate(x), expected)
    torch.testing.assert_close([mlp(x=x), mlp(x)], [expected] * 2)
    compiled = torch.compile(mlp, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), expected)


@needs_jit
def test_scripting_names_restore(prepare):
    model, x, expected = prepared(prepare)
    for part in (model, model[1], model[2]):
        with pytest.raises(RuntimeError, match="restore"):
            torch.jit.script(part)
    torch.testing.assert_close(torch.jit.script(dt.restore(model))(x), expected)


def test_fusing_and_quantizing(prepare):
    plain, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)).eval(), torch.randn(3, 8)
    model = copy.deepcopy(plain)
    prepare(model)
    model(x)
    fused = quantization.fuse_modules(model, [["0", "1"]])
    assert type(fused[0]).__name__ == "LinearReLU"
    torch.testing.assert_close(fused(x), plain(x))
    ours, theirs = (
        quantization.quantize_dynamic(m, {nn.Linear}, inplace=True) for m in (model, plain)
    )
    assert type(ours[2]) is type(theirs[2]) is not nn.Linear
    torch.testing.assert_close(ours(x), theirs(x))


def test_transforms_and_checkpointing(prepare):
    model, x, expected = prepared(prepare)
    plain = dense(seed=1)[0]
    torch.testing.assert_close(torch.vmap(model)(x), expected)
    swapped = torch.func.functional_call(model, dict(plain.named_parameters()), x)
    torch.testing.assert_close(swapped, plain(x))
    y = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
    torch.testing.assert_close(
        *(torch.autograd.grad(z[0, 0, 0], model[0].weight) for z in (y, expected))
    )


needs_sharding = pytest.mark.skipif(IS_TORCH_2_6, reason="the plain model cannot be sharded either")


@pytest.fixture
def mesh():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("shards", [False, pytest.param(True, marks=needs_sharding)])
def test_undoing_keeps_what_has_changed_the_class_since(prepare, shards, mesh):
    model, x = nn.PReLU(), -torch.ones(2)
    handle = prepare(model)
    fully_shard(model, mesh=mesh) if shards else parametrize.register_parametrization(
        model, "weight", nn.Tanh()
    )
    expected = model(x)
    assert operations() == {"prelu"}
    handle.undo() if prepare is dt.patch else dt.restore(model)
    assert not isinstance(model, dt.PReLU) and type(model) is not nn.PReLU
    torch.testing.assert_close(model(x), expected)
    assert shards or type(parametrize.remove_parametrizations(model, "weight")) is nn.PReLU


@needs_sharding
def test_unusual_tensors(prepare, mesh):
    model, x = nn.Sequential(nn.Tanh(), nn.ELU(inplace=True)), torch.randn(4, 3)
    prepare(model)
    sharded = model(distribute_tensor(x, mesh, [Shard(0)]))
    torch.testing.assert_close(sharded.full_tensor(), nn.functional.elu(x.tanh()))
    masked = model[0](torch.masked.masked_tensor(x, x > 0))
    torch.testing.assert_close(masked.to_tensor(0), x.tanh().relu())
    assert not model[0](torch._efficientzerotensor(3)).any()
    torch.testing.assert_close(model[1](torch._neg_view(x.clone())), nn.functional.elu(-x))
    torch.testing.assert_close(model(x), nn.functional.elu(x.tanh()))


@pytest.mark.parametrize("grad", [False, True])
def test_the_profiler_names_each_call(prepare, grad):
    model, x, _ = prepared(prepare)
    dnnact.cache_clear()
    with torch.set_grad_enabled(grad), torch.profiler.profile() as profile:
        model(x)
    named = {event.name for event in profile.events() if event.name.startswith("dnnact::")}
    calls = {f"dnnact::{name.replace(':', '_')}" for name in operations()}
    assert calls and named == calls
