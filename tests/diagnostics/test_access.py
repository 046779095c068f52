"""Who gets an answer from `Diagnostics`."""

import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from starlette.testclient import TestClient

from dnnact._cli.commands import main
from dnnact.asgi import Diagnostics
from tests.diagnostics.test_service import ROUTES
from tests.support.servers import local_client


def statuses(client, **options):
    answers = [client.get(route, **options) for route in ROUTES]
    assert all(("public=True" in answer.text) == (answer.status_code == 403) for answer in answers)
    return {answer.status_code for answer in answers}


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"])
def test_a_loopback_client_is_answered(host):
    assert statuses(TestClient(Diagnostics(), client=(host, 1))) == {200}


@pytest.mark.parametrize(
    "host",
    ["192.0.2.7", "10.0.0.1", "::ffff:192.0.2.7", "fe80::1%lo", "127.0.0.1.example", "", None],
)
def test_any_other_needs_public(host):
    for public, expected in [(False, {403}), (True, {200})]:
        app = FastAPI()
        app.mount("/dnnact", Diagnostics(public=public))
        address = None if host is None else (host, 1)  # unknown, though the server has a port
        with TestClient(app, "http://localhost/dnnact", client=address) as client:
            assert statuses(client) == expected


@pytest.mark.parametrize(
    "header",
    [
        *("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"),
        *("x_forwarded_for", "X-Real-IP", "X-Client-IP", "True-Client-IP", "CF-Connecting-IP"),
        *("CDN-Loop", "X-Envoy-External-Address", "X-Original-URL"),
    ],
)
def test_a_forwarded_request_needs_public(header):
    for value in ("127.0.0.1", ""):
        assert statuses(local_client(Diagnostics()), headers={header: value}) == {403}
    assert statuses(local_client(Diagnostics(public=True)), headers={header: "192.0.2.7"}) == {200}


@contextmanager
def served(app, listener):
    server = uvicorn.Server(uvicorn.Config(app, forwarded_allow_ips="*", log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["loopback", "unix"])
def test_under_uvicorn_which_takes_the_client_from_the_header(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    is_unix = family == socket.AF_UNIX
    listener = socket.create_server("socket" if is_unix else ("127.0.0.1", 0), family=family)
    url = "http://localhost" if is_unix else f"http://127.0.0.1:{listener.getsockname()[1]}"
    transport = httpx.HTTPTransport(uds="socket" if is_unix else None)
    client = httpx.Client(base_url=url, transport=transport, trust_env=False, timeout=60)
    with listener, served(Diagnostics(), listener), client:
        assert statuses(client) == {200}
        for claimed in ("127.0.0.1", "192.0.2.7"):
            assert statuses(client, headers={"X-Forwarded-For": claimed}) == {403}


def test_the_report_command_says_why_it_was_refused(capsys, monkeypatch):
    diagnostics = Diagnostics()

    async def app(scope, receive, send):
        if scope.get("path", "").startswith("/far/"):
            scope = scope | {"client": ("192.0.2.7", 1), "root_path": "/far"}
        await diagnostics(scope, receive, send)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener, served(app, listener):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert main(["report", url]) == 0 and main(["report", f"{url}/far"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "403" in line and "public=True" in line
