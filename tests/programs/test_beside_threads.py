"""Building a graph while other threads call models, and forking while they do either."""

import contextlib
import copy
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import dnnact.torch as dt
from dnnact.torch._compile import gate
from tests.support.networks import assert_like, dense, fused, kinds_of
from tests.support.small_models import request, small

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _without_grad():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@contextlib.contextmanager
def repeated(*works):
    """Each in a thread of its own, until the block ends. Gives a list of results for each."""
    done, results = threading.Event(), [[] for _ in works]

    @torch.no_grad()
    def repeat(work, own):
        while not (own and done.is_set()):
            own.append(work())

    with ThreadPoolExecutor(len(works)) as pool:
        running = [pool.submit(repeat, *pair) for pair in zip(works, results, strict=True)]
        try:
            yield results
        finally:
            done.set()
    for future in running:
        future.result()


class Slow(nn.Module):
    """Tracing it sets `is_traced`, and then takes a while."""

    is_traced = threading.Event()

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x) * dawdle()


@torch.compiler.assume_constant_result
def dawdle():
    Slow.is_traced.set()
    time.sleep(0.5)
    return 2


@contextlib.contextmanager
def building():
    Slow.is_traced.clear()
    model = fused(Slow())
    with ThreadPoolExecutor(1) as pool:
        built = pool.submit(torch.no_grad()(model), torch.ones(2, 4))
        assert Slow.is_traced.wait(60)
        yield
    built.result()
    assert dt.summary(model).graphs == 1


def in_a_child(work):
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(60)
    child.kill()
    return child.exitcode


@pytest.mark.parametrize("way", ["compiled", "in pieces", "not compiled"])
def test_each_request_gets_its_own_hidden_states(way):
    def hidden_states(own, given):
        return torch.stack(own(**given, output_hidden_states=True).hidden_states)

    def checked(given):
        exact = hidden_states(plain, given)
        return lambda: assert_like(hidden_states(model, given), exact)

    model, plain = small("bert", 1), small("bert", 1).double()
    hidden_states(model, request("bert"))  # transformers installs its hooks in the first call
    if way == "in pieces":
        model.encoder.layer[0].output.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    dt.optimize(model, compile=way != "not compiled")
    works = [checked(request("bert", batch, 9)) for batch in (2, 3, 4)]
    single = checked(request("bert", 1, 9))
    works[0]()
    with repeated(*works) as results:
        if way != "in pieces":  # which would take long
            single()
        with building():
            pass
    assert kinds_of(model)["Linear"].calls == 7 * (
        1 + (way != "in pieces") + sum(map(len, results))
    )
    assert way != "compiled" or dt.summary(model).graphs == 2


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_a_precision_holds_while_another_model_compiles(compiles, whole):
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU()).eval()
    dt.optimize(model, precision="int8", compile=compiles)
    call, x = model if whole else model[0], torch.randn(3, 64)
    alone = call(x)
    with building():
        assert torch.equal(call(x), alone)
    assert kinds_of(model)["Linear"].precisions == {"int8": 2}


def test_threads_that_need_the_same_graph_build_it_once():
    (model, x), exact = dense(), dense()[0].double()(dense()[1].double())
    fused(model)
    with repeated(*[lambda: assert_like(model(x), exact)] * 4) as results:
        pass
    summary = dt.summary(model)
    assert summary.graphs == 1 and summary.programs == sum(map(len, results))


def test_a_hook_runs_after_calls_have_overlapped():
    (model, x), seen = dense(), []
    fused(model)(x)
    with repeated(*[lambda: model(x)] * 3):
        time.sleep(0.2)
    model(x[:1])
    model[0].register_forward_hook(lambda *_: seen.append(1))
    model(x[:1]), model(x)
    assert seen == [1, 1]


def test_a_call_that_waits_for_a_compiling_thread_does_not_hang(monkeypatch):
    monkeypatch.setattr(gate, "PATIENCE_SECONDS", 0.1)
    (inner, x), plain = dense(), dense()[0].double()

    class Delegating(nn.Module):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(torch.no_grad()(inner), x).result()

    fused(inner)
    assert_like(dt.optimize(Delegating())(x), plain(x.double()))
    assert "another thread" in str(kinds_of(inner)["Sequential"].fallbacks)
    inner(x)
    assert dt.summary(inner).programs == 1


@pytest.mark.resources
def test_a_child_forked_during_a_build_runs_on_dnnact():
    model, x = nn.Linear(64, 64).eval(), torch.randn(3, 64)
    models = [dt.optimize(copy.deepcopy(model), precision="int8", compile=c) for c in (False, True)]
    expected = models[0](x).numpy()

    def child():
        torch.set_num_threads(1)
        assert all((own(x).numpy() == expected).all() for own in models)
        assert dt.summary(models[1]).programs == 1 and not torch.compiler.is_compiling()

    with building():
        assert in_a_child(child) == 0


@pytest.mark.resources
def test_forks_beside_warm_compiled_calls():
    model, given = fused(small("bert", 1)), request("bert")
    expected = model(**given)[0].numpy()

    def child():
        assert (model(**given)[0].numpy() == expected).all() and dt.summary(model).graphs == 1

    with repeated(*[lambda: model(**given) and None] * 2):
        assert [in_a_child(child) for _ in range(40)] == [0] * 40
