"""Which requests come from this machine. Mounting an app bypasses its host's login."""

import ipaddress
import re

from starlette.types import Scope

# A proxy on this machine connects from the loopback address too, and only its headers tell. A
# server may also have put the address that such a header claims in the place of the real one.
_PROXY_HEADER = re.compile(
    rb"forwarded|(real|client|connecting).?ip|^(via$|cdn.loop$|x.envoy.|x.original.)", re.I
)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    # A socket for both versions shows 127.0.0.1 as ::ffff:127.0.0.1.
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is not None:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback


def is_local(scope: Scope) -> bool:
    """Whether the client is on the loopback address or a Unix socket, with no proxy between."""
    if any(_PROXY_HEADER.search(name) for name, _ in scope["headers"]):
        return False
    client, server = scope.get("client"), scope.get("server")
    if client is not None:
        return _is_loopback(client[0])
    # Neither end of a Unix socket has a port. On a port, an unknown client could be anyone.
    return server is None or server[1] is None
