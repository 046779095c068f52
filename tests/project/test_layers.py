"""C++ includes point down only. import-linter holds the Python layers."""

import re

from tests.conftest import ROOT

# Lowest first. Folders on one level do not know each other.
LEVELS = [
    {"base", "math"},
    {"runtime"},
    {"cache"},
    {"simd", "onednn", "cuda"},
    {"ops"},
    {"call"},
    {"program"},
    {"python"},
]
LEVEL_OF = {folder: level for level, folders in enumerate(LEVELS) for folder in folders}
SOURCES = [path for path in (ROOT / "src_cpp").rglob("*") if path.suffix in (".h", ".cpp", ".cuh")]


def folder_of(path):
    return path.relative_to(ROOT / "src_cpp").parts[0]


def test_includes_point_down():
    edges = {
        (folder_of(path), included)
        for path in SOURCES
        for included in re.findall(r'^#include "(\w+)/', path.read_text(), re.M)
    }
    assert ("python", "cache") in edges
    assert [(a, b) for a, b in edges if a != b and LEVEL_OF[a] <= LEVEL_OF[b]] == []


def test_only_the_binding_knows_python():
    users = {
        folder_of(path) for path in SOURCES if re.search("pybind11|PyObject", path.read_text())
    }
    assert users == {"python"}
