"""configure, the environment, and the command line."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnact
from dnnact import _core, _cpus, _settings
from dnnact._cli import commands
from tests.conftest import HAS_ONEDNN, needs_onednn, run_python


def test_configure_returns_what_restores_it():
    previous = dnnact.configure(
        cache_size=5, pool_bytes="2 gb", num_threads=3, backend="simd", cache_bytes="1.5 MiB"
    )
    assert dnnact.explain("relu", [1.0]).reason == "requested by name"
    assert dnnact.configure(**previous) == {
        "cache_size": 5,
        "pool_bytes": 2 * 10**9,
        "num_threads": 3,
        "backend": "simd",
        "cache_bytes": 3 * 2**19,
    }
    assert previous == {
        "cache_size": 1024,
        "pool_bytes": 2**29,
        "num_threads": _cpus.usable_cpus(),
        "backend": "auto",
        "cache_bytes": 2**29,
    }


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("pool_bytes", -1, ValueError),
        ("pool_bytes", "lots", ValueError),
        ("pool_bytes", 1.5, TypeError),
        ("cache_bytes", "-1 MiB", ValueError),
        ("num_threads", 0, ValueError),
        ("num_threads", 10**6, ValueError),
        ("num_threads", True, TypeError),
        ("backend", "gpu", ValueError),
    ],
)
def test_a_bad_setting_changes_nothing(name, value, error):
    before = dnnact.configure()
    with pytest.raises(error, match=f"^configure: {name} must be"):
        dnnact.configure(cache_size=7, **{name: value})
    assert dnnact.configure() == before and dnnact.cache_info().maxsize == 1024


def test_environment():
    env = {
        "DNNACT_CACHE_SIZE": " 9 ",
        "DNNACT_POOL_BYTES": "1.5MiB",
        "DNNACT_NUM_THREADS": "3",
        "DNNACT_BACKEND": "SIMD",
        "DNNACT_CACHE_BYTES": "2 kb",
    }
    done = run_python("import dnnact; print(*dnnact.configure().values())", env=env)
    assert done.stdout.split() == ["9", "1572864", "3", "simd", "2000"]


@pytest.mark.parametrize("padding", ["{}\r", "\t{}\t", " {}\r\n", "{}\xa0"], ids=ascii)
def test_every_variable_may_be_padded(padding, tmp_path):
    isa = _core.supported_isas()[0]
    values = {"CACHE_SIZE": 9, "POOL_BYTES": "1 KiB", "NUM_THREADS": 3, "BACKEND": "simd"}
    values |= {"MAX_ISA": isa, "CUDA_CACHE_DIR": tmp_path}
    done = run_python(
        """
        import dnnact.cuda
        settings = dnnact.configure()
        print(*map(settings.get, ["cache_size", "pool_bytes", "num_threads", "backend"]))
        folder = dnnact.cuda._compiler._folder()
        print(dnnact.explain("relu", 1.0).implementation, ascii(str(folder)))
        """,
        env={f"DNNACT_{name}": padding.format(value) for name, value in values.items()},
    )
    assert done.stdout == f"9 1024 3 simd\nsimd:{isa} '{tmp_path}'\n"


@pytest.mark.parametrize(
    "name", ["CACHE_SIZE", "CACHE_BYTES", "POOL_BYTES", "NUM_THREADS", "BACKEND", "MAX_ISA"]
)
def test_a_bad_variable_is_named(name):
    done = run_python("import dnnact", env={f"DNNACT_{name}": "plenty"}, check=False)
    assert re.search(f"\nValueError: DNNACT_{name}.*'plenty'", done.stderr)


@given(
    name=st.sampled_from(sorted(_settings._SETTINGS)),
    text=st.text(st.characters(codec="utf-8", exclude_characters="\0"))
    | st.from_regex(r"-?\d{1,40}(\.\d*)? ?[kKgG]?i?[bB]?", fullmatch=True),
)
def test_the_parser_takes_any_text(name, text, monkeypatch):
    monkeypatch.setenv(f"DNNACT_{name.upper()}", text)
    try:
        value = _settings._from_environment(name, None)
    except ValueError as error:
        assert f"DNNACT_{name.upper()}" in str(error)
    else:
        dnnact.configure(**{name: value})
        assert value is None or dnnact.configure()[name] == value


@pytest.mark.parametrize(
    ("membership", "files", "omp", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, "", 3),
        ("0::/", {"cpu.max": "50000 100000"}, "", 1),
        (
            "4:cpu,cpuacct:/gone",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            "",
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", 16),
        ("", {}, "6,2", 6),
        ("", {}, "99", 16),
    ],
)
def test_usable_cpus(membership, files, omp, expected, tmp_path, monkeypatch):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr("dnnact._core.allowed_cpus", lambda: [*range(16)])
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    assert _cpus.usable_cpus(tmp_path) == expected


def test_available_backends_are_those_that_work():
    working = []
    for name in ("auto", "onednn", "simd", "cuda"):
        with contextlib.suppress(dnnact.UnsupportedError):
            dnnact.relu(np.ones(1, np.float32), backend=name)
            working.append(name)
    assert dnnact.available_backends() == working


def test_info_command():
    done = run_python("import sys; sys.argv[1:] = ['info']; import dnnact.__main__")
    assert re.search(r"backends +auto.*\nisa +\w+", done.stdout)


def test_explain_command(capsys):
    assert (
        commands.main(
            [
                "explain",
                "bias_activation",
                "8x3",
                "3",
                "activation=elu",
                "alpha=2",
                "--dtype",
                "bfloat16",
            ]
        )
        == 0
    )
    assert re.search(
        r"'alpha': 2.0.*bfloat16.*\(\(8, 3\), \(3,\)\).*simd.*reason", capsys.readouterr().out, re.S
    )
    assert commands.main(["explain", "add", "2", "3"]) == 2
    assert "do not broadcast" in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["auto", "simd", pytest.param("onednn", marks=needs_onednn)])
def test_demo_learns_the_digits(backend, capsys):
    assert commands.main(["demo", "--epochs", "10", "--backend", backend]) == 0
    output, progress = capsys.readouterr()
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[0]) > 95 and "/10" in progress
    convolves = HAS_ONEDNN and backend != "simd"
    assert ("conv(" in output) == ("onednn" in output) == convolves
    assert "hits saved" in output and dnnact.cache_info().backward_hits > 200


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        ("torch", "dnnact.torch", "torch"),
        ("prometheus_client", "dnnact.prometheus", "prometheus"),
        ("cuda", "dnnact.relu([1.0], backend='cuda')", "cuda"),
    ],
)
def test_a_missing_extra_is_named(missing, use, extra):
    done = run_python(
        f"import sys; sys.modules['{missing}'] = None; import dnnact; {use}", check=False
    )
    assert f"dnnact's '{extra}' extra" in done.stderr.splitlines()[-1]


def test_import_loads_no_integration():
    done = run_python(
        "import sys; at_start = {*sys.modules}; import dnnact; dnnact.relu([1]); "
        "print({'torch', 'jax', 'cuda', 'prometheus_client'} & {*sys.modules} - at_start)"
    )
    assert done.stdout == "set()\n"


@needs_onednn
@pytest.mark.parametrize("prefix", ["ONEDNN", "DNNL"])
def test_onednns_default_math_mode_reaches_no_primitive(prefix):
    """Only some processors act on the mode, but oneDNN's log shows it on all of them."""
    done = run_python(
        """
        import numpy as np, dnnact
        x = np.ones((2, 32, 32, 32), np.float32)
        for op, *rest in [("linear", x[0, 0]), ("conv", x[0, :, :, :9].reshape(32, 32, 3, 3)),
                          ("gelu",), ("mul", x), ("softmax",), ("layer_norm",)]:
            y = dnnact.forward(op, x, *rest, backend="onednn")
            if op in ("linear", "conv", "gelu"):
                dnnact.backward(y, y)
        """,
        env={f"{prefix}_DEFAULT_FPMATH_MODE": "BF16", "ONEDNN_VERBOSE": "1"},
    )
    for word in ("inner_product", "convolution", "eltwise", "softmax", "backward_weights"):
        assert f",{word}," in done.stdout
    assert not [line for line in done.stdout.splitlines() if ",exec," in line and "fpmath" in line]
