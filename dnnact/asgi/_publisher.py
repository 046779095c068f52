"""Keeps a process's journals, and writes them out every second, also after a fork."""

import atexit
import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path

from dnnact._cache.cache import Cache, encodable
from dnnact._forks import fork_lock
from dnnact.asgi._directory import Directory, Records
from dnnact.asgi._journal import Journal

_PERIOD_SECONDS = 1.0
_logger = logging.getLogger("dnnact")
_publishers: "weakref.WeakSet[Publisher]" = weakref.WeakSet()


class Publisher:
    def __init__(self, caches: Mapping[str, Cache], directory: Path | None) -> None:
        self._caches = caches
        self._directory = None if directory is None else Directory(directory)
        self._journals: dict[str, Journal] = {}
        self._calls_at_fork: object = None
        self._has_failed = False
        if self._directory is not None:
            weakref.finalize(self, self._directory.leave).atexit = False
        self.publish()
        with fork_lock:
            _publishers.add(self)
        self._start()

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
        with fork_lock:
            head = {"pid": os.getpid(), "is_worker": self._calls() != self._calls_at_fork}
            caches = ",".join(f"{json.dumps(n)}:{j.text()}" for n, j in self._journals.items())
            body = f'{json.dumps(head)[:-1]}, "caches": {{{caches}}}}}'.encode()
            if self._directory is not None:
                self._directory.publish(body)
        return body

    def publish_or_log(self) -> None:
        try:
            self.publish()
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                _logger.warning("Diagnostics cannot publish: %s", error)
            self._has_failed = True

    def records(self) -> Records:
        """Its own goes through the folder too, so that the next worker to answer has seen it."""
        body = self.publish()
        return (
            Records([json.loads(body)], []) if self._directory is None else self._directory.read()
        )

    def before_fork(self) -> None:
        self._calls_at_fork = self._calls()

    def in_forked_child(self) -> None:
        self._calls_at_fork = None
        for journal in self._journals.values():
            journal.start_afresh()
        if self._directory is not None:
            self._directory.leave()
        self._start()


def _keep_publishing(reference: "weakref.ref[Publisher]") -> None:
    while (publisher := reference()) is not None:
        publisher.publish_or_log()
        del publisher
        time.sleep(_PERIOD_SECONDS)


def _each(method: str) -> None:
    with fork_lock:
        for publisher in list(_publishers):
            getattr(publisher, method)()


os.register_at_fork(
    before=lambda: _each("before_fork"), after_in_child=lambda: _each("in_forked_child")
)
atexit.register(_each, "publish_or_log")
