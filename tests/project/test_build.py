import platform
import runpy

import pytest

from tests.conftest import ROOT

pytest.importorskip("scikit_build_core")
requirements = runpy.run_path(ROOT / "src_cpp/onednn/build_backend.py")["onednn_requirements"]


@pytest.mark.parametrize(
    ("machine", "libc", "settings", "environment", "has_wheels"),
    [
        ("x86_64", "glibc", None, "", True),
        ("x86_64", "", None, "", False),  # musl
        ("aarch64", "glibc", None, "", False),
        ("x86_64", "glibc", {"cmake.define.DNNACT_ONEDNN": "off"}, "", False),
        ("x86_64", "glibc", {"cmake.define.DNNACT_ONEDNN": "system"}, "", False),
        ("x86_64", "glibc", None, "DNNACT_WERROR=ON;DNNACT_ONEDNN=OFF", False),
    ],
)
def test_onednns_wheels_are_required_only_where_they_serve(
    machine, libc, settings, environment, has_wheels, monkeypatch
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "libc_ver", lambda: (libc, ""))
    monkeypatch.setenv("SKBUILD_CMAKE_DEFINE", environment)
    assert any("onednn" in line for line in requirements(settings)) == has_wheels


def test_macos_needs_nothing_of_linuxs(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert requirements() == []
