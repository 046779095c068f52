"""Rows that int8 holds exactly, so that a product has one right answer: that of the integers."""

import numpy as np
from scipy.linalg import hadamard

# From docs/api.md. Pickles depend on them.
SIGNS = np.array([-1 if 0xAAF03C990069335A >> i & 1 else 1 for i in range(64)])


def rotating_to(values):
    """The float32 rows that become `values`. Each row's largest must be 127 in size."""
    assert (np.abs(values).max(-1) == 127).all()
    rows = np.einsum("...i,ij->...j", values.reshape(len(values), -1, 64), hadamard(64)) * SIGNS
    return rows.reshape(values.shape).astype(np.float32)


def hard_integers(rows, depth, seed):
    """Rows of only 127, of only -127, of both, of pairs near 128, and of anything."""
    random = np.random.default_rng(seed)
    kinds = [[127], [-127], [-127, 127], [-65, -64, -1, 0, 1, 2, 64, 65, 127], range(-127, 128)]
    values = np.array([random.choice(kinds[(i + seed) % 5], depth) for i in range(rows)])
    values[:, 0] = np.where(values[:, 0] < 0, -127, 127)
    return values


def exact_product(x, weight):
    """Rounded once."""
    return np.einsum("mk,nk->mn", x.astype(np.int64), weight.astype(np.int64)).astype(np.float32)


def relative_error(got, exact):
    got, exact = (np.asarray(array).astype(np.float64) for array in (got, exact))
    return np.sqrt(np.square(got - exact).sum() / np.square(exact).sum())
