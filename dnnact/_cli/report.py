"""`dnnact report`: the text report of a running server, or of a saved `cache.json`."""

import http.client
import json
import re
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from dnnact._cache.report import format_report, format_server_report
from dnnact._cache.snapshots import SNAPSHOT_FORM
from dnnact._cache.validation import Table, check

_MOST_BYTES = 64 * 2**20
_MOST_LISTS, _MOST_VALUES = 2_500_000, 8_000_000
_PATIENCE_SECONDS = 10


def _read_all(stream: Any) -> bytes:
    """The timeout is for each read, so an answer that never ends needs a deadline too."""
    data, deadline = bytearray(), time.monotonic() + 3 * _PATIENCE_SECONDS
    while chunk := stream.read1(2**20):
        data += chunk
        if len(data) > _MOST_BYTES or time.monotonic() > deadline:
            raise OSError("it is over 64 MiB, or takes over 30 s")
    return bytes(data)


def _open(source: str) -> Any:
    if not re.match("https?://", source, re.I):
        return open(source, "rb")
    url = urlsplit(source)
    mount = re.sub(r"/(cache\.json|report|metrics)$", "", url.path.rstrip("/"))
    address = url._replace(path=f"{mount}/cache.json").geturl()
    return urllib.request.urlopen(address, timeout=_PATIENCE_SECONDS)


def _format(data: bytes) -> str:
    # Parsed, tiny values take up to 30 times their bytes.
    if data.count(b"[") + data.count(b"{") > _MOST_LISTS or data.count(b",") > _MOST_VALUES:
        raise ValueError("it has more values than a report of 64 MiB would")
    try:
        document = json.loads(data)
    except ValueError as error:
        raise ValueError(f"it is empty, cut short or not JSON ({error})") from None
    check(document, dict)
    if document.get("format") == "dnnact-manifest":
        raise ValueError("it is a warm-up manifest, and a report needs cache.json")
    if "caches" not in document:
        check(document, SNAPSHOT_FORM)
        return format_report(document)
    check(document, {"workers": int, "caches": Table(SNAPSHOT_FORM)})
    return format_server_report(document)


def _hint(source: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and re.search(r":\d", source):
        return "; an address starts with http://"
    if isinstance(error, urllib.error.HTTPError) and error.code == http.HTTPStatus.FORBIDDEN:
        return "; without public=True, Diagnostics answers only on 127.0.0.1, and through no proxy"
    return ""


def report_of(source: str) -> str:
    if re.match("https?://[^/]*@", source, re.I):
        raise ValueError("report cannot log in: save cache.json with curl, and pass that file")
    try:
        with _open(source) as stream:
            data = _read_all(stream)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {source}: {reason}{_hint(source, error)}") from None
    try:
        return _format(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} does not hold dnnact's diagnostics: {error}") from None
