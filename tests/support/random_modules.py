"""Seeded random modules. Every value in one has the input's shape, so any statement fits."""

import copy
import random

import torch
from torch import nn
from torch.nn import functional

from tests.support.networks import randomized

# Each makes a value from earlier ones, `a` and `b`, or edits one. `m` is a child, new or shared.
_ANY = [
    *["{m}({a})"] * 14,
    *("{a} + {b}", "{a} + {b}", "{b} + {m}({a})", "{a} * {b}", "functional.silu({a}) * {b}"),
    *("functional.gelu({a})", "{a}.relu()", "{a} * torch.sigmoid({a})", "{a} + {b}[:1]"),
    *("{m}({a}); {new} += {b}", "{a}.add_({b}.clone())", "{a}.mul_(0.5)", "{a}.relu_()"),
    *("functional.relu({a}, inplace=True)", "{a}[:]", "{a}.contiguous()", "{a}.detach() + {b}"),
    *("{a}.transpose(0, -1).contiguous().transpose(0, -1)", "{a}[:1].expand({a}.shape)"),
    *("{a}.reshape(-1).view({a}.shape)", "{a}.view(-1).view({a}.shape)", "{a}.softmax(1)"),
]
_STATEMENTS = {
    "rows": [
        "functional.linear({a}, self.weight, self.bias)",
        "{a} @ self.weight",
        "{a} @ self.weight.t() + self.bias",
        "torch.addmm(self.bias, {a}.reshape(-1, self.size), self.weight).view({a}.shape)",
        "self.bias * ({a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 0.1))",
        "functional.layer_norm({a}, (self.size,), self.bias, None, 0.1)",
    ],
    "images": [
        "functional.conv2d({a}, self.weight, self.bias, padding=1)",
        "functional.max_pool2d({a}, 3, 1, 1)",
        "{a}.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)",
    ],
}
_ACTIVATIONS = [
    *(nn.ReLU(), nn.ReLU(True), nn.GELU(), nn.SiLU(), nn.SiLU(True), nn.Tanh(), nn.ReLU6(True)),
    *(nn.Hardswish(), nn.LeakyReLU(0.1, True), nn.PReLU(), nn.Dropout(0.3), nn.Identity()),
]


def _layers(draw, kind, size):
    bias = draw.random() < 0.7
    if kind == "rows":
        norm = draw.choice([nn.LayerNorm, nn.RMSNorm])(size, eps=0.1)
        return nn.Linear(size, size, bias), norm
    kernel, groups = draw.choice([1, 3]), draw.choice([1, 1, size])
    padding = draw.choice([kernel // 2, kernel // 2, "same"])
    conv = nn.Conv2d(size, size, kernel, padding=padding, groups=groups, bias=bias)
    return conv, nn.BatchNorm2d(size, eps=0.1, affine=draw.random() < 0.8)


def _child(draw, kind, size, depth):
    product, norm = _layers(draw, kind, size)
    activation, share = copy.deepcopy(draw.choice(_ACTIVATIONS)), draw.random()
    if share < 0.15 and depth:
        return _module(draw, kind, size, depth - 1)
    if share < 0.5:
        return nn.Sequential(product, *[m for m in (norm, activation) if draw.random() < 0.7])
    return draw.choice([product, product, norm, activation])


def _module(draw, kind, size, depth):
    children, lines, names = [], [], ["v0"]
    for i in range(1, draw.randint(3, 8)):
        statement = draw.choice(_ANY + _STATEMENTS[kind] * 2)
        is_shared = children and draw.random() < 0.2
        if "{m}" in statement and not is_shared:
            children.append(_child(draw, kind, size, depth))
        m = f"self.m{draw.randrange(len(children)) if is_shared else len(children) - 1}"
        a = names[-1] if draw.random() < 0.8 else draw.choice(names)
        lines.append(f"v{i} = " + statement.format(a=a, b=draw.choice(names), m=m, new=f"v{i}"))
        names.append(f"v{i}")
    source = "\n    ".join(["def forward(self, v0):", *lines, f"return {names[-1]}"])
    scope = {"torch": torch, "functional": functional, "__name__": __name__}
    exec(source, scope)
    members = {"forward": scope["forward"], "extra_repr": lambda _: source}
    module = type("Random", (nn.Module,), members)()
    shape = (size, size) if kind == "rows" else (size, size, 3, 3)
    module.weight = nn.Parameter(torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5)
    module.bias, module.size = nn.Parameter(torch.randn(size)), size
    for i, child in enumerate(children):
        module.add_module(f"m{i}", child)
    return module


def random_model(kind, seed):
    """A model in eval mode, and a function that draws an input for it."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    size = draw.choice([1, 3, 8, 8, 17])
    model = randomized(_module(draw, kind, size, 2))
    products = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    if len(products) > 1 and products[0].weight.shape == products[-1].weight.shape:
        products[-1].weight = products[0].weight
    if kind == "images" and draw.random() < 0.2:
        model.to(memory_format=torch.channels_last)
    for parameter in model.parameters():
        parameter.requires_grad_(draw.random() < 0.9)

    def draw_input():
        """It comes as a function of the dtype, since a copy would not keep every stride."""
        if kind == "rows":  # enough for a packed weight, at times
            shape = [*draw.choice([[1], [5], [1, 1], [2, 1], [1, 7], [2, 3], [2, 50]]), size]
        else:
            shape = [draw.choice([1, 2, 3]), size, draw.choice([1, 4, 5]), draw.choice([1, 4, 6])]
        order = draw.choice([[*range(len(shape))], draw.sample(range(len(shape)), len(shape))])
        order = [0, 2, 3, 1] if kind == "images" and draw.random() < 0.3 else order
        values, step = torch.randn([shape[axis] for axis in order]), draw.choice([1, 1, 1, 2])

        def make(dtype):
            spread = values.to(dtype).repeat_interleave(step, -1)[..., ::step]
            return spread.permute([order.index(axis) for axis in range(len(shape))])

        return make

    return model, draw_input
