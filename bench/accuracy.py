"""Each operation's worst float32 error beside PyTorch's: `python -m bench.accuracy`."""

import argparse
import itertools
import re

import numpy as np
import torch
from tqdm import tqdm

import dnnact
from bench import torch_ops
from bench.report import table
from bench.rows import PARAMS, Row
from tests.support import reference
from tests.support import rows as row_reference
from tests.support.rules import normal

_CHUNK = 2**20


def _worst(got, exact, relative: bool) -> float:
    """Over results that float32 can hold. A NaN or an infinity in place of one counts as inf."""
    size = np.abs(exact)
    counted = (size < 3.4e38) & (size >= (1e-30 if relative else 0))
    errors = np.abs(np.asarray(got)[counted] - exact[counted]) / (size[counted] + (not relative))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


def _errors(name: str, params: dict, x: np.ndarray, backend: str) -> list[float]:
    value, slope = reference.activation(name, x, **params)
    ones, leaf = np.ones_like(x), torch.from_numpy(x).requires_grad_()
    ours = getattr(dnnact, name)(x, backend=backend, **params)
    our_slope = getattr(dnnact, name + "_backward")(ones, x, backend=backend, **params)
    theirs = torch_ops.function_for(Row("", name, (x.shape,), params=params))(leaf)
    (their_slope,) = torch.autograd.grad(theirs, leaf, torch.from_numpy(ones))
    results = (ours, theirs.detach())
    return [
        *(_worst(y, value, False) for y in results),
        *(_worst(dx, slope, False) for dx in (our_slope, their_slope)),
        *(_worst(y, value, True) for y in results if reference.ACTIVATIONS[name].keeps_tail),
    ]


def _row_errors(name: str, x: np.ndarray, backend: str) -> list[float]:
    is_norm = row_reference.PARAMETERS[name] > 0
    params, dy = {"eps": 1e-5} if is_norm else {}, normal(x.shape, seed=1)
    value = row_reference.forward(name, x, **params)
    gradient = row_reference.backward(name, dy, x, **params)[0][0]
    leaf = torch.from_numpy(x).requires_grad_()
    theirs = getattr(torch.nn.functional, name)(leaf, x.shape[-1:] if is_norm else -1, **params)
    results = getattr(dnnact, name)(x, backend=backend, **params), theirs.detach()
    own = getattr(dnnact, name + "_backward")(dy, x, **params)
    gradients = own[0] if is_norm else own, *torch.autograd.grad(theirs, leaf, torch.from_numpy(dy))
    return [
        *(_worst(y, value, False) for y in results),
        *(_worst(dx, gradient, False) for dx in gradients),
        *(_worst(y, value, True) for y in results if name == "softmax"),
    ]


def _line(label: str, worst) -> list[str]:
    return [label, *[f"{error:.1e}" if error else "0" for error in worst], "", ""][:7]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--step", type=int, default=509, help="between bit patterns; 1 takes all 2^32"
    )
    parser.add_argument("--filter", default="", help="a regular expression for the operations")
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    cases = [(name, PARAMS.get(name, {})) for name in reference.ACTIVATIONS]
    cases.append(("gelu", {"approximate": "tanh"}))
    rows, span = [], _CHUNK * options.step
    for name, params in tqdm(
        [case for case in cases if re.search(options.filter, case[0])], disable=None
    ):
        worst = 0
        for start in range(0, 2**32, span):
            x = (
                np.arange(start, min(start + span, 2**32), options.step)
                .astype(np.uint32)
                .view(np.float32)
            )
            worst = np.maximum(worst, _errors(name, params, x[np.isfinite(x)], options.backend))
        rows.append(_line(" ".join([name, *map(str, params.values())]), worst))
    for name in filter(re.compile(options.filter).search, row_reference.PARAMETERS):
        kinds = itertools.product((8, 768, 50257), ((0, 1), (0, 20), (1e6, 1), (0, 1e30)))
        samples = (mean + spread * normal((_CHUNK // n, n)) for n, (mean, spread) in kinds)
        rows.append(
            _line(name, np.max([_row_errors(name, x, options.backend) for x in samples], 0))
        )
    print(table(["Operation", "Value", "PyTorch", "Gradient", "PyTorch", "Tail", "PyTorch"], rows))


if __name__ == "__main__":
    main()
