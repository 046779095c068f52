"""Free axes, and modules that branch on sizes: the answer is the module's, or a refusal."""

import itertools

import pytest
import torch
from torch import nn
from torch.export import Dim

import dnnact
import dnnact.torch as dt
from tests.standalone.modules import Encoder, Function, texts

SIZES = [*itertools.product([1, 2, 3, 4, 7], repeat=2)]


def taken_by(model, module):
    """The sizes that the model takes. It must be right for each."""
    taken = set()
    for shape in SIZES:
        x = torch.randn(shape)
        try:
            y = model(x)
        except ValueError as error:
            assert "of x must be" in str(error) and str(shape) in str(error)
        else:
            torch.testing.assert_close(y, module(x))
            taken.add(shape)
    return taken


@pytest.mark.parametrize("example", [(1, 1), (1, 4), (3, 3)])
def test_an_axis_is_free_whatever_its_size_in_the_example(example):
    module = Function(lambda _, x: (x.t().reshape(-1) * x.shape[1]).cumsum(0)[-1:] + x.mean(1))
    assert taken_by(dt.export(module, (torch.randn(example),)), module) == set(SIZES)


BRANCHES = {
    "one": lambda _, x: x + 1 if x.shape[0] == 1 else x * 2,
    "not one": lambda _, x: x[0] if len(x) > 1 else x[-1] * 3,
    "one column": lambda _, x: x.roll(1, 0) if x.shape[1] == 1 else x.roll(2, 0),
    "long": lambda _, x: x.relu() if x.shape[1] > 3 else x.tanh(),
    "even": lambda _, x: x[:, ::2] if x.shape[1] % 2 == 0 else x[:, 1::2],
    "square": lambda _, x: x + x.t() if x.shape[0] == x.shape[1] else x + x,
    "numel": lambda _, x: x / 2 if x.numel() < 7 else x / 3,
    "squeeze": lambda _, x: x.squeeze().sum(0),
    "squeeze one": lambda _, x: x.squeeze(0).sum(-1),
    "loop": lambda _, x: sum(row * i for i, row in enumerate(x)),
    "min": lambda _, x: x[:, : min(x.shape[1], 3)] * max(x.shape[0], 2),
    "root": lambda _, x: x * x.shape[1] ** -0.5,
    "layout": lambda _, x: x * 2 if x.t().is_contiguous() else x * 3,
}


@pytest.mark.parametrize("example", [(1, 1), (1, 4), (3, 2)])
@pytest.mark.parametrize("name", BRANCHES)
def test_no_size_gets_another_branch(name, example):
    module = Function(BRANCHES[name])
    assert example in taken_by(dt.export(module, (torch.randn(example),)), module)


def test_a_refusal_names_the_input_the_axis_and_the_rule():
    module = Function(BRANCHES["long"])
    model = dt.export(module, (torch.randn(2, 5),))
    assert taken_by(model, module) == {shape for shape in SIZES if shape[1] > 3}
    with pytest.raises(ValueError, match=r"axis 1 of x must be (more than 3|at least 4)"):
        model(torch.ones(2, 3))
    model = dt.export(Encoder(), texts(2, 4))
    with pytest.raises(ValueError, match="axis 1 of tokens must be at most 20"):
        model(*texts(2, 21))
    with pytest.raises(ValueError, match=r"axis 1 of mask must be.* tokens\.shape\[1\]"):
        model(texts(2, 5)[0], texts(2, 6)[1])
    with pytest.raises(ValueError, match="axis 0 of tokens must be at least 1"):
        model(*texts(0, 5))
    with pytest.raises(ValueError, match="tokens must have 2 axes"):
        model(*(x[0] for x in texts(1, 5)))


@pytest.mark.parametrize(
    ("dynamic_shapes", "shape", "allows"),
    [
        ({"x": None}, (3, 4), lambda rows, columns: (rows, columns) == (3, 4)),
        ({"x": {0: Dim("rows")}}, (None, 4), lambda _, columns: columns == 4),
        (((Dim.STATIC, Dim.AUTO),), (3, None), lambda rows, _: rows == 3),
        (({0: Dim("rows", min=2, max=4)},), (None, 4), lambda r, c: 2 <= r <= 4 and c == 4),
    ],
)
def test_dynamic_shapes_choose_the_free_axes(dynamic_shapes, shape, allows):
    module = Function(lambda _, x: x.exp())
    model = dt.export(module, (torch.randn(3, 4),), dynamic_shapes=dynamic_shapes)
    assert model.inputs[0].shape == shape
    assert taken_by(model, module) == {own for own in SIZES if allows(*own)}


def test_an_axis_that_the_module_fixes_cannot_be_freed():
    with pytest.raises(dnnact.UnsupportedError, match="axis 1 of input, but the module fixes it"):
        dt.export(nn.Linear(4, 2), (torch.ones(3, 4),), dynamic_shapes=({1: Dim("depth")},))
