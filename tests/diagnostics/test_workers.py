"""Two real workers that answer for each other."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dnnact._cli.commands import main
from tests.support.servers import eventually, serving

pytestmark = pytest.mark.resources
APP = "tests.diagnostics.app:app"
GUNICORN = f"gunicorn {APP} -w 2 -k uvicorn_worker.UvicornWorker --bind fd://{{fd}}"
UVICORN = f"uvicorn {APP} --workers 2 --fd {{fd}} --no-access-log"


def merged(client):
    document = client.get("/dnnact/cache.json").json()
    model = document["caches"]["model"]
    return document["workers"], model["hits"] + model["misses"], model


def scraped_calls(client):
    families = text_string_to_metric_families(client.get("/dnnact/metrics").text)
    names = ("dnnact_cache_hits_total", "dnnact_cache_misses_total")
    return sum(
        s.value
        for f in families
        for s in f.samples
        if s.name in names and s.labels["cache"] == "model"
    )


def send_traffic(client):
    """Until both workers have had some. Gives the worker that took each request."""
    pids = []
    with ThreadPoolExecutor(8) as pool:
        while len(set(pids)) < 2:
            assert len(pids) < 20_000
            pids += pool.map(lambda i: int(client.get(f"/work/{i % 20 + 1}").text), range(40))
    return pids


@pytest.mark.parametrize(
    "command", [GUNICORN + " --preload", GUNICORN, UVICORN], ids=["preload", "gunicorn", "uvicorn"]
)
def test_merged_counts_and_a_killed_worker(command, tmp_path):
    # Each process that loads the app makes one call.
    loads, reloads = (1, 0) if "preload" in command else (2, 1)
    with serving(command, SHARED=str(tmp_path)) as client:
        eventually(lambda: merged(client)[:2] == (2, loads))
        pids = send_traffic(client)
        total = loads + len(pids)
        eventually(lambda: all(merged(client)[:2] == (2, total) for _ in range(6)))
        entries = merged(client)[2]["entries"]
        assert len(entries) == 20 and sum(entry["calls"] for entry in entries) == total
        os.kill(pids[0], signal.SIGKILL)
        eventually(lambda: f"<td>{pids[0]}<" not in client.get("/dnnact/").text)
        assert scraped_calls(client) >= total
        eventually(lambda: merged(client)[:2] == (2, total - pids.count(pids[0])))
        assert scraped_calls(client) == total + reloads


def test_a_restart_from_the_manifest_has_no_miss(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    manifest = tmp_path / "manifest.json"
    with serving(GUNICORN + " --preload", SHARED=str(tmp_path)) as client:
        total = len(send_traffic(client)) + 1
        eventually(lambda: merged(client)[1] == total)
        manifest.write_bytes(client.get("/dnnact/manifest?cache=model").content)
        for path in ("/dnnact", "/dnnact/", "/dnnact/cache.json", "/dnnact/report"):
            assert main(["report", f"{client.base_url}{path}"]) == 0
            assert "Workers: 2" in capsys.readouterr().out
        assert main(["report", f"{client.base_url}/elsewhere"]) == 2
        assert "404" in capsys.readouterr().err
    with serving(GUNICORN + " --preload", SHARED=str(tmp_path), MANIFEST=str(manifest)) as client:
        total = len(send_traffic(client)) + 1
        eventually(lambda: merged(client)[2]["hits"] == total)
        assert merged(client)[2]["misses"] == 0
