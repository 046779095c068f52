"""The same values in awkward memory, for property-based tests."""

import ctypes
import mmap

import numpy as np
from hypothesis import strategies as st


@st.composite
def relaid(draw, values):
    """A writable copy of `values` that may be permuted, sliced, reversed, unaligned or swapped."""
    rank = values.ndim
    order = draw(st.just(range(rank)) | st.permutations(range(rank)))
    dense = draw(st.booleans())
    steps = [1 if dense else draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in order]
    padded = [
        values.shape[axis] * abs(step) + (0 if dense else draw(st.sampled_from([0, 0, 3])))
        for axis, step in zip(order, steps, strict=True)
    ]
    swapped = values.dtype.kind == "f" and draw(st.sampled_from([False] * 5 + [True]))
    dtype = values.dtype.newbyteorder() if swapped else values.dtype
    offset = draw(st.sampled_from([0, 0, 0, 1, dtype.itemsize]))
    memory = np.full(int(np.prod(padded)) * dtype.itemsize + offset, 0xFF, np.uint8)
    array = np.ndarray(padded, dtype, memory, offset)
    array = array[(*(slice(None, None, step) for step in steps), ...)]
    array = array[(*(slice(values.shape[axis]) for axis in order), ...)].transpose(
        np.argsort(order)
    )
    array[...] = values
    return array


def gaps_are_untouched(array):
    """Whether the bytes around and between the elements of a relaid array are as they were."""
    kept = array.copy()
    array.view(f"u{array.itemsize}")[...] = 256**array.itemsize - 1
    untouched = (array.base == 0xFF).all()
    array[...] = kept
    return untouched


@st.composite
def shapes(draw, most=60_000, least=0):
    """Short, odd and tile-sized axes, in any order."""
    sizes = st.sampled_from([1, 2, 3, 5, 7, 8, 12, 17, 33, 64, 100, 257, 1025, 4099])
    shape = []
    for size in draw(st.lists(sizes, max_size=7)):
        if np.prod(shape) * size <= most:
            shape.append(size)
    if np.prod(shape) < least:
        missing = -(-draw(st.integers(least, most)) // int(np.prod(shape)))
        shape.insert(draw(st.integers(0, len(shape))), missing)
    return tuple(shape)


@st.composite
def operand_shape(draw, shape):
    """A shape that broadcasts to `shape`."""
    if draw(st.sampled_from([False, False, True])):
        return shape
    kept = tuple(size if draw(st.booleans()) else 1 for size in shape)
    return kept[draw(st.sampled_from([0, 0, 1, 2, 7])) :]


def fenced(values):
    """A copy that ends where readable memory does, so that reading on is a crash."""
    pages = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + pages)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = memory[pages - values.nbytes : pages].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array
