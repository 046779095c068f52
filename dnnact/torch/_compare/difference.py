"""How far one run's results are from another's, whatever a library has wrapped them in."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_ROWS_AT_ONCE = 256


class Difference(NamedTuple):
    error: float | None
    agreement: float | None = None
    worst_cosine: float | None = None
    divergence: float | None = None

    @property
    def figure(self) -> float:
        """The one that matters most. A relative error says little of a language model."""
        figure = (self.error or 0) if self.divergence is None else self.divergence
        return math.inf if math.isnan(figure) else figure

    @property
    def harm(self) -> float:
        """That of independent errors adds up."""
        return self.figure if self.divergence is not None else self.figure * self.figure


def leaves_of(result: Any) -> Iterator[Any]:
    """Texts, and copies of the numbers as tensors. Other objects, such as caches, are left out."""
    if isinstance(result, np.ndarray | np.generic):
        is_numeric = result.dtype.kind not in "OSUMm"
        kind = np.int64 if result.dtype.kind in "biu" else np.float64
        result = torch.from_numpy(np.array(result, kind)) if is_numeric else result.tolist()
    if isinstance(result, Tensor):
        yield result.detach().cpu().clone()
    elif isinstance(result, str | bytes):
        yield result
    elif isinstance(result, numbers.Real):
        yield torch.tensor(result, dtype=torch.int64 if isinstance(result, int) else torch.float64)
    elif isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from leaves_of(item)
    elif dataclasses.is_dataclass(result):
        for field in dataclasses.fields(result):
            yield from leaves_of(getattr(result, field.name))


def _floats(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.is_floating_point()]


def _relative_error(got: list[Tensor], exact: list[Tensor]) -> float:
    errors, sizes = [], []
    for own, true in zip(got, exact, strict=True):
        # Equal infinities, as in masked logits, are no error.
        is_same = (own == true) | (own.isnan() & true.isnan())
        errors.append((own.double() - true).masked_fill(is_same, 0).norm())
        sizes.append(true.double().nan_to_num(0, 0, 0).norm())
    error, size = torch.stack(errors).norm(), torch.stack(sizes).norm()
    return float(error / size) if error else 0.0


def _count_differences(got: Any, exact: Any) -> tuple[int, int]:
    """And the number of values. Where one has more, such as tokens, those differ."""
    sizes = [leaf.numel() if isinstance(leaf, Tensor) else 1 for leaf in (got, exact)]
    if not (isinstance(got, Tensor) and isinstance(exact, Tensor) and got.dim() == exact.dim()):
        is_same = type(got) is type(exact) and not isinstance(got, Tensor) and got == exact
        return 0 if is_same else max(sizes), max(sizes)
    common = tuple(slice(min(a, b)) for a, b in zip(got.shape, exact.shape, strict=True))
    return max(sizes) - int((got[common] == exact[common]).sum()), max(sizes)


def error_of(got: list[Any], exact: list[Any]) -> float | None:
    """The relative L2 error of the floats, or else the share of values that differ."""
    own, true = _floats(got), _floats(exact)
    if true and [x.shape for x in own] == [x.shape for x in true]:
        return _relative_error(own, true)
    counts = [_count_differences(*pair) for pair in zip_longest(got, exact)]
    total = sum(count for _, count in counts)
    return sum(count for count, _ in counts) / total if total else None


def _row_pairs(got: list[Tensor], exact: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Matrices of a few rows at a time, since a language model's are long."""
    for own, true in zip(got, exact, strict=True):
        if true.dim() > 0 and true.shape[-1] > 1 and true.numel():
            parts = (x.reshape(-1, x.shape[-1]).split(_ROWS_AT_ONCE) for x in (own, true))
            yield from ((a.double(), b.double()) for a, b in zip(*parts, strict=True))


def _cosines(own: Tensor, true: Tensor) -> Tensor:
    is_same = (own == true) | (own.isnan() & true.isnan())
    # Masked logits are left out.
    own, true = (x.masked_fill(is_same & ~true.isfinite(), 0) for x in (own, true))
    cosines: Tensor = (own * true).sum(1) / (own.norm(dim=1) * true.norm(dim=1)).clamp(min=1e-300)
    return cosines.masked_fill(is_same.all(1), 1)


def _divergences(own: Tensor, true: Tensor) -> Tensor:
    own, true = own.log_softmax(1), true.log_softmax(1)
    return (true.exp() * (true - own)).masked_fill(true.isneginf(), 0).sum(1)


def difference(got: list[Any], exact: list[Any], vocabularies: Collection[int] = ()) -> Difference:
    """A row lies along a result's last axis. One as long as a vocabulary holds logits."""
    own, true = _floats(got), _floats(exact)
    if [x.shape for x in own] != [x.shape for x in true]:
        return Difference(error_of(got, exact))
    agrees, cosines, divergences = list[Tensor](), list[Tensor](), list[Tensor]()
    for rows, true_rows in _row_pairs(own, true):
        agrees.append(rows.argmax(1) == true_rows.argmax(1))
        cosines.append(_cosines(rows, true_rows))
        if rows.shape[1] in vocabularies:
            divergences.append(_divergences(rows, true_rows))
    return Difference(
        error_of(got, exact),
        float(torch.cat(agrees).double().mean()) if agrees else None,
        float(torch.cat(cosines).min()) if cosines else None,
        float(torch.cat(divergences).mean()) if divergences else None,
    )
