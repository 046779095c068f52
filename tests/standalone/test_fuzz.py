"""Damaged files with checksums that fit, and random programs. Each works or raises.

Under the sanitizers, these find reads out of bounds.
"""

import json
import os
import random

import numpy as np
import pytest

import dnnact
from dnnact import _core
from dnnact._ops.traits import OPERATIONS
from tests.conftest import ROOT
from tests.standalone import files

EXAMPLES = int(os.environ.get("DNNACT_TEST_EXAMPLES", "200"))
FIRST_SEED = int(os.environ.get("DNNACT_TEST_SEED", "0"))
SAMPLE = ROOT / "tests/data/model-files/version-1.safetensors"
ERRORS = (ValueError, TypeError, IndexError, MemoryError, dnnact.UnsupportedError)

SMALL = [0, 1, 1, 2, 2, 3, 4, -1]
NUMBERS = [*SMALL, -2, 64, 2**15, 2**31, 2**62, 2**63 - 1, -(2**63), 0.5, 1e308, float("nan")]
DTYPES = ["float32", "float32", "float64", "bfloat16", "float16", "int64", "int8", "uint8", "bool"]
FUNCTIONS = ["neg", "log", "add", "pow", "floor_divide", "trunc_divide", "remainder", "lt", "where"]
REDUCTIONS = ["sum", "prod", "max", "argmin", "cumsum"]
NAMES = [*DTYPES, *FUNCTIONS, *REDUCTIONS, "reflect", "linear", "conv", "attention", "", "%", "é"]

pytestmark = pytest.mark.timeout(0)


def places_in(value):
    """Each container inside it, with each of its keys."""
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from places_in(value[key])


def damage(draw, value):
    container, key = draw.choice([*places_in(value)])
    old = container[key]
    if draw.random() < 0.08:
        del container[key]
    elif draw.random() < 0.15:
        container[key] = draw.choice([None, True, [], {}, [old], [old] * 70, 2**64, "\ud800"])
    elif isinstance(old, str) and old[1:].isdigit():
        container[key] = f"%{draw.randrange(int(old[1:]) + 3)}"
    else:
        container[key] = draw.choice(NAMES if isinstance(old, str) else NUMBERS)


def damaged(draw, data):
    header, tensors = files.split(data)
    part = draw.choice(["programs"] * 6 + ["model", "packed", "layout", "values"])
    if part == "programs":
        return files.edited(data, lambda described: damage(draw, described["programs"]))
    name = draw.choice([*tensors])
    if part == "values":
        tensors[name] = draw.randbytes(len(tensors[name]))
    elif part == "layout":
        damage(draw, own := header[name])
        header[name] = {"dtype": "", "shape": []} | own
    else:
        damage(draw, described := json.loads(header["__metadata__"][part]))
        header["__metadata__"][part] = json.dumps(described)
    return files.joined(header, tensors)


def test_damaged_files(tmp_path):
    data, recorded = SAMPLE.read_bytes(), np.load(SAMPLE.with_suffix(".npz"))
    given = [recorded[name] for name in ("tokens", "mask", "images")]
    outcomes = set()
    for seed in range(FIRST_SEED, FIRST_SEED + 15 * EXAMPLES):
        (tmp_path / "model").write_bytes(damaged(random.Random(seed), data))
        try:
            model = dnnact.load(tmp_path / "model")
        except ValueError as error:
            assert "checksum" not in str(error)
            outcomes.add("refused")
            continue
        try:
            model(*given)
            outcomes.add("ran")
        except ERRORS:
            outcomes.add("raised")
    assert outcomes == {"refused", "raised", "ran"}


class RandomInstructions:
    """Each operand is usually of the right kind, so that many instructions are accepted."""

    def __init__(self, seed):
        self.draw, self.count = random.Random(seed), 0

    def tensor(self):
        recent = self.count - self.draw.randint(1, 3)
        return f"%{self.draw.choice([recent, self.draw.randrange(self.count)])}"

    def number(self):
        return self.draw.choice(NUMBERS if self.draw.random() < 0.15 else SMALL)

    def numbers(self, *counts):
        return [self.number() for _ in range(self.draw.choice(counts or range(5)))]

    def tensors(self, count, absent=0.0):
        draw = self.draw
        others = [None, None, None, self.number()]
        return [
            draw.choice(others) if i and draw.random() < absent else self.tensor()
            for i in range(count)
        ]

    def parameters(self, count):
        choices = [self.number] * 4 + [lambda: self.numbers(1, 1, 2), lambda: None]
        return [self.draw.choice(choices)() for _ in range(count)]

    def call(self):
        draw = self.draw
        shared = [name for name in OPERATIONS if ":" not in name]
        name = draw.choice([draw.choice([*OPERATIONS]), draw.choice(shared)])
        inputs = self.tensors(draw.randint(1, 4), 0.5)
        return ["call", name, inputs, self.parameters(draw.randrange(3))]

    def next(self):
        draw, x, number, numbers = self.draw, self.tensor(), self.number, self.numbers
        dtype, padding = draw.choice(DTYPES), draw.choice(["constant", "reflect", "circular"])
        window = [numbers(1, 2) for _ in range(3)]
        pool = [*window, numbers(1), draw.randrange(2), draw.randrange(2)]
        edges = draw.choice([None, numbers(8)])
        product = [x, self.tensor(), *self.tensors(3, 0.8)[1:]]
        return draw.choice(
            [
                *(self.call() for _ in range(6)),
                ["call", draw.choice(["max_pool", "average_pool"]), [x], pool],
                ["call", "attention", [x, *self.tensors(2), product[3]], self.parameters(2)],
                ["call", "linear", product, []],
                ["conv", "conv", product, [*window, number()], edges],
                ["matmul", x, self.tensor()],
                ["input", x, dtype, "x", number()],
                ["size", x, number()],
                ["reshape", x, numbers()],
                ["permute", x, draw.sample(range(rank := draw.randrange(5)), rank)],
                ["expand", x, numbers()],
                ["slice", x, *numbers(4)],
                ["select", x, *numbers(2)],
                ["cast", x, dtype],
                ["cat", self.tensors(draw.randrange(4)), number()],
                ["pad", x, numbers(2, 4, 8), padding, number()],
                ["number", number(), dtype],
                ["arange", number()],
                ["compute", draw.choice(FUNCTIONS), self.tensors(draw.randint(1, 3), 0.3), dtype],
                ["compute", draw.choice(FUNCTIONS), numbers(1, 2, 3), dtype],
                ["reduce", draw.choice(REDUCTIONS), x, dtype],
                ["index", x, self.tensors(draw.randrange(3)), number()],
                ["gather", x, number(), self.tensor()],
                ["output", x, numbers()],
            ]
        )


def test_random_programs():
    shapes = [(), (0,), (4,), (4, 4), (2, 4, 3, 4), (4, 4, 1, 1), (3, 0, 4)]
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    arrays += [arrays[4].swapaxes(1, 3), arrays[3] > 0, arrays[4].astype(np.float16)[::-1]]
    arrays += [np.arange(4), np.int8([[0, -1, 1, 3]]), np.int64([2**62])]
    constants = [dnnact.pack(arrays[3], precision="int8"), dnnact.pack(arrays[5])]
    start = [["constant", i] for i in range(2)] + [["argument", i] for i in range(len(arrays))]
    made, accepted, ran = RandomInstructions(FIRST_SEED), [], set()
    for _ in range(150 * EXAMPLES):
        made.count = len(start) + len(accepted)
        instruction = made.next()
        last = ["output", f"%{made.count}", None] if made.draw.random() < 0.7 else ["arange", 0]
        try:
            _core.Program([*start, *accepted, instruction, last], constants).run(tuple(arrays))
        except ERRORS:
            continue
        accepted = [*accepted, instruction] if len(accepted) < 5 else []
        ran.add(instruction[0])
    assert len(ran) >= 19
