"""Programs in which a faster model could differ from the plain one with no error."""

import contextlib
import copy
import gc
import multiprocessing
import sys
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import dnnact
import dnnact.torch as dt
from dnnact.torch._ops import frozen
from tests.conftest import needs_onednn, run_python
from tests.support.models import GatedMlp
from tests.support.networks import (
    IS_TORCH_2_6,
    assert_like,
    compiled,
    dense,
    kinds_of,
    needs_jit,
    operations,
    randomized,
    residual,
)
from tests.support.small_models import needs_transformers_5


def optimized(model, freeze=True):
    return dt.optimize(model, freeze=freeze)


both_ways = pytest.mark.parametrize("prepare", [optimized, compiled])


def counting(wanted=True):
    return FlopCounterMode(display=False) if wanted else contextlib.nullcontext()


def exact(model, x):
    plain = dt.restore(copy.deepcopy(model)).double()
    with torch.no_grad():
        return plain(x.double())


def calls_of(model, name):
    return kinds_of(model)[name].calls


def has_packed():
    return any(entry.params.get("packed") for entry in dnnact.cache_entries())


@both_ways
@pytest.mark.parametrize("counts_forward", [False, True])
def test_a_checkpoint_is_recomputed_under_another_mode(prepare, counts_forward):
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.tensor([[1.0, 2], [3, 4]])
    model, x = prepare(layer), torch.ones(2, 2, requires_grad=True)
    with torch.no_grad():
        model(x)
    model(x)
    with counting(counts_forward):
        y = checkpoint(model, x, use_reentrant=False)
    with counting(not counts_forward):
        y.sum().backward()
    assert x.grad.tolist() == [[4, 6]] * 2 and "linear" in operations()


@pytest.mark.parametrize("make", [dense, pytest.param(residual, marks=needs_onednn)])
def test_the_flop_counter_sees_dnnacts_work(make):
    totals = []
    for prepare in (lambda model: model, optimized):
        model, x = make()
        with counting() as counter:
            prepare(model)(x).square().sum().backward()
        totals.append(counter.get_total_flops())
    assert totals[0] == totals[1] > 0 and {"linear", "conv"} & operations()


@pytest.mark.parametrize("prepare", [optimized, dt.patch])
@pytest.mark.parametrize("place", ["0", "1", "2", "2.act_fn", "2.gate_proj"])
def test_a_hook_is_removed_before_backward(prepare, place):
    model, x = dense()
    plain, wide = copy.deepcopy(model).double(), x.double().requires_grad_()
    prepare(model)
    hook = model.get_submodule(place).register_forward_hook(lambda *_: None)
    y = checkpoint(model, x.requires_grad_(), use_reentrant=False)
    hook.remove()
    assert operations()
    expected = torch.autograd.grad(plain(wide).sin().sum(), wide)[0]
    assert_like(torch.autograd.grad(y.sin().sum(), x)[0], expected)


@both_ways
def test_a_checkpoint_keeps_its_dropout_mask(prepare):
    if IS_TORCH_2_6 and prepare is compiled:
        pytest.skip("transformers' BERT does not compile there")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    plain = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, **sizes))
    plain.gradient_checkpointing_enable({"use_reentrant": False})
    model, tokens, gradients = copy.deepcopy(plain), torch.randint(20, (2, 9)), []
    for owner, call in ((model, prepare(model)), (plain.double(), plain)):
        torch.manual_seed(0)
        call(tokens)[0].sin().sum().backward()
        gradients.append(owner.embeddings.word_embeddings.weight.grad)
    torch.testing.assert_close(gradients[0].double(), gradients[1], atol=1e-3, rtol=1e-3)
    linear = kinds_of(model)["Linear"]
    assert linear.calls if prepare is optimized else "needs grad" in next(iter(linear.fallbacks))


class Dropping(nn.Linear):
    def forward(self, x):
        def block(x):
            return functional.dropout(functional.linear(x, self.weight, self.bias)).square()

        return checkpoint(block, x, use_reentrant=False)


def test_a_checkpoint_inside_a_compiled_graph_keeps_its_dropout_mask():
    model, x, gradients = Dropping(8, 8), torch.randn(50, 8), []
    plain = copy.deepcopy(model).double()
    for owner, call, given in ((model, compiled(model), x), (plain, plain, x.double())):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(call(given).sum(), owner.weight)[0])
    assert_like(*gradients)
    assert "needs grad" in str(dt.summary(model))


@needs_onednn
def test_a_batch_norm_gets_the_strides_that_it_expects():
    layers = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(256, 3)
    model = nn.Sequential(*layers)
    plain, x = copy.deepcopy(model).double(), torch.randn(4, 1, 32, 8).permute(0, 3, 1, 2)
    assert optimized(model)[0](x).stride() == (256, 1, 256, 8)
    model(x).sin().sum().backward()
    plain(x.double()).sin().sum().backward()
    assert_like(model[0].weight.grad, plain[0].weight.grad)
    assert calls_of(model, "Conv2d") == 2


@needs_onednn
@both_ways
@torch.no_grad()
def test_an_image_that_was_permuted_gives_a_result_that_can_be_viewed(prepare):
    conv, x = nn.Conv2d(3, 4, 3), torch.randn(5, 5, 3).permute(2, 0, 1).unsqueeze(0)
    assert_like(prepare(conv)(x).relu().view(1, -1), exact(conv, x).relu().view(1, -1))
    assert "conv" in operations()


def _cast_and_load(model):
    with torch.inference_mode():
        model.bfloat16().float()
        yield
        model.load_state_dict(dense(seed=1)[0].state_dict())


def _tie_and_load(model):
    other = nn.Linear(12, 8)
    other.weight.data = model[0].weight.data
    yield
    other.load_state_dict(nn.Linear(12, 8).state_dict())


def _merge_an_adapter(model):
    yield
    model[0].weight.data += torch.randn(8, 1) @ torch.randn(1, 12)


def _edit_one_value(model):
    yield
    model[0].weight[1, 7] = 5


def _step_a_fused_optimizer(model):
    yield
    model[0].weight.grad = torch.randn(8, 12)
    torch.optim.Adam([model[0].weight], 0.5, fused=True).step()


def _write_from_another_process(model):
    values = model.share_memory()[0].weight.detach().numpy()
    yield
    child = multiprocessing.get_context("fork").Process(target=values.__imul__, args=(2,))
    child.start()
    child.join()


@both_ways
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "change",
    [
        *(_cast_and_load, _tie_and_load, _merge_an_adapter, _edit_one_value),
        *(_step_a_fused_optimizer, _write_from_another_process),
    ],
)
@torch.no_grad()
def test_a_frozen_weight_does_not_go_stale(prepare, change):
    model, x = dense()
    fast, steps = prepare(model), change(model)
    next(steps)
    before = fast(x)
    assert has_packed() != (prepare is compiled and change is _cast_and_load)
    next(steps, None)
    assert_like(fast(x), exact(model, x))
    assert not torch.allclose(fast(x), before)


def test_loading_one_value_into_an_inference_tensor_shows():
    with torch.inference_mode():
        model, x = nn.Linear(64, 64).eval(), torch.randn(100, 64)
        optimized(model)(x)
        state = copy.deepcopy(model.state_dict())
        state["weight"][5, 50] = 9
        model.load_state_dict(state)
        assert_like(model(x), x.double() @ state["weight"].double().T + state["bias"])
    assert has_packed()


def test_the_backend_counts_an_inference_tensor_that_it_leaves_exact():
    with torch.inference_mode():
        model, x = dense()
        assert_like(compiled(model)(x), exact(model, x))
    assert not has_packed() and "inference tensor" in str(dt.summary(model))


@needs_onednn
@both_ways
@pytest.mark.parametrize("name", ["running_mean", "running_var", "weight", "bias"])
@torch.no_grad()
def test_any_change_to_a_folded_norm_shows(prepare, name):
    model, x = residual()
    fast = prepare(model)
    fast(x)
    getattr(model[1], name).numpy()[3] += 1
    assert_like(fast(x), exact(model, x))
    assert has_packed()


@both_ways
@torch.no_grad()
def test_nothing_is_packed_in_train_mode(prepare):
    model, x = dense()
    fast = prepare(model.train())
    fast(x)
    assert "linear" in operations() and not has_packed()
    model.eval()
    fast(x)
    assert has_packed()
    dnnact.cache_clear()
    model.train()
    fast(x)
    assert not has_packed()


class Reinterpreting(nn.Linear):
    def forward(self, x):
        return torch.addmm(self.bias, x, self.weight).view(torch.float16).relu()


@torch.no_grad()
def test_a_view_as_another_dtype_stays_before_the_activation():
    model, x = Reinterpreting(4, 4), torch.tensor([[1.0, -2, 3, -4]])
    model.weight.copy_(torch.eye(4) * 257), model.bias.zero_()
    expected = (x * 257).view(torch.float16).relu()
    assert torch.equal(compiled(model)(x), expected) and "linear" in operations()


@both_ways
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(
    ("space", "name", "make"),
    [
        *((functional, name, dense) for name in ("linear", "gelu", "layer_norm", "silu")),
        *((kind, "forward", dense) for kind in (nn.GELU, nn.Linear, nn.LayerNorm, GatedMlp)),
        *((functional, name, residual) for name in ("conv2d", "batch_norm", "relu")),
        *((kind, "forward", residual) for kind in (nn.ReLU, nn.BatchNorm2d)),
    ],
)
@torch.no_grad()
def test_a_replaced_function_is_called(prepare, early, space, name, make, monkeypatch):
    (model, x), original = make(), getattr(space, name)
    plain, fast = copy.deepcopy(model).double(), prepare(model)
    if not early:
        fast(x)
    with monkeypatch.context() as patch:
        patch.setattr(space, name, lambda *args, **kwargs: original(*args, **kwargs) * 1.25)
        assert_like(fast(x), plain(x.double()))
    dnnact.cache_clear()
    assert_like(fast(x), plain(x.double()))
    assert operations()


def test_pytorchs_own_functions_are_not_taken_for_replaced_ones():
    done = run_python(
        """
        import torch
        from dnnact.torch._layers.known import _OF_TORCH, OF_TRANSFORMERS
        from dnnact.torch._ops.originals import find_replaced, is_foreign, places_of
        known = [name for _, name in (*_OF_TORCH.values(), *OF_TRANSFORMERS.values())]
        wrong = [p for name in known for p in places_of(name) if find_replaced([p])]
        names = (name for name in (*dir(torch.Tensor), *dir(torch.nn.functional)) if name.islower())
        places = [p for name in names if name[0] != "_" for p in places_of(name)]
        print(len(places) > 1000, wrong + [p for p in places if is_foreign(getattr(*p))])
        """
    )
    assert done.stdout == "True []\n"


@needs_onednn
@both_ways
@torch.no_grad()
def test_a_norm_of_another_rank_raises(prepare):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm1d(4)).eval()
    with pytest.raises(ValueError, match="expected 2D or 3D input"):
        prepare(model)(torch.randn(2, 3, 6, 6))
    assert prepare is compiled or "conv" in operations()


class Builtin(nn.Module):
    forward = staticmethod(torch.tanh)


class Method(nn.Module):
    forward = torch.relu


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("prepare", [optimized, compiled, dt.patch])
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: torch.jit.script(nn.Sequential(nn.Linear(8, 8))), marks=needs_jit),
        pytest.param(lambda: torch.jit.trace(nn.Linear(8, 8), torch.ones(8)), marks=needs_jit),
        *(Builtin, Method, lambda: nn.LazyLinear(8)),
    ],
)
@torch.no_grad()
def test_unusual_children(prepare, make):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), make()).eval(), torch.randn(100, 8)
    dt.summary(model)
    fast = fast if isinstance(fast := prepare(model), nn.Module) else model
    results = [fast(x), fast(x)]
    # Dynamo gives up on a Sequential with a TorchScript child.
    assert operations() or (prepare is compiled and isinstance(model[2], torch.jit.ScriptModule))
    assert dt.summary(model).kinds
    torch.testing.assert_close(results, [dt.restore(model)(x)] * 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_forward_is_a_method():
    model, x = dense()
    forward = optimized(model).forward
    assert (forward.__self__, forward.__name__) == (model, "forward")
    assert_like(forward.__func__(model, x), exact(model, x))
    assert "linear" in operations()
    if hasattr(torch.jit, "trace"):
        assert_like(torch.jit.trace(forward, x)(x), exact(model, x))


@pytest.mark.parametrize(
    ("kind", "make", "used"),
    [
        (lambda: nn.Linear(4, 4), lambda: torch.randn(3, 2, 4).transpose(0, 1), "linear"),
        (lambda: nn.RMSNorm(4), lambda: torch.randn(2, 3, 4), "rms_norm"),
    ],
)
def test_an_input_that_pytorch_does_not_save_can_be_edited(kind, make, used):
    model, x = kind(), make()
    plain = copy.deepcopy(model).double()
    for network, given in ((plain, x.double()), (optimized(model), x)):
        y = network(given)
        given += y.detach()
        y.sin().sum().backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        if theirs.grad is not None:
            assert_like(ours.grad, theirs.grad)
    assert operations() == {used}


@torch.no_grad()
@needs_transformers_5
def test_transformers_compile_config():
    (model, x), options = dense(), transformers.CompileConfig(backend="dnnact").to_dict()
    torch.compiler.reset()
    assert options["mode"] == "reduce-overhead"
    assert_like(torch.compile(model, **options)(x), exact(model, x))
    assert "linear:gelu" in operations()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_that_cannot_be_evaluated():
    class Annotated(nn.Linear):
        def forward(self, x: OnlyWhenChecking):  # noqa: F821
            return self.inner(functional.linear(x, self.weight))

    model, x = Annotated(4, 4), torch.randn(2, 4)
    model.inner = nn.Linear(4, 4)
    assert_like(optimized(model)(x), exact(model, x))
    assert calls_of(model, "Linear") == 1


@both_ways
@torch.no_grad()
def test_a_default_device_changes_nothing(prepare):
    model, x = dense()
    with torch.device("cpu"):
        assert_like(prepare(model)(x), exact(model, x))
    assert "linear" in operations() and calls_of(model, "Linear") == 4


def test_summary_counts_calls_and_fallbacks():
    model, x = dense()
    optimized(model)
    with torch.no_grad():
        model(x), model(x)
        with counting():
            model(x)
    kinds = kinds_of(model)
    counts = {name: (kind.calls, *kind.fallbacks.values()) for name, kind in kinds.items()}
    assert counts == {"Linear": (8, 4), "GELU": (2, 1), "SiLU": (2, 1), "LayerNorm": (2, 1)}
    assert "must see PyTorch's calls" in str(dt.summary(model))
    assert calls_of(optimized(model), "Linear") == 0
    with torch.no_grad(), counting():
        model[0](x)
    assert kinds_of(model)["Linear"].on_dnnact == 3


@torch.no_grad()
def test_summary_of_a_compiled_model():
    model, x = dense()
    fast = compiled(model)
    fast(x), fast(x)
    counts = {name: (kind.on_dnnact, kind.calls) for name, kind in kinds_of(fast).items()}
    assert counts == {"Linear": (4, 8), "GELU": (1, 2), "SiLU": (1, 2), "LayerNorm": (1, 2)}


@both_ways
@torch.no_grad()
def test_copies_of_replaced_weights_are_freed(prepare):
    model, x = dense()
    fast = prepare(model)
    fast(x)
    ((_, (packed, *_), _),) = vars(model[0].weight)[frozen._ATTRIBUTE].values()
    watched = weakref.ref(packed), weakref.ref(model[0].weight.untyped_storage())
    del packed
    model.bfloat16()
    fast(x[:, :2].bfloat16())
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


class SharedConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.a, self.b = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.BatchNorm2d(4)

    def forward(self, x):
        return self.b(self.conv(self.a(self.conv(x))))


@needs_onednn
@torch.no_grad()
def test_a_convolution_is_folded_once_with_each_norm():
    model, x = randomized(SharedConvolution()), torch.randn(2, 4, 5, 5)
    fast = compiled(model)
    fast(x)
    dnnact.cache_clear()
    assert_like(fast(x), exact(model, x))
    assert operations() == {"conv"} and has_packed()  # a fold would show as `mul`


@torch.no_grad()
def test_a_deep_model_is_optimized_in_linear_time():
    model, calls = nn.Identity(), []
    for _ in range(160):
        model = nn.Sequential(model, nn.Linear(4, 4))
    x = torch.randn(2, 4)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        y = optimized(model)(x)
    finally:
        sys.setprofile(None)
    assert calls.count(nn.Sequential.forward.__code__) == calls_of(model, "Linear") == 160
    torch.testing.assert_close(y, dt.restore(model)(x))
