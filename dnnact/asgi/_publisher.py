"""Keeps a process's journals, and writes them out every second, also after a fork."""

import atexit
import functools
import logging
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path

from dnnact import _core
from dnnact._cache.cache import Cache, encodable
from dnnact.asgi._directory import Directory, Records
from dnnact.asgi._journal import Journal
from dnnact.asgi._records import format_record, parse_record

_PERIOD_SECONDS = 1.0
_lock = threading.RLock()
_logger = logging.getLogger("dnnact")
_publishers: "weakref.WeakSet[Publisher]" = weakref.WeakSet()


@functools.cache
def _token(_pid: int) -> str:
    """Containers may give several processes one host name and one process ID."""
    return secrets.token_hex(8)


def _host() -> str:
    """Within which process IDs are unique."""
    return f"{socket.gethostname()} {os.path.realpath('/proc/self/ns/pid').rpartition('/')[2]}"


class Publisher:
    def __init__(self, caches: Mapping[str, Cache], directory: Path | None) -> None:
        self._caches, self._path = caches, directory
        self._directory = None if directory is None else Directory(directory)
        self._journals: dict[str, Journal] = {}
        self._calls_at_fork: object = None
        self._is_worker = True
        self._has_failed = False
        if self._directory is not None:
            weakref.finalize(self, self._directory.leave).atexit = False
        self.publish()
        with _lock:
            _publishers.add(self)
        self._start()

    def speaks_for(self, caches: Mapping[str, Cache], directory: Path) -> bool:
        own, given = ({n: c._plans for n, c in m.items()} for m in (self._caches, caches))
        return directory == self._path and own == given != {}

    def _start(self) -> None:
        threading.Thread(
            target=_keep_publishing,
            args=[weakref.ref(self)],
            name="dnnact-diagnostics",
            daemon=True,
        ).start()

    def _current_journals(self) -> dict[str, Journal]:
        known = self._journals
        self._journals = {
            name: known[name]
            if name in known and known[name].plans is cache._plans
            else Journal(cache)
            for name, cache in encodable(self._caches).items()
        }
        return self._journals

    def _calls(self) -> object:
        return [journal.calls() for journal in self._current_journals().values()]

    def publish(self) -> bytes:
        with _lock:
            self._is_worker = self._calls() != self._calls_at_fork
            process = {
                "pid": os.getpid(),
                "parent": os.getppid(),
                "host": _host(),
                "process": _token(os.getpid()),
                "is_worker": self._is_worker,
            }
            body = format_record(process | _core.pool_counters(), self._journals)
            if self._directory is not None:
                self._directory.publish(body)
        return body

    def publish_or_log(self) -> None:
        try:
            self.publish()
            self._has_failed = False
        except Exception as error:
            if not self._has_failed:
                _logger.warning("Diagnostics cannot publish: %s", repr(error))
            self._has_failed = True

    def records(self) -> Records:
        """Its own goes through the folder too, so that the next worker to answer has seen it."""
        body = self.publish()
        return (
            Records([parse_record(body)], []) if self._directory is None else self._directory.read()
        )

    def before_fork(self) -> None:
        self._calls_at_fork = self._calls()

    def in_parent(self) -> None:
        """A supervisor must not pass for a worker until its next turn."""
        if self._is_worker:
            self.publish_or_log()

    def in_forked_child(self) -> None:
        self._calls_at_fork = None
        self._journals = {}
        if self._directory is not None:
            self._directory.leave()
        self._start()


def publisher_for(caches: Mapping[str, Cache], directory: Path | None) -> Publisher:
    """A script that serves itself is imported twice, and must not count twice."""
    if directory is None:
        return Publisher(caches, None)
    with _lock:
        path = directory.resolve()
        known = (publisher for publisher in _publishers if publisher.speaks_for(caches, path))
        return next(known, None) or Publisher(caches, path)


def _keep_publishing(reference: "weakref.ref[Publisher]") -> None:
    while (publisher := reference()) is not None:
        publisher.publish_or_log()
        del publisher
        time.sleep(_PERIOD_SECONDS)


def _before_fork() -> None:
    _lock.acquire()
    for publisher in list(_publishers):
        publisher.before_fork()


def _in_parent() -> None:
    try:
        for publisher in list(_publishers):
            publisher.in_parent()
    finally:
        _lock.release()


def _in_forked_child() -> None:
    _lock.release()
    for publisher in list(_publishers):
        publisher.in_forked_child()


def _at_exit() -> None:
    with _lock:
        for publisher in list(_publishers):
            publisher.publish_or_log()


os.register_at_fork(
    before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_forked_child
)
atexit.register(_at_exit)
