"""Seeded random graphs of all that a program can do, on tensors of any shape, layout and dtype."""

import operator
import random

import torch
from torch.fx import Graph
from torch.fx.node import map_arg
from torch.nn import functional

_SIZES = [1, 1, 2, 3, 4, 6, 9, 34]
_ACTIVATIONS = "relu relu6 gelu silu sigmoid tanh hardswish hardtanh leaky_relu elu mish written"


class RandomGraph:
    """It runs as it grows, so most statements fit. One that raises is the last, and the result."""

    def __init__(self, seed, dtype):
        self.draw, self.dtype = random.Random(seed), dtype
        self.wide = torch.promote_types(dtype, torch.float32)
        torch.manual_seed(seed)
        self.graph, self.values, self.inputs = Graph(), {}, []
        rank = self.draw.choice([1, 2, 3, 3, 4, 4, 4, 4, 5])
        x, made = self.input(self.sizes(rank)), []
        statements = [getattr(self, name) for name in dir(self) if name.startswith("some_")]
        for step in range(self.draw.randint(2, 9)):
            chosen = self.draw.choice(statements if step else [self.some_layer])
            try:
                y = chosen(x, self.values[x])
            except (RuntimeError, IndexError, ValueError):
                x = [*self.graph.nodes][-1]
                break
            if y is not None and 0 < self.values[y].numel() < 200_000:
                made.append(y)
                x = y if self.draw.random() < 0.85 else self.draw.choice(made)
        self.graph.output([x, *self.draw.sample(made, min(len(made), self.draw.randrange(3)))])

    def sizes(self, rank):
        sizes = [self.draw.choice(_SIZES) for _ in range(rank)]
        return sizes if torch.Size(sizes).numel() < 5000 else self.sizes(rank)

    def input(self, shape, odd=0.4, dtype=None, scale=1.0):
        draw, axes = self.draw, [*range(len(shape))]
        order = draw.sample(axes, len(axes)) if draw.random() < odd else axes
        order = [0, *axes[2:], 1] if len(axes) > 2 and draw.random() < odd / 2 else order
        x = (scale * torch.randn([shape[axis] for axis in order])).to(dtype or self.dtype)
        if shape and draw.random() < odd / 3:
            x = x.repeat_interleave(2, -1)[..., ::2]
        with self.graph.inserting_after([None, *self.inputs][-1] or self.graph._root):
            node = self.graph.placeholder(f"x{len(self.inputs)}")
        self.values[node] = x.permute([order.index(axis) for axis in axes])
        self.inputs.append(node)
        return node

    def weight(self, *shape):
        node = self.input(shape, 0.1, scale=torch.Size(shape[1:]).numel() ** -0.5)
        self.values[node] = torch.nn.Parameter(self.values[node], requires_grad=False)
        node.meta["frozen"] = self.draw.random() < 0.5
        return node

    def call(self, target, *args, **kwargs):
        op = "call_method" if isinstance(target, str) else "call_function"
        node = self.graph.create_node(op, target, args, kwargs)
        args, kwargs = map_arg((args, kwargs), self.values.__getitem__)
        self.values[node] = (getattr(torch.Tensor, target) if op == "call_method" else target)(
            *args, **kwargs
        )
        return node

    def axis(self, value, more=0):
        """At times, one that it lacks."""
        rank = max(value.dim() + more, 1) + (self.draw.random() < 0.02)
        return self.draw.randrange(-rank, rank)

    def some_layer(self, x, value):
        layers = [self.some_linear, self.some_norm, self.some_activation]
        return self.draw.choice(layers + [self.some_conv] * 4 * (value.dim() > 2))(x, value)

    def some_linear(self, x, value):
        depth, columns = [1, *value.shape][-1], self.draw.choice(_SIZES)
        bias = self.weight(columns) if self.draw.random() < 0.6 else None
        if self.draw.random() < 0.7:
            return self.call(functional.linear, x, self.weight(columns, depth), bias)
        if bias is not None and value.dim() == 2:
            return self.call(torch.addmm, bias, x, self.weight(depth, columns))
        return self.call(operator.matmul, x, self.weight(depth, columns))

    def some_conv(self, x, value):
        if not 2 < value.dim() < 6:
            return None
        draw, channels, rank = self.draw, value.shape[1], value.dim() - 2
        kernel, groups = draw.choice([1, 3]), draw.choice([1, 1, channels])
        filters = groups * draw.choice([1, 2, 5])
        weight = self.weight(filters, channels // groups, *[kernel] * rank)
        bias = self.weight(filters) if draw.random() < 0.5 else None
        options = draw.choice([(1, kernel // 2), (2, kernel // 2), (1, "same")])
        y = self.call(getattr(torch, f"conv{rank}d"), x, weight, bias, *options, 1, groups)
        if draw.random() < 0.5:
            return y
        mean, variance, scale, shift = (self.weight(filters) for _ in range(4))
        self.values[variance].abs_().add_(0.5)
        return self.call(functional.batch_norm, y, mean, variance, scale, shift)

    def some_norm(self, x, value):
        size = [1, *value.shape][-1]
        if self.draw.random() < 0.3:
            return self.call(self.draw.choice(["softmax", "log_softmax"]), x, self.axis(value))
        function = self.draw.choice([functional.layer_norm, functional.rms_norm])
        return self.call(function, x, (size,), self.weight(size), eps=0.5)

    def some_activation(self, x, value):
        name = self.draw.choice(_ACTIVATIONS.split())
        if name == "written":
            return self.call(operator.mul, x, self.call(torch.sigmoid, x))
        edits = x.op != "placeholder" and name in ("relu", "silu") and self.draw.random() < 0.3
        return self.call(getattr(functional, name), x, **{"inplace": True} if edits else {})

    def some_arithmetic(self, x, value):
        draw = self.draw
        alike = [n for n, v in self.values.items() if getattr(v, "shape", None) == value.shape]
        shape = [size if draw.random() < 0.8 else 1 for size in value.shape]
        shape = shape[draw.choice([0, 0, 0, 1, -1, 5]) :]
        kind = draw.choice(["number", "earlier", "new", "new", "wider"])
        other = draw.choice([2, 0.5] if kind == "number" else alike)
        if kind in ("new", "wider"):
            other = self.input(shape, dtype=self.wide if kind == "wider" else None)
        if x.op != "placeholder" and kind != "earlier" and draw.random() < 0.2:
            return self.call(operator.iadd, x, other)
        function = draw.choice([operator.add] * 3 + [operator.mul, operator.mul, operator.sub])
        return self.call(function, *draw.sample([x, other], 2))

    def some_masking(self, x, value):
        """The mask comes from an input, since rounding could change a comparison of results."""
        draw, shape = self.draw, [size if self.draw.random() < 0.7 else 1 for size in value.shape]
        compare = draw.choice([operator.gt, operator.le, operator.ne])
        mask = self.call(compare, self.input(shape[draw.choice([0, 0, 1]) :]), 0)
        mask = self.call(operator.invert, mask) if draw.random() < 0.3 else mask
        kind = draw.choice(["fill", "where", "product"])
        if kind == "where":
            return self.call(torch.where, mask, x, self.input(value.shape, dtype=value.dtype))
        return (
            self.call("masked_fill", x, mask, -2) if kind == "fill" else self.call("mul", x, mask)
        )

    def some_reduction(self, x, value):
        name = self.draw.choice(["sum", "mean", "amax", "amin", "cumsum", "logsumexp"])
        options = {} if name == "cumsum" else {"keepdim": self.draw.random() < 0.5}
        return self.call(name, x, self.axis(value), **options)

    def some_lookup(self, x, value):
        if not value.dim():
            return None
        draw, axis = self.draw, self.draw.randrange(value.dim())
        kind = draw.choice(["index_select", "gather", "index", "flip"])
        shape = {"gather": value.shape, "index": self.sizes(2)}.get(kind, self.sizes(1))
        node = self.input(shape)
        beyond = value.shape[axis] + (draw.random() < 0.05)
        self.values[node] = torch.randint(-beyond * (kind == "index"), beyond, shape)
        if kind == "index":
            return self.call(operator.getitem, x, (*[slice(None)] * axis, node))
        return self.call("flip", x, axis) if kind == "flip" else self.call(kind, x, axis, node)

    def some_product_of_stacks(self, x, value):
        if value.dim() < 2:
            return None
        stack = [size if self.draw.random() < 0.8 else 1 for size in value.shape[:-2]]
        shape = [*stack, value.shape[-1], self.draw.choice(_SIZES)]
        other = self.input(shape, dtype=value.dtype, scale=value.shape[-1] ** -0.5)
        return self.call(operator.matmul, x, other)

    def some_negation(self, x, _):
        return self.call(operator.neg, x) if self.draw.random() < 0.5 else self.call("div", x, 3)

    def some_reshape(self, x, value):
        draw, shape = self.draw, [*value.shape]
        if draw.random() < 0.2:
            return self.call(torch.flatten, x, draw.randrange(max(value.dim(), 1)))
        place = draw.randrange(len(shape) + 1)
        shape[place : place + draw.choice([0, 1, 2])] = draw.choice([[-1], [1, -1], [-1, 1]])
        if shape[-1] % 2 == 0 and draw.random() < 0.5:
            shape[-1:] = 2, shape[-1] // 2
        return self.call(draw.choice(["reshape"] * 4 + ["view"]), x, shape[:5])

    def some_axes(self, x, value):
        draw = self.draw
        kind = draw.choice(["transpose", "permute", "unsqueeze", "expand", "contiguous"])
        arguments = {
            "transpose": [self.axis(value), self.axis(value)],
            "permute": [draw.sample(range(value.dim()), value.dim())],
            "unsqueeze": [self.axis(value, 1)],
            "expand": [[draw.choice([3, -1]) if size == 1 else size for size in value.shape]],
        }
        return self.call(kind, x, *arguments.get(kind, []))

    def some_part(self, x, value):
        draw = self.draw
        if draw.random() < 0.3:
            kind, axis = draw.choice(["split", "chunk", "unbind"]), self.axis(value)
            parts = self.call(kind, x, *[2] * (kind != "unbind"), axis)
            return self.call(operator.getitem, parts, draw.randrange(len(self.values[parts])))
        choices = [slice(None), slice(None), slice(1, None), slice(None, -1), slice(0, 9, 2)]
        index = [draw.choice([*choices, None, 0, -1]) for _ in range(draw.randint(0, value.dim()))]
        index[draw.randint(0, len(index)) : 0] = [...] * draw.randrange(2)
        return self.call(operator.getitem, x, tuple(index))

    def some_cast(self, x, _):
        return self.call("to", x, self.draw.choice([self.wide, self.dtype]))

    def some_cat(self, x, value):
        axis, shape = self.axis(value), [*value.shape]
        parts = [x, x if self.draw.random() < 0.3 else self.input([0])]
        if -len(shape) <= axis < len(shape) and self.draw.random() < 0.7:
            shape[axis] = self.draw.choice([1, 2, 5])
            parts[1] = self.input(shape)
        return self.call(torch.cat, self.draw.sample(parts, 2), axis)

    def some_padding(self, x, value):
        mode = self.draw.choice(["constant", "constant", "reflect", "replicate", "circular"])
        fits = mode == "constant" or (value.dim() in (3, 4) and min(value.shape[2:]) > 2)
        count = min(value.dim(), 2) if mode == "constant" else value.dim() - 2
        widths = [self.draw.randrange(3) for _ in range(2 * count)]
        filling = self.draw.choice([None, 1.5]) if mode == "constant" else None
        return self.call(functional.pad, x, widths, mode, filling) if fits else None

    def some_pooling(self, x, value):
        if value.dim() != 4:
            return None
        draw, kind = self.draw, self.draw.choice(["max", "max", "avg", "adaptive", "mean"])
        if kind == "mean":
            return self.call("mean", x, (2, 3), keepdim=draw.random() < 0.5)
        if kind == "adaptive":
            return self.call(functional.adaptive_avg_pool2d, x, draw.choice([1, 1, (1, 2), 3]))
        window = draw.choice([(3, 2, 1), (2, 2, 1), ((1, 3), None, (0, 1)), (3, (1, 2), 1)])
        more = {"dilation": 1 + (min(value.shape[2:]) > 3 and draw.random() < 0.3)}
        more = more if kind == "max" else {"count_include_pad": draw.random() < 0.5}
        function = getattr(functional, f"{kind}_pool2d")
        return self.call(function, x, *window, ceil_mode=draw.random() < 0.4, **more)

    def some_rotation(self, x, value):
        if value.dim() < 2 or value.shape[-1] % 2:
            return None
        half, shape = value.shape[-1] // 2, [*value.shape]
        shape[1 if len(shape) > 2 else 0] = 1
        lower = self.call(operator.getitem, x, (..., slice(None, half)))
        upper = self.call(operator.getitem, x, (..., slice(half, None)))
        turned = self.call(torch.cat, (self.call(operator.neg, upper), lower), dim=-1)
        terms = [self.call(operator.mul, factor, self.input(shape)) for factor in (x, turned)]
        return self.call(operator.add, *terms)

    def some_attention(self, x, value):
        if value.dim() < 2:
            return None
        draw, keys = self.draw, self.draw.choice(_SIZES)
        shape = [*value.shape[:-2], keys, value.shape[-1]]
        options = {"is_causal": draw.random() < 0.2}
        if not options["is_causal"] and draw.random() < 0.5:
            scores = [*value.shape[:-1], keys][draw.randrange(value.dim() - 1) :]
            options["attn_mask"] = self.input(scores, dtype=value.dtype)
        key = self.input(shape, dtype=value.dtype, scale=0.3)
        shape[-1] = draw.choice([shape[-1], shape[-1], 5])
        values = self.input(shape, dtype=value.dtype)
        return self.call(functional.scaled_dot_product_attention, x, key, values, **options)
