"""Real architectures, at other sizes than the example's."""

import numpy as np
import pytest
import torch

import dnnact
import dnnact.torch as dt
from tests.conftest import run_python
from tests.support import pretrained
from tests.support.architectures import ARCHITECTURES, inputs_for, tiny
from tests.support.int8 import relative_error
from tests.support.networks import IS_TORCH_2_6, in_float64

pytestmark = pytest.mark.timeout(600)


def assert_agrees(model, module, given):
    got, expected = model(**given), in_float64(module, given)
    assert type(got) is dict and list(got) == list(expected)
    for name, exact in expected.items():
        assert got[name].dtype == torch.float32 and got[name].is_contiguous()
        assert (got[name] - exact).abs().max() < 1e-4 * exact.abs().max()


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_an_architecture_has_a_free_batch_and_length(name):
    if IS_TORCH_2_6 and name == "DebertaV2Model":
        pytest.skip("torch 2.6 traces its positions wrongly, so it is refused")
    module = tiny(name)
    model = dt.export(module, kwargs=inputs_for(module, 2))
    is_text = module.main_input_name == "input_ids"
    for spec in model.inputs:
        assert spec.shape == (None, None) if is_text else spec.shape[:2] == (None, 3)
    for batch, length in [(3, 17), (1, 5), (1, 1), (2, 40)] if is_text else [(3, 1), (1, 1)]:
        assert_agrees(model, module, inputs_for(module, batch, length))


@torch.no_grad()
@pytest.mark.skipif(IS_TORCH_2_6, reason="its tracer holds an image to the example's parity")
def test_a_convolutional_model_takes_other_images():
    module = tiny("ResNetForImageClassification")
    model = dt.export(module, kwargs=inputs_for(module, 1))
    assert model.inputs[0].shape == (None, 3, None, None)
    assert_agrees(model, module, {"pixel_values": torch.randn(2, 3, 51, 90)})


@torch.no_grad()
def test_an_example_without_padding_still_obeys_a_mask():
    module = tiny("BertModel")
    model = dt.export(module, kwargs=inputs_for(module, 1, 4))
    assert_agrees(model, module, inputs_for(module, 4, 9))
    with pytest.raises(ValueError, match="axis 1 of input_ids must be at most 512"):
        model(**inputs_for(module, 1, 513))


def test_a_cache_of_keys_and_values_is_refused():
    module = tiny("Qwen3Model", use_cache=True)
    with pytest.raises(dnnact.UnsupportedError, match="use_cache=False"):
        dt.export(module, kwargs=inputs_for(module, 2))


@pytest.mark.large
@torch.no_grad()
def test_minilm_in_int8_is_small_and_runs_where_pytorch_cannot_be_imported(tmp_path):
    module, tokens = pretrained.minilm(), pretrained.text_tokens(pretrained.MINILM, 3, 50)
    dt.export(module, (pretrained.tokens(1, 8),), precision="int8").save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 0.3 * sum(w.nbytes for w in module.parameters())
    np.save(tmp_path / "tokens.npy", tokens.numpy())
    run_python(
        f"""
        import os, sys
        sys.modules["torch"] = None
        import dnnact, numpy as np
        os.chdir({str(tmp_path)!r})
        np.save("states.npy", dnnact.load("model")(np.load("tokens.npy"))["last_hidden_state"])
        """
    )
    assert relative_error(np.load(tmp_path / "states.npy"), module(tokens)[0]) < 0.035
