"""The instruction that stands for a node. src_cpp/program/instructions.h lists them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from dnnact import _core
from dnnact.torch._lowering.nodes import arguments, batch_norm_of, name_of
from dnnact.torch._lowering.products import Conv, Linear
from dnnact.torch._lowering.steps import Step
from dnnact.torch._ops import equivalents, products
from dnnact.torch._private import examples, shape_of

# These may give their operand's memory, so PyTorch takes them again wherever it sees their result.
VIEWS = {
    *("view", "reshape", "flatten", "contiguous", "transpose", "permute", "unsqueeze", "expand"),
    *("index", "split", "chunk", "unbind", "cast", "same"),
}
PRODUCTS = ("linear", "addmm", "matmul")
POOLS = ("pool", "adaptive_pool", "mean")
_PARTS = ("split", "chunk", "unbind")
_PADDINGS = ("constant", "reflect", "replicate", "circular")
_POSITION, _SLICE, _NEW_AXIS, _ELLIPSIS = range(4)
# The subscripts of `x[..., a:b]`.
LAST_AXIS = _ELLIPSIS, _SLICE


class Instruction(NamedTuple):
    """Of kind "same", it only passes its operand on. A "batch_norm" joins its convolution."""

    kind: str
    operands: Sequence[Any]
    name: str = ""
    striding: str = "sorted"


def _listed(values: Sequence[Any]) -> Sequence[Any]:
    """Sizes may come one by one, or as a list."""
    return values[0] if len(values) == 1 and isinstance(values[0], list | tuple) else values


def _activation(step: Step, x: Any, name: str, params: Any, in_place: bool = False) -> Any:
    choices = {"none": 0, "tanh": 1} if name == "gelu" else {}
    striding = "preserved" if name in ("clip", "relu6") else "sorted"
    striding = "written out" if len(step.nodes) > 1 else "in place" if in_place else striding
    return Instruction("activation", [x, *(choices.get(p, p) for p in params)], name, striding)


def _of_step(step: Step, operands: Sequence[Any]) -> Any:
    if isinstance(step, Linear):
        return Instruction(step.spelling, operands, "linear")
    if isinstance(step, Conv):
        x, weight, bias, stride, padding, *rest = operands
        padding = {"same": None, "valid": 0}.get(padding, "") if type(padding) is str else padding
        rank = int(step.spelling[4]) + 2
        operands = [x, weight, bias, rank, stride, padding, *rest]
        likes = examples(weight)
        is_slower = any(products.why_slower(w.shape, w.dtype, rest[-1], False) for w in likes)
        return _core.onednn_version() and not is_slower and Instruction("conv", operands, "conv")
    if step.compute is equivalents.activate:
        return _activation(step, *operands)
    if step.compute is equivalents.attention:
        fits = operands[4] == 0
        return fits and Instruction("attention", [*operands[:4], *operands[5:]], "attention")
    x, name, *rest = operands
    if step.compute is equivalents.softmax:
        return Instruction("softmax", [x, *rest], name)
    if step.compute is equivalents.written_norm:
        return Instruction("norm", [x, None, *rest], name, "written out")
    is_one_axis = (
        step.compute is equivalents.normalize
        and isinstance(rest[0], list | tuple)
        and len(rest[0]) == 1
    )
    return is_one_axis and Instruction("norm", [x, rest[0][0], rest[1], None, *rest[2:]], name)


def _arithmetic(node: Node, name: str) -> Any:
    striding = "in place" if name.endswith("_") else "sorted"
    is_plain = len(node.args) == 2 and not node.kwargs
    return is_plain and Instruction("arithmetic", node.args, name.rstrip("_"), striding)


def _sized(node: Node, name: str) -> Any:
    operands = [*node.args[:1], *_listed(node.args[1:])]
    # Given a dtype, `view` would read the bits in another way.
    has_sizes = len(operands) > 1 and not isinstance(operands[1], torch.dtype)
    return has_sizes and not node.kwargs and Instruction(name, operands)


def _is_part(node: Node) -> bool:
    return name_of(node) == "getitem" and type(node.args[1]) is int


def _parts_of(node: Any) -> list[Any] | None:
    """The arguments of a `split` or the like, whose parts are only taken one at a time."""
    if name_of(node) not in _PARTS or not all(map(_is_part, node.users)):
        return None
    sizes = () if name_of(node) == "unbind" else ("sizes",)
    return arguments(node, "input", *sizes, dim=0)


def _parts(node: Node, name: str) -> Any:
    return _parts_of(node) and Instruction("same", node.args[:1])


def _index(node: Node, _: str) -> Any:
    x, index = node.args
    if name_of(x) in _PARTS:
        found = _parts_of(x)
        return found and Instruction(str(name_of(x)), [x, *found[1:], index])
    subscripts, numbers = [], []
    for item in index if type(index) is tuple else [index]:
        if type(item) is slice:
            subscripts.append(_SLICE)
            numbers += [item.start, item.stop, item.step]
        elif item is None or item is ...:
            subscripts.append(_NEW_AXIS if item is None else _ELLIPSIS)
        elif type(item) is int:
            subscripts.append(_POSITION)
            numbers.append(item)
        else:
            return None
    return Instruction("index", [x, tuple(subscripts), *numbers])


def _attribute(node: Node, _: str) -> Any:
    """A tensor stands for its dtype, where only casts read that."""

    def casts(user: Node) -> bool:
        is_norm = getattr(user.meta.get("step"), "compute", None) is equivalents.written_norm
        return (is_norm or name_of(user) == "to") and user.args[0] is not node

    if node.args[1:] == ("T",):
        return Instruction("permute", [node.args[0], 1, 0])
    is_dtype = node.args[1:] == ("dtype",) and all(map(casts, node.users))
    return is_dtype and Instruction("same", node.args[:1])


def _is_tensor(operand: Any) -> bool:
    """Where it is a tensor or a dtype."""
    return isinstance(operand, Node) and operand.args[1:] != ("dtype",)


def _cast(node: Node, name: str) -> Any:
    x, *given = node.args
    if name == "float":
        return not (given or node.kwargs) and Instruction("cast", [x, torch.float32])
    if name == "type_as":
        found = arguments(node, "input", "other")
        return found and _is_tensor(found[1]) and Instruction("cast", found)
    if len(given) == 1 and not node.kwargs and isinstance(given[0], Node | torch.dtype):
        return Instruction("cast", node.args)
    found = arguments(node, "input", device=None, dtype=None)
    if not found or found[1] not in (None, "cpu", torch.device("cpu")) or _is_tensor(found[2]):
        return None
    return Instruction("cast", [x, x if found[2] is None else found[2]])


def _cat(node: Node, _: str) -> Any:
    found = arguments(node, "tensors", dim=0)
    fits = found and isinstance(found[0], list | tuple)
    return found and fits and Instruction("cat", [found[1], *found[0]])


def _pad(node: Node, _: str) -> Any:
    found = arguments(node, "input", "pad", mode="constant", value=None)
    if not found or found[2] not in _PADDINGS or (found[2] != "constant" and found[3]):
        return None
    x, widths, mode, value = found
    return Instruction(
        "pad", [x, _PADDINGS.index(mode), 0.0 if value is None else value, *_listed([widths])]
    )


def _pool(node: Node, name: str) -> Any:
    window = {"stride": None, "padding": 0}
    if name == "max_pool2d":
        window |= {"dilation": 1, "ceil_mode": False, "return_indices": False}
        found = arguments(node, "input", "kernel_size", **window)
        return found and found[-1] is False and Instruction("pool", found, "max_pool")
    window |= {"ceil_mode": False, "count_include_pad": True, "divisor_override": None}
    found = arguments(node, "input", "kernel_size", **window)
    fits = found and found[-1] is None
    return found and fits and Instruction("pool", [*found[:4], 1, *found[4:6]], "average_pool")


def _mean(node: Node, _: str) -> Any:
    found = arguments(node, "input", "dim", keepdim=False)
    if not found or not isinstance(found[1], list | tuple) or len(shape_of(found[0])) not in (0, 4):
        return None
    is_spatial = len(found[1]) == 2 and {*found[1]} in ({2, 3}, {-2, -1})
    return is_spatial and Instruction("mean", [found[0], found[2], *found[1]], "average_pool")


def _batch_norm(node: Node, name: str) -> Any:
    found = batch_norm_of(node)
    return found and Instruction(name, found)


def _matrix_transpose(node: Node, _: str) -> Any:
    return Instruction("permute", [node.args[0], 1, 0])


def _simple(kind: str, *required: str, op: str = "", **optional: Any) -> Callable[..., Any]:
    def read(node: Node, _: str) -> Any:
        found = arguments(node, "input", *required, **optional)
        return found and Instruction(kind, found, op)

    return read


_FAMILIES: dict[Callable[..., Any], Sequence[str]] = {
    _arithmetic: ("add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_"),
    _sized: ("view", "reshape", "permute", "expand"),
    _cast: ("to", "float", "type_as"),
    _pool: ("max_pool2d", "avg_pool2d"),
    _parts: _PARTS,
}
_READERS: dict[str | None, Callable[..., Any]] = {
    **{name: reader for reader, names in _FAMILIES.items() for name in names},
    "adaptive_avg_pool2d": _simple("adaptive_pool", "output_size", op="average_pool"),
    "batch_norm": _batch_norm,
    "cat": _cat,
    "contiguous": _simple("contiguous"),
    "flatten": _simple("flatten", start_dim=0, end_dim=-1),
    "getattr": _attribute,
    "getitem": _index,
    "mean": _mean,
    "neg": _simple("negate", op="mul"),
    "pad": _pad,
    "t": _matrix_transpose,
    "transpose": _simple("transpose", "dim0", "dim1"),
    "unsqueeze": _simple("unsqueeze", "dim"),
}
_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _is_size(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def _fits(operand: Any, may_be_bool: bool) -> bool:
    """As far as is known before a call. The core checks the rest."""
    if isinstance(operand, Node):
        dtypes = (*_FLOATS, torch.bool) if may_be_bool else _FLOATS
        return all(x.device.type == "cpu" and x.dtype in dtypes for x in examples(operand))
    if isinstance(operand, list | tuple):
        return len(operand) <= 64 and all(map(_is_size, operand))
    is_scalar = operand is None or type(operand) in (bool, float) or _is_size(operand)
    return is_scalar or any(operand is dtype for dtype in _FLOATS)


def instruction_of(node: Node) -> Instruction | None:
    if step := node.meta.get("step"):
        found = _of_step(step, node.args[: step.count])
    else:
        name = name_of(node)
        found = name in _READERS and _READERS[name](node, name)
    fits = found and all(_fits(operand, found.kind == "attention") for operand in found.operands)
    return found if fits else None
