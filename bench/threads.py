"""dnnact's threads beside other users of the cores: `python -m bench.threads`.

Each figure is the mean time with the default threads over that with one, in a fresh process.
"""

import argparse
import contextlib
import functools
import subprocess
import sys
import time

import numpy as np

import dnnact

_ROUNDS = 8
_SECONDS_PER_ROUND = 0.2
_ARRAYS = ("NumPy", "NumPy, torch imported", "torch")
CASES = (
    "Alone",
    "Between PyTorch operations",
    "The PyTorch operations between",
    "After each NumPy product, the whole turn",
    "Beside a busy process",
    "Beside a busy process, with 30 ms pauses",
)


def _turn(case: str, arrays: str, op: str):
    """A function that takes one turn, and returns the seconds that count."""
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(s, np.float32) for s in ((128, 768), (768, 3072)))
    hidden = random.standard_normal((128, 3072), np.float32)
    if "torch" in arrays:
        import torch

        tensor = torch.from_numpy(hidden.copy())
    convert = torch.from_numpy if arrays == "torch" else np.asarray
    operands = {"gelu": [hidden], "linear": [x[:16], weight.T.copy()]}[op.removeprefix("packed ")]
    operands = [*map(convert, operands)]
    if op.startswith("packed"):
        operands[1] = dnnact.pack(operands[1])
    call = functools.partial(getattr(dnnact, op.removeprefix("packed ")), *operands)

    def timed(work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    if "NumPy product" in case:
        return lambda: timed(lambda: (x @ weight, call()))
    if "PyTorch" in case:
        ours = case.startswith("Between")
        return lambda: (timed(lambda: tensor.sin().cos_()), timed(call))[ours]
    if "pauses" in case:
        return lambda: time.sleep(0.03) or timed(call)
    return lambda: timed(call)


@contextlib.contextmanager
def _busy_process():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def measure(case: str, arrays: str, op: str) -> float:
    turn, default = _turn(case, arrays, op), dnnact.configure()["num_threads"]
    times = {default: [], 1: []}
    with _busy_process() if "busy" in case else contextlib.nullcontext():
        turn()
        for threads in [default, 1] * _ROUNDS:
            dnnact.configure(num_threads=threads)
            end = time.perf_counter() + _SECONDS_PER_ROUND * (4 if "pauses" in case else 1)
            while time.perf_counter() < end:
                times[threads].append(turn())
    return np.mean(times[default]) / np.mean(times[1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.threads", description=__doc__)
    parser.add_argument("--op", default="gelu", choices=["gelu", "linear", "packed linear"])
    parser.add_argument("--only", nargs=2, metavar=("CASE", "ARRAYS"), help="one figure")
    options = parser.parse_args()
    if options.only:
        print(f"{measure(*options.only, options.op):.2f}")
        return
    print(f"| Case | {' | '.join(_ARRAYS)} |\n| --- |{' --: |' * len(_ARRAYS)}")
    command = [sys.executable, "-m", "bench.threads", "--op", options.op, "--only"]
    for case in CASES:
        cells = [
            "-"
            if "PyTorch" in case and "torch" not in arrays
            else subprocess.check_output([*command, case, arrays], text=True).strip()
            for arrays in _ARRAYS
        ]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
