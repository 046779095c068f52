"""The routes, the shared directory and `dnnact report`, within one process."""

import gc
import json
import os
import re
import shutil
import socket
import threading
import tracemalloc
import zlib

import numpy as np
import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

import dnnact
from dnnact._cli.commands import main
from dnnact.asgi import Diagnostics
from tests.conftest import run_python
from tests.support.servers import eventually, local_client

ROUTES = ("/", "/cache.json", "/report", "/metrics", "/manifest")


def used_cache(calls):
    with dnnact.Cache() as cache:
        for _ in range(calls):
            dnnact.relu(np.ones(4))
    return cache


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, s.labels.get("cache")): s.value for f in families for s in f.samples}


def test_mounted_it_reads_the_process_cache_and_changes_nothing(tmp_path):
    app = FastAPI()
    app.mount("/inner/dnnact", Diagnostics())
    client = local_client(app, "http://testserver/inner/dnnact")
    dnnact.linear([1.0], dnnact.pack([[2.0]]))
    before = dnnact.cache_snapshot()
    assert [client.get(route).status_code for route in ROUTES] == [200] * 5
    assert [client.post(route).status_code for route in ROUTES] == [405] * 5
    assert client.get("/manifest?cache=other").status_code == 404
    after, document = dnnact.cache_snapshot(), client.get("/cache.json").json()
    assert after["entries"] == before["entries"] and after["misses"] == 1
    assert document["workers"] == 1 and document["caches"]["default"].keys() == after.keys()
    dnnact.save_manifest(tmp_path / "own.json")
    assert client.get("/manifest").content == (tmp_path / "own.json").read_bytes()


def test_names_stay_text():
    caches = {'<b>"} 1\n\x1b[2J': used_cache(2), "modèle\ud800": used_cache(1)}
    with local_client(Diagnostics(caches)) as client:
        assert "<b>" not in client.get("/").text and "\x1b" not in client.get("/report").text
        found = samples(client)
    assert found["dnnact_cache_hits_total", next(iter(caches))] == 1
    assert found["dnnact_cache_hits_total", "modèle\\ud800"] == 0


def test_strange_files_are_passed_over_and_a_lost_directory_comes_back(tmp_path):
    shared = tmp_path / "made" / "here"
    client = local_client(Diagnostics({"a": used_cache(3)}, directory=shared))
    whole = next(shared.glob("*.json")).read_bytes()
    for i, data in enumerate(
        [b"", b"{}", b"\xff", whole[:-9], whole.replace(b'"hits": 2', b'"hits": 7')]
    ):
        (shared / f"dnnact-worker-{i}.json").write_bytes(data)
    (shared / "dnnact-retired.json").write_text("[]")
    (shared / "dnnact-worker-folder.json").mkdir()
    os.mkfifo(shared / "dnnact-worker-pipe.json")
    for _ in range(2):
        assert samples(client)["dnnact_cache_hits_total", "a"] == 2
        assert client.get("/cache.json").json()["workers"] == 1
        shutil.rmtree(shared, ignore_errors=True)


def _spoilt(value):
    """Copies of parsed JSON, in each of which one field is missing or of another type."""
    for key in value if isinstance(value, dict) else range(len(value[:1])):
        item = value[key]
        for other in [
            None,
            "text",
            -1,
            [[]],
            *(_spoilt(item) if isinstance(item, dict | list) else ()),
        ]:
            yield value | {key: other} if isinstance(value, dict) else [other, *value[1:]]
        if isinstance(value, dict):
            yield {name: own for name, own in value.items() if name != key}


def test_a_file_with_a_right_checksum_and_other_fields_breaks_no_route(tmp_path):
    client = local_client(Diagnostics({"a": used_cache(3)}, directory=tmp_path))
    client.get("/")
    own = next(tmp_path.glob("*.json"))
    _, head, line = own.read_text().split("\n")
    label, call = line.split("\t")
    bodies = [f"{json.dumps(other)}\n{line}" for other in _spoilt(json.loads(head))]
    bodies += [f"{head}\n{label}\t{json.dumps(other)}" for other in _spoilt(json.loads(call))]
    os.link(own.with_suffix(".lock"), tmp_path / "dnnact-worker-other.lock")
    for body in map(str.encode, ["{}", "[]", head, "[" * 10**5, *bodies]):
        for name in ("dnnact-worker-other.json", "dnnact-retired.json"):
            (tmp_path / name).write_bytes(b"dnnact diagnostics 2 %08x\n" % zlib.crc32(body) + body)
        assert {client.get(route).status_code for route in ROUTES} <= {200, 404, 507}, body
    assert len(bodies) > 300 and client.get("/cache.json").json()["caches"]["a"]["hits"] == 4


@pytest.mark.resources
def test_a_folder_in_the_way_stops_no_worker_and_loses_no_count(tmp_path):
    (tmp_path / "dnnact-retired.json").mkdir()
    for _ in range(2):
        run_python(
            f"import dnnact.asgi; a = dnnact.asgi.Diagnostics(directory='{tmp_path}')\n"
            "dnnact.relu([1.0])"
        )
    found = samples(local_client(Diagnostics(directory=tmp_path)))
    assert found["dnnact_cache_misses_total", "default"] == 2


@pytest.mark.resources
def test_workers_with_one_host_name_and_process_id_count_apart(tmp_path):
    """As in containers."""
    done = run_python(
        f"""
        import os
        os.getpid = lambda: 7
        from dnnact.asgi import Diagnostics
        from tests.support.servers import local_client
        import subprocess, sys
        code = "import os; os.getpid = lambda: 7; import dnnact.asgi; "
        code += "a = dnnact.asgi.Diagnostics(directory='{tmp_path}'); print(flush=True); input()"
        other = subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1)
        other.stdout.readline()
        client = local_client(Diagnostics(directory="{tmp_path}"))
        print(client.get("/cache.json").json()["workers"])
        other.communicate(b"\\n")
        """
    )
    assert done.stdout == "2\n"


def test_every_entry_can_be_found_and_few_are_sent():
    with dnnact.Cache(20_000) as cache:
        x = np.ones(12_000, np.float32)
        for length in range(1, 12_000):
            dnnact.gelu(x[:length])
        for _ in range(5):
            dnnact.relu(x[:77])
    client = local_client(Diagnostics({"a": cache, "idle": dnnact.Cache()}))
    page = client.get("/").text
    tag = re.search(r'name="filter-(\w+)"', page)[1]

    def listed(**controls):
        text = client.get("/", params={f"{name}-{tag}": v for name, v in controls.items()}).text
        return re.findall(r"<td>(\w+)\S* <small>float32 \((\d+),\)", text)

    assert len(page) < 40_000 and "12,000 of 20,000" in page and "No calls yet" in page
    assert listed(sort="calls")[0] == ("relu", "77") and listed(filter="GELU (77,") == [
        ("gelu", "77")
    ]
    found = [row for n in range(1, 6) for row in listed(filter="(99", sort="name", page=n)]
    assert len(set(found)) == len(found) == 111
    assert len(listed(page=10**6)) == len(listed(page="x", sort="<b>")) == 25
    assert "<b>" not in client.get("/", params={f"filter-{tag}": '"><b>'}).text


@pytest.mark.parametrize(
    "typed", ["(17, 23)", "17,23", "[17, 23]", "17x23", "17 X 23", "RELU 17, 23", "(17,2", "17,23)"]
)
def test_the_filter_takes_a_shape_as_people_type_it(typed):
    for shape in ((17, 23), (23, 17), (117, 23), (17, 32)):
        dnnact.relu(np.ones(shape))
    client = local_client(Diagnostics())
    tag = re.search(r'name="filter-(\w+)"', client.get("/").text)[1]
    page = client.get("/", params={f"filter-{tag}": typed}).text
    assert re.findall(r"<small>float64 (\(.*?\))", page) == ["(17, 23)"]


@pytest.mark.resources
def test_a_report_into_a_closed_pipe(tmp_path):
    (tmp_path / "cache.json").write_text(json.dumps(used_cache(3).snapshot()))
    done = run_python(f"""
        import os, sys
        from dnnact._cli.commands import main
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 1)
        sys.exit(main(["report", {str(tmp_path / "cache.json")!r}]))
    """)
    assert done.stderr == ""


def test_a_manifest_is_named_after_its_cache():
    client = local_client(Diagnostics({'a/"b"\r\né': used_cache(1)}))
    disposition = client.get("/manifest").headers["Content-Disposition"]
    assert disposition == "attachment; filename*=UTF-8''a%2F%22b%22%0D%0A%C3%A9.manifest.json"


@pytest.mark.resources
def test_the_ended_keep_their_counts_but_no_files(tmp_path):
    """The children mount it after the fork, twice, and clear their counts."""
    run_python(
        f"""
        import os, pathlib, numpy as np, dnnact
        from dnnact.asgi import Diagnostics
        from tests.diagnostics.test_service import local_client, samples
        work = lambda: [dnnact.relu(np.ones(10**4)).size for _ in range(3)]
        work()
        for _ in range(5):
            if os.fork() == 0:
                apps = [Diagnostics(directory="{tmp_path}") for _ in range(2)]
                work()
                samples(local_client(apps[0]))
                dnnact.cache_clear()
                os._exit(samples(local_client(apps[1]))["dnnact_workers", None] != 1)
            assert os.wait()[1] == 0
        found = samples(local_client(Diagnostics(directory="{tmp_path}")))
        assert found["dnnact_cache_hits_total", "default"] == 2 + 5 * 3, found
        assert found["dnnact_pool_hits_total", None] == 2 + 5 * 3, found
        assert len([*pathlib.Path("{tmp_path}").glob("*.json")]) == 2
        """
    )


def test_its_thread_outlasts_a_bad_mapping_and_ends_with_the_app(caplog):
    caches, before = {}, set(threading.enumerate())
    app = Diagnostics(caches)
    (thread,) = set(threading.enumerate()) - before
    caches["loading"] = None
    eventually(lambda: "cannot publish" in caplog.text)
    caches["loading"] = used_cache(2)
    assert thread.is_alive() and "1 hits" in local_client(app).get("/report").text
    del app
    caplog.clear()
    eventually(lambda: (gc.collect(), not thread.is_alive())[1])


def test_refusals(tmp_path):
    (tmp_path / "file").touch()
    for keywords, error in [
        ({"caches": [dnnact.Cache()]}, TypeError),
        ({"directory": 3}, TypeError),
        ({"public": "false"}, TypeError),
        ({"directory": ""}, ValueError),
        ({"directory": tmp_path / "file"}, FileExistsError),
    ]:
        with pytest.raises(error):
            Diagnostics(**keywords)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_report_of_a_saved_file(encoding, tmp_path, capsys):
    cache, path = used_cache(3), tmp_path / "cache.json"
    client = local_client(Diagnostics({"modèle": cache}))
    for value, text in [
        (client.get("/cache.json").json(), client.get("/report").text),
        (cache.snapshot(), cache.report() + "\n"),
    ]:
        path.write_text(json.dumps(value, indent=1, ensure_ascii=False), encoding, newline="\r\n")
        assert main(["report", str(path)]) == 0 and capsys.readouterr().out == text


def test_what_is_not_ours_gets_one_line(tmp_path, capsys, monkeypatch):
    def complaint(source):
        assert main(["report", str(source)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    snapshot = used_cache(2).snapshot()
    for text, cause in [
        ("", "empty, cut short or not JSON"),
        ("<html>", "not JSON"),
        ("[]", "it must be an object"),
        ("3", "it must be an object"),
        ('{"caches": 1}', "workers is missing"),
        ('{"workers": 1, "caches": {"a": {}}}', "caches['a'].hits is missing"),
        (json.dumps(snapshot | {"entries": [{"hits": "2"}]}), "entries[0].hits must be a count"),
        ('{"format": "dnnact-manifest"}', "a warm-up manifest"),
        ("[" * 10**5, "recursion"),
    ]:
        (tmp_path / "f").write_text(text)
        line = complaint(tmp_path / "f")
        assert "does not hold dnnact's" in line and cause in line
    for other in _spoilt(json.loads(json.dumps(snapshot))):
        (tmp_path / "f").write_text(json.dumps(other))
        assert main(["report", str(tmp_path / "f")]) in (0, 2)
    capsys.readouterr()
    (tmp_path / "f").write_text("[" + "[]," * (20 * 2**20) + "[]]")
    tracemalloc.start()
    assert "more values" in complaint(tmp_path / "f")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 2**20
    assert "No such file" in complaint(tmp_path / "a\nb") and "directory" in complaint(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "refused" in complaint(f"http://{address}") and "http://" in complaint(address)
        assert "secret" not in complaint(f"http://me:secret@{address}")
