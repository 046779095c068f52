"""dnnact against itself and bare oneDNN: `python -m bench.checks [name ...]` prints Markdown."""

import inspect
import itertools
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import dnnact
from bench import bare_onednn
from bench.__main__ import machine
from bench.report import table
from bench.rows import PARAMS, laid_out
from bench.timing import seconds_per_call, taking_turns
from dnnact import _core
from tests.support import reference, rules
from tests.support.memory import resident
from tests.support.rules import normal

_TOKENS = (128, 3072)


def _passes(op, x, **params):
    params = PARAMS.get(op, {}) | params
    incoming = np.ones_like(x)
    return partial(getattr(dnnact, op), x, **params), partial(
        getattr(dnnact, op + "_backward"), incoming, x, **params
    )


def onednn():
    """Time of `backend="onednn"` over a bare, unchecked whole-array call into a ready buffer."""
    rows = []
    for op in bare_onednn.ALGORITHMS:
        ratios = []
        for shape in (_TOKENS, (32, *_TOKENS)):
            x, ones = normal(shape), np.ones(shape, np.float32)
            out = dnnact.abs(x)
            for ours, incoming, exact in zip(
                _passes(op, x, backend="onednn"),
                (None, ones),
                reference.activation(op, x[:1]),
                strict=True,
            ):
                bare = bare_onednn.prepare(op, x, out, incoming)
                bare()
                rules.assert_elementwise(out[:1], exact)
                times = taking_turns({"ours": ours, "bare": bare})
                ratios.append(f"{times['ours'] / times['bare']:.2f}")
        rows.append([op, *ratios])
    return table(["", "1.5 MB forward", "backward", "50 MB forward", "backward"], rows)


def new_length():
    """Extra cost of the first call on a new length, once the operation is warm."""
    x, rows = normal(6000), []
    for backend in ("auto", "onednn"):
        dnnact.gelu(x, backend=backend)
        extra = []
        for length in range(1000, 4000):
            part, marks = x[:length], [time.perf_counter()]
            for _ in range(2):
                dnnact.gelu(part, backend=backend)
                marks.append(time.perf_counter())
            extra.append(2 * marks[1] - marks[0] - marks[2])
        rows.append([backend, f"{statistics.median(extra) * 1e6:.1f}"])
    return table(["Backend", "Miss less hit, µs"], rows)


def routing():
    """Time of `onednn` over `simd`, which is why `auto` leaves elementwise work to `simd`."""
    sizes, rows = (20_000, 150_000, 600_000, 1_100_000, 2_000_000, 8_000_000), []
    for op in (
        "abs",
        "square",
        "sqrt",
        "round",
        "add",
        "mul",
        "div",
        "relu",
        "clip",
        "sigmoid",
        "exp",
        "log",
    ):
        ratios = []
        for size, backward in [*((size, False) for size in sizes), (sizes[3], True)]:
            x = np.abs(normal(size)) + np.float32(0.1)
            two = op in reference.TWO_INPUT
            if two and backward:
                ratios.append("-")
                continue
            function = getattr(dnnact, op + "_backward" * backward)
            arguments = (x, x + 1) if two or backward else (x,)
            times = taking_turns(
                {b: partial(function, *arguments, backend=b) for b in ("onednn", "simd")},
                budget=0.015,
            )
            ratios.append(f"{times['onednn'] / times['simd']:.2f}")
        rows.append([op, *ratios])
    return table(["Elements", *(f"{size:,}" for size in sizes), f"{sizes[3]:,} backward"], rows)


def _worst_against(kinds, usual, ops):
    worst = dict.fromkeys(kinds, (0, ""))
    for op in ops:
        for index, name in enumerate(("forward", "backward")):
            calls = {kind: _passes(op, x)[index] for kind, x in {"usual": usual, **kinds}.items()}
            times = taking_turns(calls, budget=0.01)
            for kind in kinds:
                worst[kind] = max(worst[kind], (times[kind] / times["usual"], f"{op} {name}"))
    return table(
        ["Input", "Worst ratio", "In"], [[k, f"{r:.2f}", op] for k, (r, op) in worst.items()]
    )


def values():
    """Time on extreme values over time on normal data, worst of all activations."""
    kinds = {f"all {value:g}": np.full(_TOKENS, value, np.float32) for value in (-100, 100, 1e-40)}
    return _worst_against(kinds, normal(_TOKENS), reference.ACTIVATIONS)


def layouts():
    """Time on other layouts over time on contiguous data, worst of relu, gelu and silu."""
    x = normal((2, 64, 8, 384))
    kinds = {
        layout: laid_out(x, layout) for layout in ("transposed", "channels-last", "row-sliced")
    }
    return _worst_against(kinds, x, ("relu", "gelu", "silu"))


def scaling():
    """Time per element at ten times the size, over that at the size."""
    rows = []
    for name, make in {
        "gelu, 50 to 500 MB": lambda x: partial(dnnact.gelu, x),
        "mul backward with a row, 50 to 500 MB": lambda x: partial(dnnact.mul_backward, x, x, x[0]),
    }.items():
        dnnact.configure(pool_bytes="2GiB")
        times = taking_turns({n: make(np.tile(normal(_TOKENS), (32 * n, 1))) for n in (1, 10)}, 3)
        rows.append([name, f"{times[10] / 10 / times[1]:.2f}"])
    return table(["", "Ratio"], rows)


def _calls_per_second(call, threads: int, seconds: float = 0.15) -> float:
    """From the moment when all threads exist."""
    start = []
    ready = threading.Barrier(threads, lambda: start.append(time.perf_counter()))

    def work(_):
        ready.wait()
        calls = 0
        while time.perf_counter() < start[0] + seconds:
            for _ in range(10):
                call()
            calls += 10
        return calls

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads))) / (time.perf_counter() - start[0])


def callers():
    """Throughput of concurrent callers over that of one."""
    rows = []
    for op, tokens in itertools.product(("gelu", "relu"), (1, 4, 16, 128)):
        call = partial(getattr(dnnact, op), normal((tokens, 3072)))
        rates = np.array([[_calls_per_second(call, n) for n in (1, 8, 32)] for _ in range(9)])
        ratios = np.median(rates[:, 1:] / rates[:, :1], axis=0)
        rows.append([f"{op} ({tokens}, 3072)", *(f"{ratio:.2f}" for ratio in ratios)])
    return table(["", "8 callers", "32 callers"], rows)


def small_calls():
    """One cached relu on 64 floats, and their product with a (64, 64) weight."""
    import torch

    x, weight = normal(64), normal((64, 64))
    calls = {
        "dnnact, NumPy array": partial(dnnact.relu, x),
        "dnnact, torch tensor": partial(dnnact.relu, torch.from_numpy(x)),
        "numpy.maximum(x, 0)": partial(np.maximum, x, 0),
        "dnnact.linear(x, w)": partial(dnnact.linear, x[None], weight),
        "numpy.matmul(x, w.T)": partial(np.matmul, x[None], weight.T),
    }
    return table(
        ["", "µs"], [[name, f"{t * 1e6:.2f}"] for name, t in taking_turns(calls, 41, 0.01).items()]
    )


def saved_inputs():
    """What the check for changed inputs adds to `forward` and `backward` together, in float32.

    "Pair" is the time of both calls with the check. "Check" is that of the checksums alone: two of
    each input that backward reads, and for `relu` one of the result. They take turns in one run.
    """
    rows, weight = [], normal((768, 3072))
    tokens, large = normal(_TOKENS), normal((32, *_TOKENS))
    for op, label, inputs in [
        ("gelu", "64 elements", [normal(64)]),
        ("gelu", "1.5 MB", [tokens]),
        ("gelu", "1.5 MB, every other element", [normal((128, 6144))[:, ::2]]),
        ("gelu", "50 MB", [large]),
        ("relu", "1.5 MB", [tokens]),
        ("relu", "50 MB", [large]),
        ("linear", "(128, 3072) by (768, 3072)", [tokens, weight]),
        ("linear", "(1, 3072) by (768, 3072)", [tokens[:1], weight]),
    ]:
        y = dnnact.forward(op, *inputs)
        read = [*inputs, *inputs] + [y] * (op == "relu")

        def pair(op=op, inputs=inputs, dy=y):
            dnnact.backward(dnnact.forward(op, *inputs), dy)

        def check(read=read):
            for array in read:
                _core.start_checksum(array, "x")

        times = taking_turns({"pair": pair, "check": check}, 21, 0.03)
        micros = [f"{times[name] * 1e6:,.1f}" for name in ("pair", "check")]
        rows.append([f"{op}, {label}", *micros, f"{times['check'] / times['pair']:.0%}"])
    return table(["", "Pair, µs", "Check, µs", "Share"], rows)


_FIRST_REQUEST = """
import sys, time, numpy as np, dnnact
from bench.convolutions import RESNET_50, Conv
calls = []
for row in (Conv(1, *layer) for layer in RESNET_50):
    x, weights, bias, _ = row.data()
    calls.append((x, dnnact.pack(weights[0]), bias, row.options))
if sys.argv[2] == "warm":
    dnnact.warm_up(sys.argv[1])
for _ in range(2):
    start = time.perf_counter()
    for x, weight, bias, options in calls:
        dnnact.conv(x, weight, bias, "relu", **options)
    print(time.perf_counter() - start)
dnnact.save_manifest(sys.argv[1])
"""


def first_request():
    """One image through ResNet-50's distinct layers, in a new process, on unused packed weights."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for label, start in (("Cold", "cold"), ("After `warm_up`", "warm")):
            command = [sys.executable, "-c", _FIRST_REQUEST, f"{folder}/manifest.json", start]
            runs = [[*map(float, subprocess.check_output(command).split())] for _ in range(5)]
            rows.append([label, *(f"{t * 1e3:.0f}" for t in np.median(runs, axis=0))])
    return table(["", "First request, ms", "Second, ms"], rows)


def image_sizes():
    """Growth of the resident set while `conv` meets new image sizes, with the default settings."""
    x = normal((1, 131, 131, 32)).transpose(0, 3, 1, 2)
    weight, grown = dnnact.pack(normal((32, 32, 3, 3))), {}
    dnnact.cache_clear()
    start = resident()
    for count, (height, width) in enumerate(itertools.product(range(32, 132), repeat=2), start=1):
        dnnact.conv(x[..., :height, :width], weight, None, "relu", padding=1)
        if count in (100, 1000, 2500, 5000, 10_000):
            grown[count] = resident() - start, dnnact.cache_info().pool_bytes
    rows = [[f"{n:,}", *(f"{size / 2**20:.0f}" for size in sizes)] for n, sizes in grown.items()]
    return table(["Sizes", "Growth, MiB", "Idle in the pool, resident or not"], rows)


def diagnostics():
    """What reading the figures costs. Publishing is timed with every entry in use."""
    from dnnact.asgi._page import render
    from dnnact.asgi._publisher import Publisher

    x = normal(100_000)

    def fill(count):
        for length in range(1, count + 1):
            dnnact.relu(x[:length])

    with dnnact.Cache(1024) as cache, tempfile.TemporaryDirectory() as folder:
        publisher, turns = Publisher({"cache": cache}, Path(folder)), []
        for _ in range(9):
            fill(1024)
            time.sleep(0.2)
            start = time.thread_time()
            publisher.publish()
            turns.append(time.thread_time() - start)
        del publisher
    with dnnact.Cache(100_000) as cache:
        fill(100_000)
    publisher = Publisher({"cache": cache}, None)
    page = seconds_per_call(lambda: render(publisher.records(), {}))
    rows = [
        ["Publishing 1,024 entries, once a second", f"{sorted(turns)[4] * 1e3:.1f}"],
        ["A report on 100,000 entries", f"{seconds_per_call(cache.report) * 1e3:.0f}"],
        ["The page on 100,000 entries", f"{page * 1e3:.0f}"],
    ]
    return table(["", "ms"], rows)


_CHECKS = (
    small_calls,
    saved_inputs,
    diagnostics,
    new_length,
    first_request,
    image_sizes,
    onednn,
    routing,
    values,
    layouts,
    scaling,
    callers,
)


def main() -> None:
    known = {check.__name__: check for check in _CHECKS}
    if unknown := set(sys.argv[1:]) - set(known):
        raise SystemExit(f"unknown check {unknown.pop()}; there are {', '.join(known)}")
    print(f"# Other checks\n\n`python -m bench.checks` on {machine()}.\n")
    for name in sys.argv[1:] or known:
        try:
            body = known[name]()
        except (ImportError, OSError, dnnact.UnsupportedError) as error:
            body = f"Skipped: {error}"
        print(f"## {name}\n\n{inspect.getdoc(known[name])}\n\n{body}\n", flush=True)


if __name__ == "__main__":
    main()
