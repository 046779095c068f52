"""Weights that take turns, so that they come from memory as in a model."""

import itertools
import math

_ROTATED_BYTES = 96 * 2**20


def copies_of(weight, order="C"):
    return [weight.copy(order) for _ in range(math.ceil(_ROTATED_BYTES / weight.nbytes))]


def in_turn(function, operands):
    for operand in operands:
        function(operand)
    turns = itertools.cycle(operands)
    return lambda: function(next(turns))
