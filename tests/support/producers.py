"""A DLPack producer whose every field a test can set."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

_Deleter = ctypes.CFUNCTYPE(None, c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_NAMES = {True: b"dltensor_versioned", False: b"dltensor"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


class Producer:
    def __init__(self, array, versioned=True, flags=0, major=1, **overrides):
        self.array, self.exported, self.deleted, self.streams = array, 0, 0, []
        shape = overrides.get("shape") or array.shape
        fields = {
            "data": array.ctypes.data,
            "device_type": 1,
            "rank": len(shape),
            "code": 4 if array.dtype.name == "bfloat16" else 2,
            "bits": 8 * array.itemsize,
            "lanes": 1,
            "shape": shape,
            "strides": [stride // array.itemsize for stride in array.strides],
        } | overrides
        for name in ("shape", "strides"):
            fields[name] = None if fields[name] is None else (c_int64 * 64)(*fields[name])
        self._tensor, self._versioned = _Tensor(**fields), versioned
        deleter = _Deleter(self._delete)
        self._managed = (
            _Versioned(major, 0, None, deleter, flags, self._tensor)
            if versioned
            else _Legacy(self._tensor, None, deleter)
        )

    def _delete(self, _managed):
        self.deleted += 1

    def __dlpack_device__(self):
        return self._tensor.device_type, self._tensor.device_id

    def __dlpack__(self, *, stream=None, max_version=None):
        if max_version is not None and not self._versioned:
            raise TypeError("unexpected keyword argument 'max_version'")
        self.exported += 1
        self.streams.append(stream)
        return _new_capsule(ctypes.addressof(self._managed), _NAMES[self._versioned], None)
