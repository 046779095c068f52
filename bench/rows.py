"""What is measured. A row is one pass of one operation on given shapes."""

import functools
import itertools
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import dnnact
from tests.support import reference, rules

SCOREBOARD = ("small", "activation", "broadcast", "fused")


# For the operations that have no defaults, or do nothing with them.
PARAMS = {
    "pow": {"exponent": 2.5},
    "clip": {"min": -1.0, "max": 1.0},
    "affine": {"scale": 1.7, "shift": 0.3},
}


@dataclass(frozen=True)
class Row:
    group: str
    op: str
    shapes: tuple
    backward: bool = False
    dtype: str = "float32"
    params: dict = field(default_factory=dict)
    axis: int | None = None
    activation: str | None = None
    layout: str = "contiguous"

    @property
    def name(self) -> str:
        words = [self.op, self.activation, *map(str, self.params.values())]
        words.append("backward" if self.backward else "forward")
        words.append(" & ".join("x".join(map(str, shape)) for shape in self.shapes))
        words += [
            word for word in (self.dtype, self.layout) if word not in ("float32", "contiguous")
        ]
        return " ".join(filter(None, words))

    @property
    def from_output(self) -> bool:
        """As in PyTorch, these gradients start from the result."""
        return self.backward and self.op in ("sigmoid", "tanh")

    @property
    def placed_shapes(self) -> list[tuple]:
        """The shapes with the ones that NumPy's broadcasting needs."""
        if self.axis is None:
            return list(self.shapes)
        x, y = self.shapes
        return [x, y + (1,) * (len(x) - len(y) - self.axis)]

    @property
    def result_shape(self) -> tuple:
        return np.broadcast_shapes(*self.placed_shapes)

    @property
    def needs(self) -> tuple:
        """For add, only the summed gradients are work; the other is the incoming one itself."""
        summed = tuple(np.prod(shape) < np.prod(self.result_shape) for shape in self.shapes)
        return summed if self.op == "add" and any(summed) else (True,) * len(self.shapes)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))

    def bytes_moved(self) -> int:
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        read = 0 if self.backward and self.op == "add" else sum(sizes)
        written = sum(itertools.compress(sizes, self.needs)) if self.backward else 0
        return (read + written + int(np.prod(self.result_shape))) * self.numpy_dtype.itemsize

    def data(self) -> tuple[list[np.ndarray], np.ndarray | None]:
        """The inputs and the incoming gradient: standard normal, the same in every process."""
        random = np.random.default_rng(0)

        def make(shape):
            values = random.standard_normal(shape, np.float32)
            if self.op in ("sqrt", "log", "pow"):
                values = np.abs(values) + 0.01
            return laid_out(values.astype(self.numpy_dtype), self.layout)

        inputs = [make(shape) for shape in self.shapes]
        if self.from_output:
            inputs = [reference.activation(self.op, inputs[0])[0].astype(self.numpy_dtype)]
        return inputs, make(self.result_shape) if self.backward else None

    def in_dnnact(self, *arrays, **keywords) -> functools.partial:
        """The public call, on the incoming gradient if there is one and the inputs."""
        keywords |= self.params
        keywords |= {} if self.axis is None else {"axis": self.axis}
        keywords |= {"from_output": True} if self.from_output else {}
        keywords |= {"needs": self.needs} if self.backward and len(self.shapes) == 2 else {}
        function = getattr(dnnact, self.op + "_backward" * self.backward)
        return functools.partial(function, *arrays, *filter(None, [self.activation]), **keywords)

    def check(self, inputs, incoming, results) -> None:
        """Against float64, before anything is timed."""
        if self.from_output:
            y = reference.as_float64(inputs[0])
            value, partials = None, [y * (1 - y) if self.op == "sigmoid" else 1 - y * y]
        elif len(inputs) == 1:
            value, *partials = reference.activation(self.op, inputs[0], **self.params)
        else:
            placed = map(np.reshape, inputs, self.placed_shapes)
            value, *partials = reference.two_input(self.op, *placed, self.activation, **self.params)
        if not self.backward:
            return rules.assert_elementwise(results, value)
        gradients = results if len(inputs) == 2 else [results]
        dz = reference.as_float64(incoming)
        for got, shape, partial in zip(gradients, self.placed_shapes, partials, strict=True):
            if got is not None:
                slack = rules.tolerance(got.dtype) * np.abs(dz) * (1 + np.abs(partial))
                rules.assert_sum(got.reshape(shape), dz * partial, slack)
        return None


def laid_out(values: np.ndarray, layout: str) -> np.ndarray:
    if layout == "transposed":
        return np.asfortranarray(values)
    if layout == "channels-last" and values.ndim == 4:
        return np.ascontiguousarray(values.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    if layout == "row-sliced":
        return np.concatenate([values, values], axis=-1)[..., : values.shape[-1]]
    return values


def _both(group: str, op: str, *shapes: tuple, **details) -> list[Row]:
    return [Row(group, op, shapes, backward, **details) for backward in (False, True)]


# Those of PaddlePaddle's pull request 34143.
PAIRS = [
    ((50, 128, 1000), (128, 1000), None, "float32"),
    ((50, 128, 1000), (1, 128, 1000), None, "float32"),
    ((16, 2048, 7, 7), (16, 2048), 0, "float32"),
    ((16, 2048, 16, 16), (16, 2048, 16, 16), None, "float32"),
    ((6, 1, 80, 46080), (1,), None, "float32"),
    ((512, 896, 4, 12), (512, 896, 4, 1), None, "float32"),
    ((512, 896, 4, 12), (512, 896, 4, 1), None, "float16"),
    ((32, 12, 128, 128), (32, 1, 1, 128), None, "float16"),
    ((32, 1, 1, 128), (1, 12, 128, 1), None, "float16"),
]
_TOKENS = (128, 3072)
_TANH = {"approximate": "tanh"}
_LISTED = ("relu", "elu", "sigmoid", "tanh", "gelu", "silu", "mish")


def _scoreboard():
    for op, shape in itertools.product(("relu", "gelu"), ((64,), (1, 3072))):
        yield from _both("small", op, shape)
    for op in _LISTED:
        yield from _both("activation", op, _TOKENS)
    yield from _both("activation", "gelu", _TOKENS, params=_TANH)
    for op in ("relu", "gelu", "silu"):
        yield from _both("activation", op, (32, *_TOKENS))
    for op in ("gelu", "silu"):
        yield from _both("activation", op, _TOKENS, dtype="bfloat16")
    for op, (x, y, axis, dtype) in itertools.product(("add", "mul"), PAIRS):
        yield Row("broadcast", op, (x, y), True, dtype, axis=axis)
    for slopes in (64, 1):
        yield from _both("broadcast", "prelu", (32, 64, 56, 56), (slopes,), axis=1)
    yield from _both("fused", "bias_activation", (1024, 3072), (3072,), activation="gelu")
    yield from _both("fused", "gated_activation", (512, 4096), (512, 4096), activation="silu")


def _similar_work():
    """Off the scoreboard, where a library tuned to it would fall off a cliff."""
    for op in reference.ACTIVATIONS:
        if op not in _LISTED:
            yield from _both("other", op, (127, 3001), params=PARAMS.get(op, {}))
    for op, dtype in itertools.product(("relu", "gelu", "tanh", "log"), ("float64", "float16")):
        yield from _both("other", op, (127, 3001), dtype=dtype)
    for op in ("add", "div", "maximum"):
        yield from _both("other", op, (127, 3001), (127, 3001))
    for op, layout in itertools.product(("relu", "gelu"), ("transposed", "row-sliced")):
        yield from _both("other", op, _TOKENS, layout=layout)
    yield from _both("other", "prelu", (8, 61, 55, 57), (61,), axis=1, layout="channels-last")
    for op in ("sub", "div"):
        yield Row("other", op, (_TOKENS, (128, 1)))
    yield Row("other", "leaky_relu", (_TOKENS,))
    yield Row("other", "sigmoid", (_TOKENS,), True, "float64")
    yield from _both("other", "mul", (2001, 1), (1, 1999))
    for power in range(9):
        yield Row("sizes", "gelu", ((10**power,),))
    full = (33, 47, 61, 19)
    for kept in itertools.product((False, True), repeat=4):
        operand = tuple(size if keep else 1 for size, keep in zip(full, kept, strict=True))
        rest = tuple(size // own for size, own in zip(full, operand, strict=True))
        yield from _both("patterns", "mul", full, operand)
        if any(kept) and not all(kept) and kept[0]:
            yield from _both("patterns", "mul", operand, rest)


ROWS = [*_scoreboard(), *_similar_work()]
