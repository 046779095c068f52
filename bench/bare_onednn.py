"""One whole-array oneDNN eltwise call, unchecked, through its C API."""

import ctypes
import functools
from pathlib import Path

import numpy as np

from dnnact import _core

# From dnnl_types.h: the algorithm and its alpha.
ALGORITHMS = {
    "relu": (0x20, 0),
    "tanh": (0x21, 0),
    "elu": (0x22, 1),
    "sigmoid": (0x29, 0),
    "silu": (0x2C, 1),
    "gelu": (0x31, 0),
    "mish": (0x33, 0),
}
_SRC, _DST, _DIFF_SRC, _DIFF_DST = 1, 17, 129, 145
_CPU, _IN_ORDER, _FLOAT32, _PLAIN_VECTOR, _TRAINING = 1, 1, 3, 2, 64


class _Argument(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("memory", ctypes.c_void_p))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(_core.__file__).with_name("libdnnact_onednn.so")))


def _create(kind: str, *arguments) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    if status := getattr(_library(), f"dnnl_{kind}")(ctypes.byref(handle), *arguments):
        raise RuntimeError(f"dnnl_{kind} returned {status}")
    return handle


def prepare(op: str, x: np.ndarray, out: np.ndarray, incoming: np.ndarray | None = None):
    """The call; backward if `incoming` is given. The caller keeps the arrays alive."""
    engine = _create("engine_create", _CPU, ctypes.c_size_t(0))
    stream = _create("stream_create", engine, _IN_ORDER)
    data = _create(
        "memory_desc_create_with_tag", 1, (ctypes.c_int64 * 12)(x.size), _FLOAT32, _PLAIN_VECTOR
    )
    algorithm, alpha = ALGORITHMS[op]
    constants = ctypes.c_float(alpha), ctypes.c_float(0)
    descriptor = _create(
        "eltwise_forward_primitive_desc_create",
        engine,
        _TRAINING,
        algorithm,
        data,
        data,
        *constants,
        None,
    )
    arrays = {_SRC: x, _DST: out}
    if incoming is not None:
        descriptor = _create(
            "eltwise_backward_primitive_desc_create",
            engine,
            algorithm,
            data,
            data,
            data,
            *constants,
            descriptor,
            None,
        )
        arrays = {_SRC: x, _DIFF_DST: incoming, _DIFF_SRC: out}
    arguments = (_Argument * len(arrays))(
        *[
            (key, _create("memory_create", data, engine, ctypes.c_void_p(a.ctypes.data)))
            for key, a in arrays.items()
        ]
    )
    primitive = _create("primitive_create", descriptor)
    return functools.partial(
        _library().dnnl_primitive_execute, primitive, stream, len(arrays), arguments
    )
