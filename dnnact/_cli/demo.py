"""Trains a small NumPy network on handwritten digits with `forward` and `backward`."""

import itertools
import time

import numpy as np

import dnnact
from dnnact import _core
from dnnact._errors import import_extra
from dnnact._types import Array, Backend

_WIDTHS = (64, 256, 256, 10)
_BATCH = 128
_TRAINING_IMAGES = 1408
_LEARNING_RATE = 0.1
_MOMENTUM = 0.9


class _Network:
    def __init__(self, random: np.random.Generator, backend: Backend) -> None:
        self._backend = backend
        sizes = list(itertools.pairwise(_WIDTHS))
        self._weights = [
            random.standard_normal(size, np.float32) * (2 / size[0]) ** 0.5 for size in sizes
        ]
        self._biases = [np.zeros(size[1], np.float32) for size in sizes]
        self._velocities = [np.zeros_like(p) for p in (*self._weights, *self._biases)]

    def layers(self, images: Array) -> list[Array]:
        """The input of each layer, then the logits."""
        values = [images]
        for weight, bias in zip(self._weights, self._biases, strict=True):
            z = values[-1] @ weight + bias
            last = weight is self._weights[-1]
            values.append(z if last else dnnact.forward(dnnact.gelu, z, backend=self._backend))
        return values

    def learn(self, images: Array, labels: Array) -> None:
        *inputs, logits = self.layers(images)
        odds = dnnact.exp(logits - logits.max(axis=1, keepdims=True), backend=self._backend)
        gradient = odds / odds.sum(axis=1, keepdims=True)
        gradient[np.arange(len(labels)), labels] -= 1
        gradient /= len(labels)
        for i in reversed(range(len(inputs))):
            for_weight, for_bias = inputs[i].T @ gradient, gradient.sum(axis=0)
            if i > 0:  # both hidden layers share one cache entry, yet each finds its own input
                gradient = dnnact.backward(inputs[i], gradient @ self._weights[i].T)
            self._step(self._weights[i], self._velocities[i], for_weight)
            self._step(self._biases[i], self._velocities[len(inputs) + i], for_bias)

    @staticmethod
    def _step(parameter: Array, velocity: Array, gradient: Array) -> None:
        velocity *= _MOMENTUM
        velocity += gradient
        parameter -= _LEARNING_RATE * velocity


def _train(images: Array, labels: Array, epochs: int, backend: Backend) -> float:
    random = np.random.default_rng(0)
    training, held_out = np.split(random.permutation(len(images)), [_TRAINING_IMAGES])
    network = _Network(random, backend)
    for _ in range(epochs):
        for batch in random.permutation(training).reshape(-1, _BATCH):
            network.learn(images[batch], labels[batch])
    guesses = network.layers(images[held_out])[-1].argmax(axis=1)
    return float(np.mean(guesses == labels[held_out]))


def run_demo(epochs: int, backend: Backend | None) -> None:
    if epochs < 1:
        raise ValueError(f"--epochs must be at least 1, got {epochs}")
    digits = import_extra("sklearn.datasets", "demo").load_digits()
    images = (digits.data / 16).astype(np.float32)
    print(
        f"Training a {'-'.join(map(str, _WIDTHS))} GELU network on {_TRAINING_IMAGES} digits"
        f" for {epochs} epochs, with {_core.usable_threads()} threads"
    )
    both: list[Backend] = ["onednn", "auto"] if _core.onednn_version() else ["auto"]
    for name in [backend] if backend else both:
        start = time.perf_counter()
        accuracy = _train(images, digits.target, epochs, name)
        seconds = time.perf_counter() - start
        print(f"  backend {name:<6}  test accuracy {accuracy:.1%}  ({seconds:.2f} s)")
    print(f"\n{dnnact.cache_report()}")
