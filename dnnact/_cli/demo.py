"""Trains a small network on handwritten digits with dnnact's operations alone."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import dnnact
from dnnact import _core
from dnnact._errors import import_extra
from dnnact._types import Array, Backend

_BATCH = 128
_TRAINING_IMAGES = 1408
_LEARNING_RATE = 0.1
_MOMENTUM = 0.9

# Each layer's weight shape, and its keywords.
_Design = list[tuple[tuple[int, ...], dict[str, Any]]]
_GELU = {"activation": "gelu"}
_DENSE: _Design = [((256, 64), _GELU), ((256, 256), _GELU), ((10, 256), {})]
_CONVOLUTIONAL: _Design = [
    ((32, 1, 3, 3), {**_GELU, "padding": "same"}),
    ((64, 32, 3, 3), {**_GELU, "padding": 1, "stride": 2}),
    ((64, 64, 3, 3), {**_GELU, "padding": 1, "stride": 2}),
    ((10, 256), {}),
]


def _on_cpu(backend: Backend) -> Backend:
    """For the operations that `cuda` lacks."""
    return "auto" if backend == "cuda" else backend


@dataclass
class _Layer:
    parameters: tuple[Array, Array]
    keywords: dict[str, Any]
    velocities: list[Array] = field(init=False)

    def __post_init__(self) -> None:
        self.velocities = [*map(np.zeros_like, self.parameters)]

    def __call__(self, x: Array, backend: Backend) -> Array:
        if self.parameters[0].ndim > 2:
            return dnnact.forward("conv", x, *self.parameters, **self.keywords, backend="auto")
        flat, backend = x.reshape(len(x), -1), _on_cpu(backend)
        return dnnact.forward("linear", flat, *self.parameters, **self.keywords, backend=backend)

    def learn(self, y: Array, dy: Array, needs_dx: bool, backend: Backend) -> Array:
        """One step of gradient descent with momentum. Returns the gradient of the layer's input."""
        for velocity in self.velocities:
            dnnact.affine(velocity, _MOMENTUM, out=velocity, backend=backend)
        outs, needs = (None, *self.velocities, None), (needs_dx, True, True, False)
        dx = dnnact.backward(y, dy.reshape(y.shape), out=outs, accumulate=True, needs=needs)[0]
        for parameter, velocity in zip(self.parameters, self.velocities, strict=True):
            step = dnnact.affine(velocity, _LEARNING_RATE, backend=backend)
            dnnact.sub(parameter, step, out=parameter, backend=backend)
        return dx


class _Network:
    def __init__(self, design: _Design, random: np.random.Generator, backend: Backend) -> None:
        self._backend = backend
        self._layers = []
        for shape, keywords in design:
            weight = random.standard_normal(shape, np.float32) * (2 / math.prod(shape[1:])) ** 0.5
            self._layers.append(_Layer((weight, np.zeros(shape[0], np.float32)), keywords))

    def outputs(self, images: Array) -> list[Array]:
        """Each layer's; the last are the logits."""
        values = [images]
        for layer in self._layers:
            values.append(layer(values[-1], self._backend))
        return values[1:]

    def learn(self, images: Array, targets: Array) -> None:
        outputs, backend = self.outputs(images), self._backend
        chances = dnnact.softmax(outputs[-1], backend=_on_cpu(backend))
        errors = dnnact.sub(chances, targets, backend=backend)
        gradient = dnnact.affine(errors, 1 / len(images), backend=backend)
        for layer, y in zip(self._layers[::-1], outputs[::-1], strict=True):
            gradient = layer.learn(y, gradient, layer is not self._layers[0], backend)


def run_demo(epochs: int, backend: Backend | None) -> None:
    if epochs < 1:
        raise ValueError(f"--epochs must be at least 1, got {epochs}")
    digits = import_extra("sklearn.datasets", "demo").load_digits()
    progress = import_extra("tqdm", "demo").trange
    chosen: Backend = backend or dnnact.configure()["backend"]
    is_dense = chosen == "simd" or not _core.onednn_version()
    print(
        f"Training a {'dense' if is_dense else 'convolutional'} network on {_TRAINING_IMAGES}"
        f" digits for {epochs} epochs, with {_core.usable_threads()} threads"
    )
    images = (digits.images[:, None] / 16).astype(np.float32)
    targets = np.eye(10, dtype=np.float32)[digits.target]
    random, start = np.random.default_rng(0), time.perf_counter()
    training, held_out = np.split(random.permutation(len(images)), [_TRAINING_IMAGES])
    network = _Network(_DENSE if is_dense else _CONVOLUTIONAL, random, chosen)
    for _ in progress(epochs, unit="epoch", leave=False):
        for batch in random.permutation(training).reshape(-1, _BATCH):
            network.learn(images[batch], targets[batch])
    guesses = network.outputs(images[held_out])[-1].argmax(axis=1)
    accuracy, seconds = np.mean(guesses == digits.target[held_out]), time.perf_counter() - start
    print(f"  backend {chosen}  test accuracy {accuracy:.1%}  ({seconds:.2f} s)")
    print(f"\n{dnnact.cache_report()}")
