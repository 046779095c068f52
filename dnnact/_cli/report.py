"""`dnnact report`: the text report of a running server, or of a saved `cache.json`."""

import http.client
import json
import re
import time
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from dnnact._cache.report import format_report, format_server_report

_MOST_BYTES = 64 * 2**20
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


def report_of(source: str) -> str:
    if re.match("https?://[^/]*@", source, re.I):
        raise ValueError("report cannot log in: save cache.json with curl, and pass that file")
    try:
        with _open(source) as stream:
            data = _read_all(stream)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        lacks_scheme = isinstance(error, FileNotFoundError) and re.search(r":\d", source)
        hint = "; an address starts with http://" if lacks_scheme else ""
        raise ValueError(f"cannot read {source}: {reason}{hint}") from None
    try:
        document = json.loads(data)
        return format_server_report(document) if "caches" in document else format_report(document)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise ValueError(f"{source} does not hold dnnact's diagnostics") from None
