"""The page in a real browser, as an operator uses it."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest
from selenium import webdriver

from tests.diagnostics.test_workers import APP, GUNICORN, merged, send_traffic
from tests.support.servers import eventually, serving

pytestmark = pytest.mark.resources
BROWSER = os.environ.get("DNNACT_TEST_BROWSER", "chromium")
SINGLE = f"uvicorn {APP} --fd {{fd}} --no-access-log"
CALLS = "document.querySelectorAll('dd')[1].textContent"
NOTICE = "document.getElementById('notice').textContent"
TAKEN = "document.getElementById('taken').dateTime"
ROWS = "[...document.querySelector('.entries').rows].slice(1).map(row => row.cells[0].textContent)"
# The page's clocks run five times as fast. Pausing and resuming starts the first of them again.
FASTER = """
    const [later, limit] = [setTimeout, AbortSignal.timeout.bind(AbortSignal)];
    window.setTimeout = (work, ms) => later(work, ms / 5);
    AbortSignal.timeout = (ms) => limit(ms / 5);
    for (const _ of [0, 1]) document.getElementById('pause').click();"""


def chromium(downloads):
    driver, program = shutil.which("chromedriver"), shutil.which("chromium")
    if not (driver and program):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync no-proxy-server disable-dev-shm-usage"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox") or shutil.which("firefox-esr")
    options.add_argument("--headless")
    options.set_preference("network.proxy.type", 0)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


@pytest.fixture
def browser(tmp_path):
    start = {"chromium": chromium, "firefox": firefox}[BROWSER]
    with start(tmp_path / "got") as opened:
        opened.ask = lambda expression: opened.execute_script(f"return {expression}")
        opened.find = lambda selector: opened.find_element("css selector", selector)
        opened.visit = lambda url: (opened.get(url), opened.execute_script(FASTER))
        yield opened


def wait_for_updates(browser, count=2):
    for _ in range(count):
        before = browser.ask(TAKEN)
        eventually(lambda: browser.ask(TAKEN) != before)  # noqa: B023


def test_the_page_on_a_phone(browser, tmp_path):
    if BROWSER == "chromium":
        phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    else:
        browser.set_window_size(360, 700)  # which it widens a little
    width = 360 if BROWSER == "chromium" else browser.ask("innerWidth")
    ask = browser.ask
    with serving(GUNICORN + " --preload", SHARED=str(tmp_path)) as client:
        total = len(send_traffic(client)) + 1
        eventually(lambda: merged(client)[1] == total)
        browser.visit(f"{client.base_url}/dnnact")
        wait_for_updates(browser)
        names = [*client.get("/dnnact/cache.json").json()["caches"]]
        assert ask("[...document.querySelectorAll('bdi')].map(e => e.textContent)") == names
        assert ask("[document.scripts.length, document.title]") == [1, "dnnact diagnostics"]
        assert {*ask("performance.getEntriesByType('resource').map(r => r.initiatorType)")} == {
            "fetch"
        }
        assert ask("document.documentElement.scrollWidth") <= width <= 500
        assert "sums over 2 workers, each of which holds up to 1,024" in browser.find(".sums").text
        assert "sums over 2 workers" in client.get("/dnnact/report").text
        rows = ask("[...document.querySelectorAll('#workers tr')].map(row => row.innerText)")
        assert ["before the fork" in row for row in rows] == [False] * 3 + [True]
        bars = ask("[...document.querySelectorAll('svg')].map(e => e.getBBox().height > 0.9)")
        assert bars == [True] * 4
        links = ask("[...document.links].map(e => e.href)")
        assert [client.get(link).status_code for link in links] == [200] * 5
        assert client.get(links[-1]).json()["entries"][0]["op"] == "linear"
        client.get("/work/1")
        eventually(lambda: ask(CALLS) == f"{total + 1:,}")


def test_an_operators_work_survives_updates(browser, tmp_path):
    ask = browser.ask
    with serving(SINGLE, SHARED=str(tmp_path)) as client:
        for length in range(2, 41):
            client.get(f"/work/{length}")
        browser.visit(f"{client.base_url}/dnnact/")
        browser.find("a.manifest").click()
        manifest = tmp_path / "got" / "model.manifest.json"
        assert (
            len(
                json.loads(eventually(lambda: manifest.exists() and manifest.read_text()))[
                    "entries"
                ]
            )
            == 40
        )
        client.get("/work/33")
        eventually(lambda: ask(CALLS) == "41")

        browser.find("select").send_keys("calls")
        eventually(lambda: "(33,)" in ask(ROWS)[0])
        browser.find("[type=number]").send_keys(webdriver.Keys.ARROW_UP)
        eventually(lambda: len(ask(ROWS)) == 15)
        browser.find("[type=search]").send_keys("gelu (3")
        eventually(lambda: len(ask(ROWS)) == 11)
        place = ask("scrollY")
        wait_for_updates(browser)
        assert ask("[document.activeElement.value, document.activeElement.selectionStart]") == [
            "gelu (3",
            7,
        ]
        assert ask("scrollY") == place > 0

        ask("getSelection().selectAllChildren(document.querySelectorAll('dd')[1])")
        client.get("/work/3")
        eventually(
            lambda: ask("document.querySelector('.operations').rows[1].cells[1].innerText") == "42"
        )
        assert ask("String(getSelection())") == "41"
        assert "while you have text selected" in ask(NOTICE)
        # As a triple click on the advice selects it.
        ends = "document.querySelector('.verdict strong'), 0, document.querySelector('dt'), 0"
        ask(f"getSelection().setBaseAndExtent({ends})")
        eventually(lambda: ask(CALLS) == "42")
        assert ask("[...document.querySelectorAll('.held')].map(e => e.classList[0])") == [
            "verdict"
        ]

        ask("getSelection().selectAllChildren(document.querySelector('.entries td'))")
        ask("document.querySelector('select').value = 'name'")
        ask("document.querySelector('select').dispatchEvent(new Event('input', {bubbles: true}))")
        eventually(lambda: ask(ROWS) == sorted(ask(ROWS)))
        rows = ask(ROWS)
        browser.refresh()
        browser.execute_script(FASTER)
        assert ask(ROWS) == rows
        assert ask("document.querySelector('[type=search]').value") == "gelu (3"

        browser.find("#pause").click()
        client.get("/work/3")
        browser.execute_async_script("setTimeout(arguments[0], 12_000)")
        assert (ask(CALLS), ask(NOTICE)) == ("42", "Updates are paused.")
        browser.find("#pause").click()
        eventually(lambda: (ask(CALLS), ask(NOTICE)) == ("43", ""))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def proxy_to(port, folder, rules=""):
    if not shutil.which("haproxy"):
        pytest.skip("needs haproxy")
    own, settings = free_port(), folder / "haproxy.cfg"
    timeouts = "".join(f" timeout {side} 60s\n" for side in ("connect", "client", "server"))
    settings.write_text(
        f"listen page\n mode http\n retries 0\n bind 127.0.0.1:{own}\n"
        f" server app 127.0.0.1:{port}\n{timeouts}{rules}"
    )

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", own)) == 0

    with subprocess.Popen(["haproxy", "-db", "-f", settings]) as process:
        try:
            eventually(is_up)
            yield own
        finally:
            process.terminate()


@pytest.mark.parametrize("is_proxied", [False, True])
def test_a_server_that_hangs_stops_and_restarts(browser, tmp_path, is_proxied):
    def says(words, calls):
        eventually(lambda: words in browser.ask(NOTICE) and browser.ask(CALLS) == calls)
        assert "These figures are old" in browser.ask(NOTICE)
        assert browser.ask("document.body.className") == "old"

    port = free_port()
    with proxy_to(port, tmp_path) if is_proxied else contextlib.nullcontext(port) as front:
        with serving(SINGLE, port, SHARED=str(tmp_path)) as client:
            client.get("/work/2")
            browser.visit(f"http://127.0.0.1:{front}/dnnact/")
            client.process.send_signal(signal.SIGSTOP)
            try:
                says("does not answer", "2")
            finally:
                client.process.send_signal(signal.SIGCONT)
            client.get("/work/2")
            eventually(lambda: (browser.ask(NOTICE), browser.ask(CALLS)) == ("", "3"))
        says("answered 503" if is_proxied else "cannot be reached", "3")
        taken = browser.ask(TAKEN)
        browser.execute_async_script("setTimeout(arguments[0], 8_000)")
        assert browser.ask(TAKEN) == taken
        with serving(SINGLE, port, SHARED=str(tmp_path)):
            eventually(lambda: (browser.ask(NOTICE), browser.ask(CALLS)) == ("", "1"))
            assert browser.ask("document.body.className") == ""


def test_behind_a_proxy_that_strips_a_prefix_and_with_a_folder_that_breaks(browser, tmp_path):
    port, shared = free_port(), tmp_path / "shared"
    rules = r" http-request replace-path /team/cache/?(.*) /dnnact/\1" + "\n"
    with (
        proxy_to(port, tmp_path, rules) as front,
        serving(SINGLE, port, SHARED=str(shared)) as client,
    ):
        client.get("/work/2")
        browser.visit(f"http://127.0.0.1:{front}/team/cache")
        links = browser.ask("[...document.links].map(e => e.href)")
        assert [client.get(link).status_code for link in links] == [200] * 5
        assert not browser.find(".sums").is_displayed()
        shared.rename(tmp_path / "moved")
        shared.write_text("")
        reason = "The shared directory cannot be used"
        eventually(lambda: f"answered 503 ({reason}" in browser.ask(NOTICE))
        browser.find("a.manifest").click()
        eventually(
            lambda: (
                reason
                in browser.ask(
                    "document.contentType == 'text/plain' ? document.body.innerText : ''"
                )
            )
        )
