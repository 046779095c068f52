"""The CPU loop's decisions, read without running them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnnact import _core
from tests.support.layouts import operand_shape, relaid, shapes
from tests.support.rules import DTYPES

SLOTS = ("dz", "x", "y", "out_x", "out_y")


def schedule(op, domain, threads=2, compute="float32", **arrays):
    """An array may be given as its shape, or as True for the whole domain."""

    def made(array):
        shape = domain if array is True else array
        return np.empty(shape, np.float32) if isinstance(shape, tuple) else array

    slots = tuple(made(arrays.get(slot)) for slot in SLOTS)
    found = _core.schedule(op, compute, domain, slots, threads)
    return found | {"access": dict(zip(SLOTS, found["access"], strict=True))}


def buffered(found):
    return [slot for slot, access in found["access"].items() if access == "buffered"]


def test_dense_and_row_sliced_arrays_need_no_buffer():
    dense = schedule("gelu", (128, 3072), x=True, out_x=True)
    assert (dense["kind"], buffered(dense), dense["tiles"] % 2) == ("direct", [], 0)
    sliced = schedule("gelu", (128, 3072), x=np.empty((128, 4000), "f4")[:, :3072], out_x=True)
    rows, length = sliced["tile"]
    assert (sliced["kind"], buffered(sliced), length) == ("direct", [], 3072) and rows > 1


def test_short_sliced_rows_are_gathered_into_long_runs():
    found = schedule("gelu", (9000, 3), x=np.empty((9000, 4), "f4")[:, :3], out_x=True)
    assert (found["kind"], buffered(found)) == ("buffered", ["x"]) and found["tile"][0] > 1000


@pytest.mark.parametrize(("op", "by_rows"), [("div", True), ("gated_activation:silu", False)])
def test_only_cheap_operations_take_the_row_kernel(op, by_rows):
    found = schedule(op, (500, 100), x=True, y=(500, 1), out_x=True)
    assert (found["row_kernel"], buffered(found)) == (by_rows, [] if by_rows else ["y"])


@pytest.mark.parametrize(
    ("op", "domain", "summed", "terms"),
    [
        ("mul", (500, 100), (500, 1), "row sums"),
        ("mul", (500, 100), (100,), "kernel"),
        ("add", (500, 100), (100,), "folded"),
        ("add", (50, 100_000), (100_000,), "stacked"),
    ],
)
def test_where_a_sums_terms_come_from(op, domain, summed, terms):
    found = schedule(op, domain, dz=True, x=True if op == "mul" else None, out_y=summed)
    assert (found["kind"], found["terms"]) == ("reduction", ("none", terms))


def test_a_sum_with_few_totals_is_split_and_one_with_many_is_not():
    assert schedule("add", (10**6, 4), dz=True, out_y=(4,))["splits"] > 8
    assert schedule("add", (4, 10**7), dz=True, out_y=(10**7,))["splits"] == 1


def test_only_results_that_outgrow_the_cache_are_streamed(set_cache_sizes):
    set_cache_sizes(0, 8 << 20)
    assert any(schedule("relu", (3 * 10**6,), x=True, out_x=True)["streamed"])
    set_cache_sizes(0, 32 << 20)
    assert not any(schedule("relu", (3 * 10**6,), x=True, out_x=True)["streamed"])
    small, large = (schedule("relu", (n,), x=True, out_x=True) for n in (10**6, 10**7))
    assert not any(small["streamed"]) and large["streamed"] == [False] * 3 + [True, False]
    x = np.empty(10**7, np.float32)
    assert not any(schedule("relu", x.shape, x=x, out_x=x)["streamed"])


@given(data=st.data())
def test_any_reduction(data):
    full = data.draw(shapes(least=2, most=200_000))
    own = [data.draw(operand_shape(full)) for _ in "xy"]
    domain = np.broadcast_shapes(*own)
    arrays = {
        slot: data.draw(relaid(np.zeros(shape, data.draw(st.sampled_from(DTYPES)))))
        for slot, shape in zip(SLOTS, (domain, *own, *own), strict=True)
    }
    found = schedule("mul", domain, 1, **arrays)
    tile = np.prod(found["tile"])
    assert tile * found["tiles"] >= np.prod(domain) and found["totals_bytes"] < 2**20
    if found["kind"] != "reduction":
        return
    assert np.prod(found["walk"]) == found["tiles"] and found["splits"] <= found["walk"][1]
    assert schedule("mul", domain, 7, **arrays) == found
    if not found["row_kernel"]:
        assert found["buffer_bytes"] >= tile * max(array.itemsize for array in arrays.values())
