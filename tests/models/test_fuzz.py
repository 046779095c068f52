"""Random modules through random histories, against plain copies in float32 and float64."""

import contextlib
import copy
import os
import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import dnnact
import dnnact.torch as dt
from tests.conftest import needs_onednn
from tests.support.networks import compiled, operations
from tests.support.random_modules import random_model

EXAMPLES = int(os.environ.get("DNNACT_TEST_EXAMPLES", "200"))
FIRST_SEED = int(os.environ.get("DNNACT_TEST_SEED", "0"))


class Subject:
    """One of the copies. It notes all that its user could see."""

    checkpoints = True

    def __init__(self, model, dtype, notes_strides, prepare=lambda model: model):
        self.notes_strides = notes_strides
        self.model, self.dtype = copy.deepcopy(model).to(dtype), dtype
        self.call, self.hooks, self.seen = prepare(self.model), [], []

    def _note(self, x, y):
        shares = y.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
        hooked, self.seen = self.seen, []
        tensors = [y, x, *hooked]
        layout = [shares, y.requires_grad, *(t.shape for t in tensors)]
        layout += [t.stride() for t in tensors if self.notes_strides]
        return layout, [t.detach().clone() for t in (*tensors, *self.model.buffers())]

    def infer(self, draw, make):
        with draw.choice([torch.no_grad, torch.inference_mode])():
            return self._note(x := make(self.dtype), self.call(x))

    def differentiate(self, draw, make):
        leaf = make(self.dtype).requires_grad_(draw.random() < 0.7)
        x = leaf.clone() if draw.random() < 0.7 else leaf
        modes = [contextlib.nullcontext()] * 3 + [FlopCounterMode(display=False)]
        with draw.choice(modes):
            if (recomputes := draw.random() < 0.4) and self.checkpoints:
                y = checkpoint(lambda x: self.call(x.clone()), x, use_reentrant=False)
            else:
                y = self.call(x.clone() if recomputes else x)
        layout, values = self._note(x, y)
        if not recomputes and draw.random() < 0.3:
            x.detach().add_(1)
        sources = [t for t in (leaf, *self.model.parameters()) if t.requires_grad]
        if not y.requires_grad:
            return layout, values
        weights = torch.arange(y.numel()).sin().view(y.shape)
        with draw.choice(modes):
            found = torch.autograd.grad((y * weights).sum(), sources, allow_unused=True)
        self.seen = []
        return layout, values + [torch.zeros(()) if g is None else g for g in found]

    def flip(self, draw, _):
        module = self.model if draw.random() < 0.7 else draw.choice([*self.model.modules()])
        module.train(draw.random() < 0.4)

    def hook(self, draw, _):
        module = draw.choice([*self.model.modules()])
        if self.hooks and draw.random() < 0.4:
            self.hooks.pop().remove()
        elif draw.random() < 0.5:
            self.hooks.append(module.register_forward_hook(lambda *call: self.seen.append(call[2])))
        else:
            self.hooks.append(module.register_forward_pre_hook(lambda _, inputs: inputs[0] * 0.5))
        if self.call is not self.model:  # Dynamo does not look for new hooks
            torch.compiler.reset()

    def reload(self, draw, _):
        state = self.model.state_dict()
        new = {k: v * 0.75 if v.is_floating_point() else v for k, v in state.items()}
        if draw.random() < 0.5:
            self.model.load_state_dict(new)
        else:
            name = draw.choice([*state])
            state[name].data.copy_(new[name])


def outcome(subject, action, seed, make):
    torch.manual_seed(seed)
    return getattr(subject, action)(random.Random(seed), make)


def assert_alike(got, plain, exact):
    assert got[0] == plain[0]
    for ours, theirs, true in zip(got[1], plain[1], exact[1], strict=True):
        assert ours.dtype == theirs.dtype
        # An ill-conditioned model shows in PyTorch's own error.
        bound = 2e-4 * (1 + true.abs().max()) + 20 * (theirs - true).abs().max()
        assert (ours - true).abs().max() <= bound


def play(kind, seed, way):
    model, draw_input = random_model(kind, seed)
    draw = random.Random(seed)
    freeze = draw.random() < 0.7
    ways = {
        "optimize": lambda model: dt.optimize(model, freeze=freeze),
        "compile": lambda model: compiled(model, freeze),
    }
    # A program's results have the strides that tracing recorded, which the other fuzzer checks.
    notes_strides = way == "optimize"
    ours = Subject(model, torch.float32, notes_strides, ways[way])
    dtypes = torch.float32, torch.float64, torch.float32
    others = [Subject(model, dtype, notes_strides) for dtype in dtypes]
    # In a checkpoint, PyTorch does not notice that a saved tensor is edited, and is itself wrong.
    others[2].checkpoints = False
    actions = ["infer"] * 3 + ["differentiate"] * 2 + ["flip", "hook", "reload"]
    for step in range(10 if way == "optimize" else 5):
        action = draw.choice(actions) if step else "infer"
        call = action, draw.getrandbits(32), draw_input()
        try:
            plain, exact, _ = (outcome(subject, *call) for subject in others)
        except (RuntimeError, ValueError) as error:
            # dnnact may save less for backward, and so allow an edit that PyTorch refuses.
            if action == "infer" and (notes_strides or "stride" not in str(error)):
                with pytest.raises((RuntimeError, ValueError)):
                    outcome(ours, *call)
            return
        try:
            got = outcome(ours, *call)
            if plain is not None:
                assert_alike(got, plain, exact)
        except Exception as error:
            raise AssertionError(f"seed {seed}, step {step} ({action}) of\n{model}") from error


@pytest.mark.timeout(0)
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("way", ["optimize", "compile"])
@pytest.mark.parametrize("kind", ["rows", pytest.param("images", marks=needs_onednn)])
def test_random_modules(kind, way):
    count, ran, used = EXAMPLES // (1 if way == "optimize" else 10), 0, set()
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        dnnact.cache_clear()
        play(kind, seed, way)
        ran, used = ran + bool(operations()), used | operations()
    assert ran > count * 0.6
    assert any(name.startswith(("linear:", "conv:")) for name in used) == (way == "compile")


@pytest.mark.timeout(0)
@pytest.mark.parametrize("kind", ["rows", "images"])
@torch.no_grad()
def test_exported_modules_are_right_or_refuse(kind):
    count, answers = EXAMPLES // 20, 0
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        module, draw_input = random_model(kind, seed)
        example, *others = (draw_input()(torch.float32).contiguous() for _ in range(12))
        try:
            model = dt.export(module, (example,))
        except dnnact.UnsupportedError as error:
            assert "writes to" in str(error) or "view" in str(error), f"seed {seed}"
            continue
        for x in (example, *others):
            try:
                got = model(x)
            except ValueError:
                assert x is not example, f"seed {seed}"
                continue
            plain, exact = module(x.clone()), copy.deepcopy(module).double()(x.double())
            try:
                assert_alike((got.shape, [got]), (plain.shape, [plain]), (None, [exact]))
            except AssertionError as error:
                raise AssertionError(f"seed {seed}, on {x.shape}, of\n{module}") from error
            answers += 1
    assert answers > 2 * count
