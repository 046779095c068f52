"""Fit the polynomials of src_cpp/math/polynomials.h and print that header.

python -m bench.fit_polynomials | clang-format --assume-filename=x.h > src_cpp/math/polynomials.h
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 80
_NODES = 160
_ROUNDS = 25
_MILLS_SHIFT = 3  # Must equal kMillsShift in math.h.

Real = mp.mpf


@dataclass(frozen=True)
class Fit:
    """A target function on an interval. `slack` widens the allowed relative error by region."""

    target: Callable[[Real], Real]
    low: Real
    high: Real
    degree: int
    constant: Real | None = None
    slack: Callable[[Real], Real] = lambda _: mp.mpf(1)
    denominator_degree: int = 0


def solve(fit: Fit) -> tuple[list[Real], list[Real], Real]:
    """Numerator, denominator and worst relative error, by Lawson's reweighted least squares."""
    middle, radius = (fit.high + fit.low) / 2, (fit.high - fit.low) / 2
    nodes = [middle + radius * mp.cospi((i + mp.mpf(0.5)) / _NODES) for i in range(_NODES)]
    values = [fit.target(x) for x in nodes]
    points = list(zip(nodes, values, strict=True))
    fixed = [] if fit.constant is None else [fit.constant]
    # P - f (Q - 1) = f is linear in the coefficients of both P and Q.
    columns = [[x**k for x in nodes] for k in range(len(fixed), fit.degree + 1)]
    split = len(columns)
    columns += [[-f * x**k for x, f in points] for k in range(1, fit.denominator_degree + 1)]
    weights, below = [mp.mpf(1)] * _NODES, [mp.mpf(1)]
    for _ in range(_ROUNDS):
        scales = [1 / (f * fit.slack(x) * mp.polyval(below[::-1], x)) for x, f in points]
        weighted = [
            [w * s * s * v for w, s, v in zip(weights, scales, c, strict=True)] for c in columns
        ]
        free = list(
            mp.lu_solve(
                mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted]),
                mp.matrix([mp.fdot(a, [f - sum(fixed) for f in values]) for a in weighted]),
            )
        )
        above, below = [*fixed, *free[:split]], [mp.mpf(1), *free[split:]]
        errors = [
            abs(mp.polyval(above[::-1], x) / mp.polyval(below[::-1], x) / f - 1) / fit.slack(x)
            for x, f in points
        ]
        weights = [w * e / max(errors) for w, e in zip(weights, errors, strict=True)]
    return above, below, max(errors)


def _expm1(degree: int) -> Fit:
    edge = mp.log(2) / 2 * 1.001
    return Fit(lambda r: mp.expm1(r) / r, -edge, edge, degree, mp.mpf(1))


def _log1p(degree: int) -> Fit:
    return Fit(lambda e: mp.log1p(e) / e, mp.mpf(0), mp.mpf(1), degree, mp.mpf(1))


def _atanh(degree: int) -> Fit:
    edge = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001
    return Fit(lambda z: 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z), mp.mpf(0), edge, degree, mp.mpf(2))


def _mills(degree: int, largest: float) -> Fit:
    def distance(t: Real) -> Real:
        return 1 / t - _MILLS_SHIFT

    def target(t: Real) -> Real:
        a = distance(t)
        return mp.erfc(a / mp.sqrt(2)) * mp.exp(a * a / 2) / (2 * t)

    low, high = 1 / mp.mpf(_MILLS_SHIFT + largest), 1 / mp.mpf(_MILLS_SHIFT)
    # Rounding a*a already costs the tail about a*a ulps, so the fit may relax alike.
    return Fit(target, low, high, degree, slack=lambda t: 1 + distance(t) ** 2 / 4)


_POLYNOMIALS = {
    "expm1_ratio": ("expm1(r) / r for |r| <= ln(2) / 2", _expm1(4), _expm1(10)),
    "log1p_ratio": ("log1p(e) / e for e in [0, 1]", _log1p(7), _log1p(18)),
    "atanh_ratio": ("2 atanh(s) / s in z = s^2, for |s| <= 0.172", _atanh(3), _atanh(7)),
    "mills_ratio": (
        "Phi(-a) exp(a^2 / 2) / t in t = 1 / (a + 3); the error grows as 1 + a^2 / 4",
        _mills(6, 13.3),
        _mills(18, 37.7),
    ),
}


_TANH = Fit(
    lambda z: mp.tanh(mp.sqrt(z)) / mp.sqrt(z),
    mp.mpf(0),
    mp.mpf(62),
    3,
    mp.mpf(1),
    denominator_degree=4,
)


def _horner(coefficients: list[Real], digits: int) -> str:
    return f"return horner(x, {', '.join(f'{float(c):.{digits}e}' for c in coefficients)});"


def main() -> None:
    print("// Minimax polynomials, lowest order first. bench/fit_polynomials.py prints this file.")
    print('#pragma once\n\n#include "math/value.h"\n\nnamespace dnnact::math {\n')
    template = "template <class V> DNNACT_FN V"
    for name, (meaning, single, double) in _POLYNOMIALS.items():
        (short, _, short_error), (long, _, long_error) = solve(single), solve(double)
        print(f"// {meaning}.")
        print(f"// Relative error {float(short_error):.1e} (float32), {float(long_error):.1e}.")
        print(f"{template} {name}(V x) {{ if constexpr (kSingle<V>) {{ {_horner(short, 9)} }}")
        print(f"else {{ {_horner(long, 16)} }} }}\n")
    above, below, error = solve(_TANH)
    print(f"// Their ratio is tanh(a) / a in x = a^2 <= 62. Relative error {float(error):.1e}.")
    print(f"{template} tanh_numerator(V x) {{ {_horner(above, 9)} }}")
    print(f"{template} tanh_denominator(V x) {{ {_horner(below, 9)} }}\n")
    print("}  // namespace dnnact::math")


if __name__ == "__main__":
    main()
