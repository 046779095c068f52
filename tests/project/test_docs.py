"""The manual's examples run, its links lead somewhere, and the benchmark works."""

import json
import re
import subprocess
import sys

import pytest

import dnnact
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def marked(page):
    downloads = any(re.search("from_pretrained|MiniLM", example) for example in examples(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.large] * downloads)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DNNACT_CUDA_CACHE_DIR", str(tmp_path))
    assert any("assert" in example for example in examples(page))
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        anchors = [heading.lower().replace(" ", "-").replace("`", "") for heading in headings]
        assert not anchor or anchor in anchors


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    names = {name.removesuffix("_backward") for name in dir(dnnact) if not name.startswith("_")}
    assert [name for name in names if not re.search(rf"`(dnnact\.)?{name}[`(]", manual)] == []


@pytest.mark.resources
def test_the_benchmark_writes_its_results(tmp_path):
    options = ["--quick", "--filter", "^relu .* 64$|^gated", "--output", str(tmp_path / "results")]
    subprocess.run([sys.executable, "-m", "bench", *options], cwd=ROOT, check=True)
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [sorted(row["seconds"]) for row in rows] == [["copy", "dnnact", "torch"]] * 4
