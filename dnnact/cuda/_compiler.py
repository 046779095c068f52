"""NVRTC, behind a per-user disk cache."""

import hashlib
import locale
import logging
import os
from functools import cache
from pathlib import Path

from dnnact import _core
from dnnact._environment import variable
from dnnact._errors import UnsupportedError
from dnnact._files import write_atomically
from dnnact.cuda._bindings import call, nvrtc

HEADERS = Path(_core.__file__).parent / "_kernels"
# Without contraction an element's value does not depend on which kernel computes it.
_OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")
_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def _headers() -> dict[bytes, bytes]:
    files = sorted(path for path in HEADERS.rglob("*") if path.is_file())
    return {path.relative_to(HEADERS).as_posix().encode(): path.read_bytes() for path in files}


def version() -> tuple[int, ...]:
    library = nvrtc()
    try:
        return tuple(call(library, "nvrtcVersion"))
    except (RuntimeError, OSError) as error:
        raise UnsupportedError(
            "the NVRTC library is missing: install dnnact's 'cuda' extra"
        ) from error


def compile_source(source: str, arch: str, *extra_options: str) -> tuple[bytes, str]:
    """The cubin and the compiler's log."""
    library, headers = nvrtc(), _headers()
    if int(arch.removeprefix("sm_")) not in call(library, "nvrtcGetSupportedArchs"):
        raise UnsupportedError(f"NVRTC {'.'.join(map(str, version()))} cannot compile for {arch}")
    options = [o.encode() for o in (*_OPTIONS, f"--gpu-architecture={arch}", *extra_options)]
    program = call(
        library,
        "nvrtcCreateProgram",
        source.encode(),
        b"dnnact.cu",
        len(headers),
        list(headers.values()),
        list(headers),
    )
    callers_locale = locale.setlocale(locale.LC_ALL)
    try:
        (status,) = library.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(call(library, "nvrtcGetProgramLogSize", program))
        call(library, "nvrtcGetProgramLog", program, log)
        text = log.rstrip(b"\0").decode(errors="replace")
        if int(status) != 0:
            raise UnsupportedError(f"NVRTC failed with {status.name}:\n{text}")
        image = bytearray(call(library, "nvrtcGetCUBINSize", program))
        call(library, "nvrtcGetCUBIN", program, image)
        return bytes(image), text
    finally:
        locale.setlocale(locale.LC_ALL, callers_locale)  # NVRTC 12 leaves it set to "C"
        call(library, "nvrtcDestroyProgram", program)


def _folder() -> Path:
    chosen = variable("DNNACT_CUDA_CACHE_DIR")
    base = variable("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(chosen or f"{base}/dnnact/cuda"))


def cubin(source: str, arch: str) -> bytes:
    """From the disk cache if its file is whole, otherwise compiled and stored."""
    key = hashlib.sha256(repr((source, _headers(), _OPTIONS, version(), arch)).encode())
    path = _folder() / f"{key.hexdigest()}.cubin"
    # A file is the image, then a digest of the key and the image.
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    image = stored[:-_DIGEST_BYTES]
    if stored[-_DIGEST_BYTES:] == hashlib.sha256(key.digest() + image).digest():
        return image
    image, _ = compile_source(source, arch)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, [image, hashlib.sha256(key.digest() + image).digest()])
    except (OSError, ValueError) as error:
        logging.getLogger("dnnact").warning("a CUDA kernel could not be cached on disk: %s", error)
    return image
