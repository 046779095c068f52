"""Random graphs as programs, against PyTorch: values, dtypes, strides, aliasing and errors."""

import contextlib
import os
import random
from collections import defaultdict

import pytest
import torch
from torch.fx import Graph, GraphModule, Interpreter

from dnnact import _core
from dnnact.torch._lowering.patterns import lower
from dnnact.torch._lowering.programs import PROGRAMS
from dnnact.torch._lowering.steps import to_function
from dnnact.torch._ops.fallback import Record
from tests.support.networks import operations
from tests.support.random_graphs import RandomGraph

EXAMPLES = 2 * int(os.environ.get("DNNACT_TEST_EXAMPLES", "200"))
FIRST_SEED = int(os.environ.get("DNNACT_TEST_SEED", "0"))


def lowered(graph):
    own = Graph()
    own.output(own.graph_copy(graph, {}))
    lower(own, fuses=True)
    return to_function(own)


def layouts(results, inputs):
    storages = [x.untyped_storage().data_ptr() for x in (*results, *inputs)]
    return [
        (y.dtype, y.shape, y.stride(), y.storage_offset(), storages.index(address))
        for y, address in zip(results, storages, strict=False)
    ]


class InFloat64(Interpreter):
    def call_method(self, target, args, kwargs):
        return args[0] if target == "to" else super().call_method(target, args, kwargs)


def compare(made, records, tolerance):
    module, ours = GraphModule(torch.nn.Module(), made.graph), lowered(made.graph)
    inputs = [made.values[node] for node in made.inputs]
    try:
        expected = Interpreter(module).run(*inputs)
    except (RuntimeError, IndexError, ValueError) as error:
        with pytest.raises(type(error)):
            ours(None, records.__getitem__, *inputs)
        return
    got = ours(None, records.__getitem__, *inputs)
    assert layouts(got, inputs) == layouts(expected, inputs)
    try:
        with torch.autocast("cpu", enabled=False):
            exact = InFloat64(module).run(*(x.double() for x in inputs))
    except RuntimeError:  # the copies have other strides, which a view may not suit
        return
    for y, theirs, true in zip(got, expected, exact, strict=True):
        bound = tolerance * (1 + true.abs().max()) + 4 * (theirs - true).abs().max()
        assert (y - true).abs().max() <= bound


@pytest.mark.timeout(0)
@pytest.mark.filterwarnings("ignore::UserWarning")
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
    records, used = defaultdict(Record), set()
    for seed in range(FIRST_SEED, FIRST_SEED + EXAMPLES):
        with torch.autocast("cpu", torch.bfloat16, autocast):
            made = RandomGraph(seed, dtype)
            try:
                compare(made, records, tolerance)
            except BaseException as error:
                shapes = [(made.values[x].shape, made.values[x].stride()) for x in made.inputs]
                raise AssertionError(f"seed {seed}, on {shapes}:\n{made.graph}") from error
        used |= operations()
    assert sum(records[PROGRAMS].calls.values()) > EXAMPLES / 2
    assert {"attention", "rotary", "max_pool", "average_pool", "linear:relu", "add"} <= used


# An instruction, the operations that it may name, and how many operands it usually has.
KINDS = [
    *((kind, "", 2) for kind in ("view", "reshape", "permute", "unsqueeze", "expand", "cast")),
    *((kind, "", 3) for kind in ("flatten", "transpose", "unbind", "cat")),
    *((kind, "", 4) for kind in ("split", "chunk", "pad")),
    *(("contiguous", "", 1), ("index", "", 5), ("arithmetic", "add mul", 2), ("negate", "mul", 1)),
    *(("rotary", "rotary", 4), ("activation", "relu gelu clip", 3), ("softmax", "softmax", 2)),
    *(("norm", "layer_norm rms_norm", 5), ("attention", "attention", 7), ("conv", "conv", 9)),
    *((kind, "linear", 5) for kind in ("linear", "addmm", "matmul")),
    *(("pool", "max_pool average_pool", 7), ("adaptive_pool", "average_pool", 2)),
    ("mean", "average_pool", 3),
]
CONSTANTS = [
    *(None, None, True, False, 0, 1, 1, 2, 2, 3, 4, -1, -1, -2, 2**62, -(2**63), 2**63 - 1, 0.5),
    *((), (1,), (2, 3), (1, 1), (3, 1), (-1, 4), (2**62, 2**62), (0, 1, 2, 3), torch.bfloat16),
]


def test_no_list_of_instructions_can_do_harm():
    """Under the sanitizers, this finds reads out of bounds."""
    tensors = [torch.ones(shape) for shape in [(), (0,), (4,), (4, 4), (2, 4, 3, 4), (4, 4, 1, 1)]]
    tensors += [tensors[4].transpose(1, 3), tensors[3].bool(), tensors[4].half()]
    start = [("argument", "", "sorted", i, [], 1) for i in range(len(tensors))]
    start += [("constant", "", "sorted", constant, [], 1) for constant in CONSTANTS]
    draw, ran, accepted = random.Random(FIRST_SEED), set(), []
    for _ in range(EXAMPLES * 75):
        kind, names, count = draw.choice(KINDS)
        made = range(len(start), len(start) + len(accepted))
        inputs = [draw.choice([*range(len(tensors)), *made, *made])]
        pool = [*range(len(start)), *range(len(tensors), len(start)), *made]
        inputs += draw.choices(pool, k=count - 1 + draw.choice([0, 0, 0, -1, 1]))
        striding = draw.choice(["sorted", "preserved", "in place", "written out"])
        name = draw.choice(names.split() or [""])
        instructions = [*start, *accepted, (kind, name, striding, None, inputs, 1)]
        program = _core.Program(instructions, [len(instructions) - 1], [], None)
        with contextlib.suppress(MemoryError):
            if isinstance(program.run(tuple(tensors), None), list):
                accepted = instructions[len(start) :] if len(accepted) < 4 else []
                ran.add(kind)
    assert len(ran) > len(KINDS) / 2


@pytest.mark.parametrize(
    ("instructions", "outputs", "message"),
    [
        ([("jump", "", "sorted", None, [], 1)], [], "unknown instruction"),
        ([("view", "", "sorted", None, [0], 1)], [], "read before it is made"),
        ([("constant", "", "sorted", 1, [], 1)], [-1], "read before it is made"),
        ([("linear", "conv", "sorted", None, [], 1)], [], "no operation for linear"),
        ([("activation", "add", "sorted", None, [], 1)], [], "no operation for activation"),
        ([("constant", "", "sorted", 1, [], 2**30)], [], "results"),
    ],
)
def test_a_bad_program_is_refused(instructions, outputs, message):
    with pytest.raises(ValueError, match=message):
        _core.Program(instructions, outputs, [], None)
