import contextlib
import json
import os
import struct
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from tests.conftest import ROOT, needs_linux, needs_onednn, run_python
from tests.support.rules import BFLOAT16, normal

# Written by release 0.1.0. It must never change, and must always open.
VERSION_1 = ROOT / "tests" / "data" / "manifest_v1.json"


def traffic():
    x = normal((2, 3, 4, 5))
    dnnact.gelu(x.transpose(0, 3, 1, 2), "tanh")
    dnnact.clip(x.astype(BFLOAT16), max=0.1)
    dnnact.clip(x, min=np.inf)
    dnnact.rrelu(x, seed=99, backend="simd")
    dnnact.mul(x, x[:, :, 0, 0].astype(np.float16), axis=0)
    dnnact.sub(1, x)
    dnnact.bias_activation(x, x[0, 0, 0], "elu", alpha=0.3)
    dnnact.sum_to_shape(x.astype(np.float64), (4, 1))
    dnnact.relu_backward(x, x)


def assert_warms_everything(path):
    with dnnact.Cache() as cache:
        assert dnnact.warm_up(path) == 9
        assert cache.info()[:4] == (0, 0, 1024, 9)
        traffic()
    assert cache.info()[:2] == (9, 0)


def test_round_trip(tmp_path):
    traffic()
    dnnact.save_manifest(tmp_path / "m.json")
    assert_warms_everything(str(tmp_path / "m.json"))
    with dnnact.Cache() as cache:
        dnnact.warm_up(tmp_path / "m.json")
    assert [e[:7] for e in cache.entries()] == [e[:7] for e in dnnact.cache_entries()]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True).encode(),
    ],
    ids=["as saved", "bom", "utf-16", "crlf", "reformatted"],
)
def test_version_1_opens(rewrite, tmp_path):
    (tmp_path / "m.json").write_bytes(rewrite(VERSION_1.read_text()))
    assert_warms_everything(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-40], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: '{"name": "other"}', "not a dnnact manifest"),
        (lambda text: text.replace('"version": 1', '"version": 5'), "version 5 is newer"),
        (lambda text: text + " " * 2**23, "larger than the limit of 8 MiB"),
        (lambda text: text.replace("0.3,", "NaN,"), "entry 7: alpha must be"),
        (lambda text: text.replace("float64", "int8"), "entry 8: dtype must be"),
        (lambda text: text.replace("[0, 2, 3, 1]", "[0, 2, 2, 1]"), "entry 1: order"),
        (lambda text: text.replace('"cpu"', '"tpu"'), "'device' must be"),
    ],
)
def test_a_bad_file_names_its_cause_and_changes_nothing(spoil, words, tmp_path):
    (tmp_path / "m.json").write_text(spoil(VERSION_1.read_text()))
    with pytest.raises(ValueError, match=rf"^warm_up: .*m\.json: .*{words}"):
        dnnact.warm_up(tmp_path / "m.json")
    assert dnnact.cache_info()[:4] == (0, 0, 1024, 0)


@pytest.mark.parametrize(
    ("old", "new"), [('"cpu"', '"cuda:999"'), ('"gelu"', '"from_a_later_release"')]
)
def test_what_cannot_be_built_here_is_skipped(old, new, tmp_path):
    (tmp_path / "m.json").write_text(VERSION_1.read_text().replace(old, new, 1))
    with pytest.warns(UserWarning, match="skipped 1 of 9"):
        assert dnnact.warm_up(tmp_path / "m.json") == 8


def test_a_small_cache_takes_the_most_recent():
    with dnnact.Cache(2) as cache, pytest.warns(UserWarning, match="holds only 2 of 9"):
        assert dnnact.warm_up(VERSION_1) == 2
    assert [entry.op for entry in cache.entries()] == ["relu", "sum_to_shape"]


def test_entries_that_do_not_fit_are_still_checked(tmp_path):
    (tmp_path / "m.json").write_text(VERSION_1.read_text().replace('"tanh"', '"erf"'))
    with dnnact.Cache(2), pytest.raises(ValueError, match="entry 1: approximate must be"):
        dnnact.warm_up(tmp_path / "m.json")


@needs_onednn
@pytest.mark.resources
def test_only_what_fits_is_built(tmp_path):
    with dnnact.Cache(4000):
        for slope in range(4000):
            dnnact.leaky_relu(normal(8), slope, backend="simd")
        dnnact.save_manifest(tmp_path / "m.json")
    (tmp_path / "m.json").write_text((tmp_path / "m.json").read_text().replace("simd", "onednn"))
    done = run_python(f"""
        import resource, dnnact
        from tests.support.memory import resident
        resource.setrlimit(resource.RLIMIT_AS, (resident("VmSize") + 100 * 2**20, -1))
        with dnnact.Cache(16) as cache:
            print(dnnact.warm_up("{tmp_path}/m.json"), cache.entries()[0].params)
        with dnnact.Cache(4000) as cache:
            try:
                dnnact.warm_up("{tmp_path}/m.json")
            except MemoryError as error:
                print("too little memory" in str(error), cache.info().currsize)
    """)
    assert done.stdout == "16 {'negative_slope': 3999.0}\nTrue 0\n"
    assert "holds only 16 of 4000" in done.stderr


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444], ids=oct)
def test_saving_keeps_the_owner_and_the_mode(mode, tmp_path):
    path = tmp_path / "m.json"
    path.write_text("old")
    owner = (4321, 8765) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    path.chmod(mode)
    (tmp_path / "link").symlink_to(path)
    dnnact.save_manifest(tmp_path / "link")
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (*owner, mode)
    assert dnnact.warm_up(path) == 0


@needs_linux
def test_a_replaced_file_keeps_its_access_list(tmp_path):
    path, name = tmp_path / "m.json", "system.posix_acl_access"
    path.write_text("old")
    # The owner may write and user 4321 may read. The group and the others get nothing.
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *own) for own in entries)
    try:
        os.setxattr(path, name, access)
    except OSError:
        pytest.skip("this file system has no access lists")
    dnnact.save_manifest(path)
    assert os.getxattr(path, name) == access and dnnact.warm_up(path) == 0


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "m.json").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dnnact.save_manifest(tmp_path / "m.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match=r"missing/m\.json"):
        dnnact.save_manifest(tmp_path / "missing" / "m.json")


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.just("\ud800"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(data=st.data())
def test_fuzzed_files(data, tmp_path):
    document = node = json.loads(VERSION_1.read_text())
    key = "entries"
    for _ in range(data.draw(st.integers(0, 5))):
        if isinstance(node[key], dict | list) and node[key]:
            node = node[key]
            key = data.draw(
                st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
            )
    node[key] = data.draw(JSON)
    (tmp_path / "m.json").write_text(json.dumps(document))
    built = 0
    with dnnact.Cache() as cache, warnings.catch_warnings(), contextlib.suppress(ValueError):
        warnings.simplefilter("ignore")
        built = dnnact.warm_up(tmp_path / "m.json")
    assert cache.info()[:4] == (0, 0, 1024, built)
