"""Rewrites that make a graph of values faster. Each runs once, whatever the sizes."""

from collections import Counter
from collections.abc import Callable, Sequence

from dnnact.torch._lowering.builder import Builder
from dnnact.torch._lowering.passes import attention, formulas, products
from dnnact.torch._lowering.values import Value, count_readers, in_order

# It gets a value and how many readers each has, and gives a better way to compute it, or None.
Rewrite = Callable[[Builder, Value, Counter[Value]], Value | None]


def _rewrite(results: Sequence[Value], *rewrites: Rewrite) -> None:
    values, program = in_order(results), Builder()
    readers = count_readers(values, results)
    for value in values:
        program.position = value.position
        for rewrite in rewrites:
            if better := rewrite(program, value, readers):
                value.become(better)


def fuse(results: Sequence[Value]) -> None:
    """In place."""
    _rewrite(results, formulas.find_formula)
    _rewrite(results, formulas.absorb_into_norm, attention.find_written_attention)
    _rewrite(results, attention.share_heads, products.fold_into_convolution)
    _rewrite(results, attention.drop_open_mask, products.spell_out_scaling, products.move_reshape)
    _rewrite(results, products.find_gate)
    _rewrite(results, products.absorb_addend, products.absorb_activation, products.absorb_padding)
