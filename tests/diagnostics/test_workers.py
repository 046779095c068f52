"""Two real workers that answer for each other, and their page in a real browser."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver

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


@pytest.fixture
def browser():
    driver, program = shutil.which("chromedriver"), shutil.which("chromium")
    if not (driver and program):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync no-proxy-server disable-dev-shm-usage"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_experimental_option(
        "mobileEmulation", {"deviceMetrics": {"width": 360, "height": 700}}
    )
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_page_on_a_phone(browser, tmp_path):
    def ask(expression):
        return browser.execute_script(f"return {expression}")

    with serving(GUNICORN + " --preload", SHARED=str(tmp_path)) as client:
        total = len(send_traffic(client)) + 1
        eventually(lambda: merged(client)[1] == total)
        browser.get(f"{client.base_url}/dnnact")
        names = [*client.get("/dnnact/cache.json").json()["caches"]]
        assert ask("[...document.querySelectorAll('bdi')].map(e => e.textContent)") == names
        assert ask(
            "[document.scripts.length, performance.getEntriesByType('resource').length]"
        ) == [0, 0]
        assert ask("document.documentElement.scrollWidth") == 360
        assert ask("document.querySelectorAll('#workers tr').length") == 3
        assert (
            ask("[...document.querySelectorAll('svg')].map(e => e.getBBox().height > 0.9)")
            == [True] * 4
        )
        links = ask("[...document.links].map(e => e.href)")
        assert [client.get(link).status_code for link in links] == [200] * 5
        assert client.get(links[-1]).json()["entries"][0]["op"] == "linear"
        client.get("/work/1")
        eventually(
            lambda: ask("document.querySelectorAll('dd')[1]?.textContent") == f"{total + 1:,}"
        )
