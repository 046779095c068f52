"""`Model` and `load`."""

import io
import json
import os
import stat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

import numpy as np

from dnnact import _core
from dnnact._dtypes import numpy_dtype
from dnnact._errors import describe, suggestion
from dnnact._files import write_atomically
from dnnact._interop import as_numpy, library_of
from dnnact._interop.packed import check_precision
from dnnact._model import file, structure
from dnnact._types import Array, Precision

MOST_PROGRAMS = 8


class ArraySpec(NamedTuple):
    """One of a model's inputs or outputs. A free axis has the size None."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} {self.shape}"


def _specs(listed: list[dict[str, Any]]) -> tuple[ArraySpec, ...]:
    for own in listed:
        sizes = (size is None or type(size) is int for size in own["shape"])
        if type(own["name"]) is not str or own["dtype"] not in file.DTYPE_NAMES or not all(sizes):
            raise ValueError("an input or an output is malformed")
    return tuple(
        ArraySpec(own["name"], numpy_dtype(own["dtype"]), tuple(own["shape"])) for own in listed
    )


def _as_array(given: Any, spec: ArraySpec) -> Array:
    """Unlike an operation, a model keeps a list of integers as integers, where it takes those."""
    if type(given) is not np.ndarray:
        if library_of(given) is not None:
            return given
        keeps_dtype = spec.dtype.kind in "biu" and isinstance(given, list | tuple | int)
        try:
            given = np.asarray(given if keeps_dtype else as_numpy(given))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{spec.name}: {error}") from None
    return given if given.dtype.isnative else given.astype(given.dtype.newbyteorder("="))


class Model:
    """A program with weights of its own, from `dnnact.torch.export` or `dnnact.load`.

    Call it as the module was called. It never changes, so many threads may call it at once.
    """

    inputs: tuple[ArraySpec, ...]
    outputs: tuple[ArraySpec, ...]
    precision: Precision | None
    # What its weights take.
    nbytes: int
    _contents: file.Contents
    # The first takes the most sizes. The others are for some that it refuses, such as 1.
    _programs: tuple[_core.Program, ...]
    _parameters: dict[str, structure.Structure]
    _result: structure.Structure

    def __init__(self) -> None:
        raise TypeError("a Model comes from dnnact.torch.export or dnnact.load")

    @classmethod
    def _of(cls, contents: file.Contents) -> "Model":
        """Its description may be from a file."""
        described = json.loads(contents.description)
        inputs, outputs = _specs(described["inputs"]), _specs(described["outputs"])
        parameters, result, programs = (
            described[key] for key in ("parameters", "result", "programs")
        )
        check_precision("its description", described["precision"])
        if not 0 < len(programs) <= MOST_PROGRAMS:
            raise ValueError(f"it must have 1 to {MOST_PROGRAMS} programs")
        cores = tuple(_core.Program(program, contents.constants) for program in programs)
        counts = {sum(own[0] == "output" for own in program) for program in programs}
        taken = sorted(structure.positions_in({"dict": parameters}))
        given = set(structure.positions_in(result))
        if (
            counts != {len(outputs)}
            or taken != [*range(len(inputs))]
            or given - {*range(len(outputs))}
        ):
            raise ValueError("its programs do not fit its inputs and outputs")
        model = object.__new__(cls)
        vars(model).update(
            inputs=inputs,
            outputs=outputs,
            precision=described["precision"],
            nbytes=sum(constant.nbytes for constant in contents.constants),
            _contents=contents,
            _programs=cores,
            _parameters=parameters,
            _result=result,
        )
        return model

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = tuple(map(_as_array, self._bind(args, kwargs), self.inputs))
        refusal = None
        for program in self._programs:
            try:
                return structure.arrange(self._result, program.run(arrays)[0])
            except ValueError as error:
                refusal = refusal or str(error)
        shapes = (
            f"{own.name} {tuple(np.shape(x))}" for own, x in zip(self.inputs, arrays, strict=True)
        )
        raise ValueError(f"{refusal}; got the shapes {', '.join(shapes)}")

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The arrays, in the order of `inputs`."""
        names = self._parameters
        given = dict(zip(names, args, strict=False), **kwargs)
        if len(given) < len(args) + len(kwargs) or given.keys() != names.keys():
            self._refuse(args, kwargs)
        arrays: list[Any] = [None] * len(self.inputs)
        for name, own in names.items():
            structure.collect(own, given[name], name, arrays)
        return arrays

    def _refuse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        names = list(self._parameters)
        takes = f"the model takes {', '.join(names)}"
        if len(args) > len(names):
            raise TypeError(f"{takes}, but got {len(args)} arguments")
        for name in kwargs:
            if name not in names:
                raise TypeError(f"{describe(name)} is unknown: {takes}{suggestion(name, names)}")
            if name in names[: len(args)]:
                raise TypeError(f"{name} is given twice")
        missing = [name for name in names[len(args) :] if name not in kwargs]
        raise TypeError(f"{', '.join(missing)} is missing: {takes}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically. `dnnact.load` reads it on any machine."""
        write_atomically(Path(path), file.pieces_of(self._contents))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model._load, (b"".join(file.pieces_of(self._contents)),)

    @classmethod
    def _load(cls, stored: bytes) -> "Model":
        """Pickles name this method."""
        return _read(io.BytesIO(stored), "a pickled Model")

    def __copy__(self) -> "Model":
        return self

    def __deepcopy__(self, _memo: object) -> "Model":
        return self

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Model never changes; export the module again instead")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Model never changes; export the module again instead")

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        weights = f"precision={self.precision!r}, nbytes={self.nbytes}"
        return f"<dnnact.Model ({inputs}) -> ({outputs}), {weights}>"


def _read(opened: BinaryIO, name: str) -> Model:
    try:
        return Model._of(file.read(opened))
    except file.Refused as refusal:
        raise ValueError(f"{name}: {refusal}") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        MemoryError,
    ) as error:
        # The core refuses a shape that no memory could hold, before it takes any.
        if isinstance(error, MemoryError) and "too large for any memory" not in str(error):
            raise
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ValueError(f"{name}: it is damaged: {cause:.200}") from None


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. It needs no PyTorch, and runs no code from the file.

    Example:
        >>> y = dnnact.load("model.safetensors")(x)  # doctest: +SKIP
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load: path must be a path, got {describe(path)}")
    # Opening a pipe would wait for a writer.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"load: {path}: it is not a dnnact model, nor any regular file")
    with open(path, "rb") as opened:
        return _read(opened, f"load: {path}")
