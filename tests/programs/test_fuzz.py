"""Random graphs as programs, against PyTorch: values, dtypes, strides, aliasing and errors."""

import contextlib
import os

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Interpreter

import dnnact
import dnnact.torch as dt
from tests.support.lowered import run_lowered
from tests.support.networks import operations
from tests.support.random_graphs import RandomGraph

EXAMPLES = int(os.environ.get("DNNACT_TEST_EXAMPLES", "200"))
FIRST_SEED = int(os.environ.get("DNNACT_TEST_SEED", "0"))
ERRORS = (RuntimeError, IndexError, ValueError)

pytestmark = [pytest.mark.timeout(0), pytest.mark.filterwarnings("ignore::UserWarning")]


def layouts(results, inputs):
    """A stride along an axis of size 1 leads nowhere."""
    storages = [x.untyped_storage()._cdata for x in (*results, *inputs)]
    return [
        (y.dtype, y.shape, y.squeeze().stride(), y.storage_offset(), storages.index(address))
        for y, address in zip(results, storages, strict=False)
    ]


def traced_layouts(module, inputs):
    """They differ from the real ones after a few operators, such as a batch norm of odd strides."""
    with FakeTensorMode() as mode, torch._dispatch.python.enable_python_dispatcher():
        fakes = [*map(mode.from_tensor, inputs)]
        return layouts(module(*fakes), fakes)


class InFloat64(Interpreter):
    def call_method(self, target, args, kwargs):
        return args[0] if target == "to" else super().call_method(target, args, kwargs)


def assert_values(got, expected, module, inputs, tolerance):
    try:
        with torch.autocast("cpu", enabled=False):
            wide = (x.double() if x.is_floating_point() else x for x in inputs)
            exact = InFloat64(module).run(*wide)
    except RuntimeError:  # the copies have other strides, which a view may not suit
        return
    for y, theirs, true in zip(got, expected, exact, strict=True):
        bound = tolerance * (1 + true.abs().max()) + 4 * (theirs - true).abs().max()
        assert (y.shape, y.dtype) == (theirs.shape, theirs.dtype)
        assert (y - true).abs().max() <= bound


@contextlib.contextmanager
def graph_of(seed, dtype):
    made = RandomGraph(seed, dtype)
    inputs = [made.values[node] for node in made.inputs]
    try:
        yield made, GraphModule(nn.Module(), made.graph), inputs
    except BaseException as error:
        shapes = [(x.shape, x.stride()) for x in inputs]
        raise AssertionError(f"seed {seed}, on {shapes}:\n{made.graph}") from error


@pytest.mark.parametrize(
    ("dtype", "autocast", "tolerance"),
    [
        (torch.float32, False, 2e-5),
        (torch.float64, False, 1e-12),
        (torch.bfloat16, False, 3e-2),
        (torch.float16, False, 4e-3),
        (torch.float32, True, 3e-2),
    ],
)
@torch.no_grad()
def test_random_graphs(dtype, autocast, tolerance):
    programs, used = 0, set()
    for seed in range(FIRST_SEED, FIRST_SEED + EXAMPLES // 2):
        with (
            torch.autocast("cpu", torch.bfloat16, autocast),
            graph_of(seed, dtype) as (made, module, inputs),
        ):
            try:
                expected = module(*inputs)
            except ERRORS as error:
                # Only PyTorch's kernels refuse these. Its tracer and a program do not.
                if "stride" not in str(error) and "mixed dtype" not in str(error):
                    with pytest.raises((*ERRORS, AssertionError)):
                        run_lowered(module, inputs)
                continue
            frozen = [i for i, node in enumerate(made.inputs) if node.meta.get("frozen")]
            got, totals = run_lowered(module, inputs, frozen, has_free_sizes=seed % 10 == 0)
            if layouts(got, inputs) != layouts(expected, inputs):
                assert layouts(got, inputs) == traced_layouts(module, inputs)
            assert_values(got, expected, module, inputs, tolerance)
        programs += sum(totals.programs.calls.values())
        used |= operations()
    assert programs > EXAMPLES / 4
    assert {"attention", "rotary", "max_pool", "average_pool", "linear", "add"} <= used


class WithWeights(nn.Module):
    """It takes the graph's other inputs."""

    def __init__(self, module, inputs):
        super().__init__()
        self.module, self.is_weight = module, [isinstance(x, nn.Parameter) for x in inputs]
        self.weights = nn.ParameterList(x for x in inputs if isinstance(x, nn.Parameter))

    def all_inputs(self, others):
        weights, others = iter(self.weights), iter(others)
        return [next(weights if is_weight else others) for is_weight in self.is_weight]

    def forward(self, *others):
        return self.module(*self.all_inputs(others))


def resized(x, size, new_size):
    """With `new_size` in the place of each axis of `size`."""
    for axis in (axis for axis, own in enumerate(x.shape) if own == size):
        x = x.index_select(axis, torch.arange(new_size) % size)
    return x


@torch.no_grad()
def test_exported_graphs_are_right_or_refuse():
    count, at_other_sizes = EXAMPLES // 16, 0
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        with graph_of(seed, torch.float32) as (_, module, inputs):
            whole = WithWeights(module, inputs)
            example = [x.contiguous() for x in inputs if not isinstance(x, nn.Parameter)]
            try:
                model = dt.export(whole, example)
            except (dnnact.UnsupportedError, IndexError) as error:
                assert "relative error" not in str(error)
                continue
            sizes = [(size, new) for size in set(example[0].shape) for new in (1, size + 1)]
            for given in [example, *([resized(x, *pair) for x in example] for pair in sizes)]:
                try:
                    got = model(*given)
                except (ValueError, IndexError):
                    assert given is not example
                    continue
                assert_values(got, whole(*given), module, whole.all_inputs(given), 2e-5)
                at_other_sizes += given[0].shape != example[0].shape
    assert at_other_sizes > count
