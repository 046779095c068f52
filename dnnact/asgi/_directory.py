"""The folder through which processes tell each other their figures.

Each has a file that it replaces, and another that it holds a lock on for as long as it lives.
"""

import fcntl
import json
import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dnnact._cache.snapshots import Figures, add_counts
from dnnact.asgi._records import parse_record, parse_retired

_PREFIX = "dnnact-worker-"
_RETIRED = "dnnact-retired.json"


class Records(NamedTuple):
    living: list[Figures]
    # Of processes that have ended, only the counts matter.
    ended: list[Figures]


def _header(body: bytes) -> bytes:
    return b"dnnact diagnostics 2 %08x\n" % zlib.crc32(body)


def _write(path: Path, body: bytes) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(_header(body) + body)
    draft.replace(path)


def _read(path: Path, parse: Callable[[bytes], Figures]) -> Figures | None:
    """None for a file that is half written, foreign or gone."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(len(_header(b"")))
                if header[:-9] == _header(b"")[:-9] and header == _header(body := file.read()):
                    return parse(body)
    return None


def _is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _counts_of(records: list[Figures]) -> Figures:
    names = {name for record in records for name in record["caches"]}
    return {
        "caches": {
            name: {
                "totals": add_counts(
                    [r["caches"][name]["totals"] for r in records if name in r["caches"]]
                )
            }
            for name in names
        },
    }


class Directory:
    """The caller keeps other threads, and forks, out of `publish` and `leave`."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._own = self._path / f"{_PREFIX}{secrets.token_hex(8)}.json"
        self._lock: BinaryIO | None = None

    def leave(self) -> None:
        """Also in a forked child, which would otherwise keep its parent's lock alive."""
        if self._lock is not None:
            self._lock.close()
        self._lock, self._own = None, self._path / f"{_PREFIX}{secrets.token_hex(8)}.json"

    def publish(self, body: bytes) -> None:
        lock = self._own.with_suffix(".lock")
        # A cleaner of temporary files may have taken it, or the whole folder.
        if self._lock is None or not lock.exists():
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock = lock.open("wb")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self._retire_the_ended()
        _write(self._own, body)

    @contextmanager
    def _locked(self, kind: int) -> Iterator[None]:
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, kind)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # also for any child that was forked meanwhile
            os.close(descriptor)

    def _survey(self) -> tuple[list[Figures], dict[Path, Figures | None], list[Figures]]:
        """The living, the ended that still have files, and the sum of the other ended."""
        retired = _read(self._path / _RETIRED, parse_retired)
        living, ended = [], {}
        for path in sorted(self._path.glob(f"{_PREFIX}*.json")):
            # In this order, so that a process that ends just now is read after its last word.
            is_alive = path.with_suffix(".lock").is_file() and _is_held(path.with_suffix(".lock"))
            if (record := _read(path, parse_record)) is None:
                continue
            if is_alive:
                living.append(record)
            else:
                ended[path] = None if retired and path.name in retired["includes"] else record
        return living, ended, [retired] if retired else []

    def _retire_the_ended(self) -> None:
        """Adds their files up into one, so that restarting workers does not fill the folder.

        If another process is at it, or the sum cannot be written, their own files still count.
        """
        with suppress(OSError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            _, ended, retired = self._survey()
            if not ended:
                return
            total = _counts_of([*retired, *filter(None, ended.values())])
            total["includes"] = [path.name for path in ended]
            _write(self._path / _RETIRED, json.dumps(total).encode())
            for path in ended:
                for suffix in (".json", ".lock", ".draft"):
                    path.with_suffix(suffix).unlink(missing_ok=True)

    def read(self) -> Records:
        with self._locked(fcntl.LOCK_SH):
            living, ended, retired = self._survey()
        return Records(living, [*retired, *filter(None, ended.values())])
