"""Models that another build has exported. .ci/portability names their folder."""

import os
from pathlib import Path

import numpy as np
import pytest

import dnnact
import dnnact.text

FOLDER = Path(os.environ.get("DNNACT_TEST_EXPORTED", ""))
pytestmark = pytest.mark.skipif(not FOLDER.name, reason="only .ci/portability exports these")


def error_of(got, name):
    exact = np.load(FOLDER / "results.npz")[name]
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


def test_a_resnet():
    images = np.load(FOLDER / "results.npz")["images"]
    assert error_of(dnnact.load(FOLDER / "resnet")(images)["logits"], "logits") < 1e-5


@pytest.mark.parametrize(("precision", "bound"), [("float32", 1e-5), ("int8", 0.035)])
def test_an_embedder(precision, bound):
    model = dnnact.text.Embedder(FOLDER / precision)
    texts = np.load(FOLDER / "results.npz")["texts"].tolist()
    vectors = model.encode(texts)
    assert error_of(vectors, "vectors") < bound
    assert (model.encode(texts[1:2]) == vectors[1:2]).all()
