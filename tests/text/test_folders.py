"""Saved folders and pickles, and the command that writes a folder."""

import json
import pickle
import shutil

import numpy as np
import pytest

from dnnact._cli.commands import main
from dnnact._cli.texts import read_texts
from dnnact.text import Embedder, Reranker
from tests.conftest import needs_torch, run_python
from tests.support.int8 import relative_error
from tests.support.text_folders import EMBEDDER, FOLDERS, PAIRS, RERANKER, TEXTS


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EMBEDDER, tmp_path / "a folder")


def test_version_1_opens():
    expected = np.load(FOLDERS / "results.npz")
    for model in (Embedder(EMBEDDER), pickle.loads((FOLDERS / "embedder.pickle").read_bytes())):
        assert (model.dimension, model.max_seq_length, model.precision) == (64, 128, "int8")
        assert (
            relative_error(model.encode(TEXTS, prompt_name="query"), expected["embeddings"]) < 0.02
        )
    np.testing.assert_allclose(Reranker(RERANKER).predict(PAIRS), expected["scores"], atol=0.02)


def test_saving_and_pickling_keep_the_bits(tmp_path):
    model = Reranker(RERANKER)
    Embedder(EMBEDDER).save(tmp_path / "new" / "folder")
    model.save(tmp_path / "new" / "folder")
    for copy in (Reranker(tmp_path / "new" / "folder"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(PAIRS), model.predict(PAIRS))


@pytest.mark.resources
def test_neither_pytorch_nor_the_server_is_imported():
    run_python(f"""
        import sys, dnnact
        assert dnnact.text.Embedder({str(EMBEDDER)!r}).encode(["a", "b c"]).shape == (2, 64)
        assert not {{"torch", "transformers", "starlette"}} & set(sys.modules)
        sys.modules["torch"] = None
        try:
            dnnact.text.Embedder("some/name")
        except ImportError as error:
            assert "PyTorch" in str(error) and "'export' extra" in str(error), error
        else:
            raise AssertionError
    """)


def test_a_folder_keeps_its_precision_and_its_kind():
    assert Embedder(EMBEDDER, precision="int8").precision == "int8"
    for keywords in ({"precision": "bfloat16"}, {"exact": ["pooler"]}):
        with pytest.raises(ValueError, match="was saved in int8, which it keeps"):
            Embedder(EMBEDDER, **keywords)
    with pytest.raises(ValueError, match="is a reranker; use Reranker"):
        Embedder(RERANKER)
    with pytest.raises(ValueError, match="is a file; give the model's folder"):
        Embedder(EMBEDDER / "model.safetensors")


def test_saving_spares_a_hugging_face_model(tmp_path):
    (tmp_path / "model.safetensors").write_text("weights")
    with pytest.raises(ValueError, match="that is not dnnact's"):
        Embedder(EMBEDDER).save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["weights"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_an_editor_saves_them(folder, encoding):
    text = (folder / "dnnact.json").read_text().replace('length": 128', 'length": 20')
    (folder / "dnnact.json").write_text(text, encoding, newline="\r\n")
    assert Embedder(folder).max_seq_length == 20


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "needs a newer dnnact"),
        ({"format": "other"}, "not that of a dnnact text model"),
        ({"max_seq_length": 2}, "leaves no room"),
        ({"max_seq_length": "long"}, r"Expected `int`.*max_seq_length"),
        ({"max_seq_lenght": 8}, "unknown field `max_seq_lenght`"),
        ({"dimension": 65}, "do not fit its model"),
        ({"template": []}, "0 places for texts"),
        ({"default_prompt_name": "absent"}, "none of its prompts"),
    ],
)
def test_bad_settings(folder, change, words):
    settings = folder / "dnnact.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    with pytest.raises(ValueError, match=words):
        Embedder(folder)


@pytest.mark.parametrize("name", ["dnnact.json", "tokenizer.json", "model.safetensors"])
def test_a_file_that_is_cut_short(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"cannot open the text model .*{name}"):
        Embedder(folder)


def test_files_of_two_models_do_not_mix(folder):
    shutil.copy(RERANKER / "model.safetensors", folder)
    with pytest.raises(ValueError, match="belongs to another model"):
        Embedder(folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match=r"tokenizer\.json is missing"):
        Embedder(folder)


def test_a_file_of_texts_as_users_save_it(tmp_path):
    path = tmp_path / "texts.txt"
    for stored in ("één\ntwo", "\ufeff\r\néén \r\n\r\n \r\ntwo\r\n", "één\rtwo\r"):
        path.write_bytes(stored.encode())
        assert read_texts(path) == ["één", "two"]
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path.write_bytes("één".encode(encoding))
        with pytest.raises(ValueError, match=r"texts\.txt is not UTF-8"):
            read_texts(path)
    path.write_text("\n\n")
    with pytest.raises(ValueError, match="has no text"):
        read_texts(path)


@needs_torch
def test_the_export_command(tmp_path, capsys):
    from tests.support.text_models import save_reranker

    source, texts = save_reranker(tmp_path / "original"), tmp_path / "texts.txt"
    texts.write_text("one text\nanother\nand a third\n")
    assert main(["export", source, source]) == 2
    assert "choose another folder" in capsys.readouterr().err
    options = ["--precision", "INT8", "--exact", "*.pooler", "--texts", str(texts)]
    assert main(["export", source, str(tmp_path / "saved"), *options]) == 0
    printed = capsys.readouterr().out
    assert "0.1 MiB in int8" in printed and "On 3 texts" in printed
    assert 0 < float(printed.partition("original is ")[2].partition(",")[0]) < 0.3
    assert Reranker(tmp_path / "saved").precision == "int8"
