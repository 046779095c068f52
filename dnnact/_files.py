"""Files that are never seen half written."""

import os
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dnnact import _core


def _copy_access(original: Path, descriptor: int) -> None:
    """Only root may give a file away, and others only to their own groups."""
    status = original.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    _core.copy_access_list(os.fsencode(original), descriptor)
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def write_atomically(path: Path, pieces: Iterable[bytes]) -> None:
    """Readers see the old file or the new one, whole, even after a crash."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
    draft = target.with_name(f".dnnact-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                _copy_access(target, file.fileno())
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) if error.errno else error from None
    finally:
        draft.unlink(missing_ok=True)
