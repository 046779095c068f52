"""Real servers on the loopback address."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from starlette.testclient import TestClient


@contextmanager
def serving(command, port=0, **env):
    """Gives a client, each of whose requests is a new connection that any worker may take."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        # Requests queue on this socket until the workers are up.
        process = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            cwd=Path(__file__).parents[2],
            pass_fds=[listener.fileno()],
            env=os.environ | env,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        closing = {"Connection": "close"}
        with httpx.Client(base_url=url, timeout=240, trust_env=False, headers=closing) as client:
            client.process = process
            yield client
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def dnnact_serve(source, *options, **keywords):
    """Gives a client. The keywords are Popen's."""
    command = [sys.executable, "-m", "dnnact", "serve", str(source), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **keywords) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=240, trust_env=False) as client:
                client.process = process
                yield client
        finally:
            process.terminate()


def local_client(app, *arguments):
    """In this process. Starlette's own would come from a host named "testclient"."""
    return TestClient(app, *arguments, client=("127.0.0.1", 50000))


def eventually(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return found
