"""A model's file, which docs/model-files.md describes. It is safetensors.

That library maps a file into memory, so a file that shrinks meanwhile would crash the process, and
it cannot add up a checksum as it reads. The format takes only a few lines.
"""

import json
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from dnnact._dtypes import numpy_dtype
from dnnact._interop.packed import EXACT, PackedWeight

FORMAT, VERSION = "dnnact-model", 1
LARGEST_HEADER = 16 << 20
_LENGTH_BYTES = 8
_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "BOOL": "bool",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
}
_CODES = {name: code for code, name in _DTYPES.items()}
DTYPE_NAMES = tuple(_CODES)

Constant: TypeAlias = np.ndarray[Any, Any] | PackedWeight


class Contents(NamedTuple):
    description: str  # JSON
    constants: Sequence[Constant]
    # Known if it has been read from a file.
    checksum: str | None = None


class _Tensor(NamedTuple):
    code: str
    shape: list[int]

    @property
    def itemsize(self) -> int:
        return 2 if self.code == "BF16" else np.dtype(_DTYPES[self.code]).itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


def _as_tensor(constant: Constant) -> _Tensor:
    if isinstance(constant, PackedWeight) and constant.precision == "int8":
        return _Tensor("U8", [constant.nbytes])
    is_rounded = isinstance(constant, PackedWeight) and constant.precision
    return _Tensor("BF16" if is_rounded else _CODES[constant.dtype.name], list(constant.shape))


def _bytes_of(constant: Constant) -> bytes:
    return constant._store() if isinstance(constant, PackedWeight) else constant.tobytes()


def _checksum_of_header(metadata: dict[str, str], tensors: Sequence[_Tensor]) -> int:
    others = {key: text for key, text in metadata.items() if key != "checksum"}
    return zlib.crc32(json.dumps([others, tensors], sort_keys=True).encode())


def _metadata_of(contents: Contents) -> dict[str, str]:
    packed = {
        str(i): {"packing": own.precision or EXACT, "dtype": own.dtype.name, "shape": own.shape}
        for i, own in enumerate(contents.constants)
        if isinstance(own, PackedWeight)
    }
    metadata = {"format": FORMAT, "version": str(VERSION), "model": contents.description}
    metadata["packed"] = json.dumps(packed)
    checksum = _checksum_of_header(metadata, list(map(_as_tensor, contents.constants)))
    for constant in contents.constants:
        checksum = zlib.crc32(_bytes_of(constant), checksum)
    return metadata | {"checksum": f"{checksum:08x}"}


def checksum_of(contents: Contents) -> str:
    """Of the file that `pieces_of` gives."""
    return _metadata_of(contents)["checksum"]


def pieces_of(contents: Contents) -> Iterator[bytes]:
    """The file's bytes. Only one constant is copied at a time."""
    tensors = list(map(_as_tensor, contents.constants))
    header: dict[str, Any] = {"__metadata__": _metadata_of(contents)}
    # The widest items come first, so that other readers find each tensor aligned.
    order = sorted(range(len(tensors)), key=lambda i: -tensors[i].itemsize)
    start = 0
    for i in order:
        offsets = [start, start + tensors[i].nbytes]
        header[str(i)] = {
            "dtype": tensors[i].code,
            "shape": tensors[i].shape,
            "data_offsets": offsets,
        }
        start = offsets[1]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > LARGEST_HEADER:
        raise ValueError(f"the model's description is past the limit of {LARGEST_HEADER} bytes")
    yield len(text).to_bytes(_LENGTH_BYTES, "little") + text
    for i in order:
        yield _bytes_of(contents.constants[i])


class Refused(ValueError):
    """The message says what the file is, if it is not merely damaged."""


def _read_header(file: BinaryIO) -> dict[str, Any]:
    start = file.read(_LENGTH_BYTES + 1)
    if start[_LENGTH_BYTES:] != b"{":
        raise Refused("it is not a dnnact model, nor any safetensors file")
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if not 0 < length <= LARGEST_HEADER:
        raise Refused(f"it is foreign, or its header is past the limit of {LARGEST_HEADER} bytes")
    header: dict[str, Any] = json.loads(b"{" + file.read(length - 1))
    metadata = header.get("__metadata__")
    if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
        raise Refused("it is a safetensors file, but not a dnnact model; export the model first")
    if (version := int(metadata["version"])) > VERSION:
        raise Refused(f"it has format version {version}, which needs a newer release of dnnact")
    return header


def _checked_tensors(header: dict[str, Any], size: int) -> list[tuple[_Tensor, int]]:
    """Each with its offset. They must fill the `size` bytes behind the header, and not overlap."""
    found = []
    for i in range(len(header)):
        entry = header[str(i)]
        tensor, (start, stop) = _Tensor(entry["dtype"], entry["shape"]), entry["data_offsets"]
        numbers = [*tensor.shape, start, stop]
        if len(numbers) > 66 or not all(type(n) is int and 0 <= n < 2**63 for n in numbers):
            raise ValueError(f"tensor {i} has a size that is out of range")
        if stop - start != tensor.nbytes:
            raise ValueError(f"tensor {i} does not fit its shape")
        found.append((tensor, start))
    end = 0
    for start, nbytes in sorted((start, tensor.nbytes) for tensor, start in found):
        if start != end:
            raise ValueError("its tensors overlap, or leave a gap")
        end += nbytes
    if end != size:
        raise ValueError(f"it has {size} bytes of tensors, and should have {end}")
    return found


def read(file: BinaryIO) -> Contents:
    """Raises Refused, or for a damaged file whatever its plain data leads to."""
    header = _read_header(file)
    metadata, first = header.pop("__metadata__"), file.tell()
    tensors = _checked_tensors(header, file.seek(0, os.SEEK_END) - first)
    packed = json.loads(metadata["packed"])
    checksum = _checksum_of_header(metadata, [tensor for tensor, _ in tensors])
    constants: list[Constant] = []
    for i, (tensor, start) in enumerate(tensors):
        file.seek(first + start)
        stored = file.read(tensor.nbytes)
        checksum = zlib.crc32(stored, checksum)
        if own := packed.get(str(i)):
            constants.append(
                PackedWeight._restore(own["dtype"], own["shape"], own["packing"], stored)
            )
        else:
            values = np.frombuffer(stored, numpy_dtype(_DTYPES[tensor.code]))
            constants.append(values.reshape(tensor.shape))
    if metadata["checksum"] != f"{checksum:08x}":
        raise ValueError("its checksum is wrong")
    return Contents(metadata["model"], constants, metadata["checksum"])
