"""Writes a graph whose nodes all have instructions as a program of the core."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torch.fx import Graph, Node

from dnnact import _core
from dnnact.torch._lowering.instructions import LAST_AXIS, PRODUCTS, VIEWS, Instruction
from dnnact.torch._lowering.nodes import freeze_of
from dnnact.torch._ops import frozen

_MOST_SHARING = 64


def _instruction(node: Node) -> Instruction:
    found: Instruction = node.meta["instruction"]
    return found


def _sole_user(node: Node) -> Instruction | None:
    return next(iter(node.users)).meta.get("instruction") if len(node.users) == 1 else None


def _is_bare(product: Node) -> bool:
    """Whether its call would take in nothing that follows it."""
    following = _sole_user(product)
    if following and following.kind == "activation":
        gate = _sole_user(next(iter(product.users)))
        return gate is not None and gate.name == "mul"
    return not following or following.name != "add"


def _unshared(node: Any, kind: str, name: str = "") -> Sequence[Any]:
    """Its operands, if it is that instruction and has one reader."""
    own = node.meta.get("instruction") if isinstance(node, Node) and len(node.users) == 1 else None
    return (
        own.operands if own and (own.kind, own.name, own.striding) == (kind, name, "sorted") else ()
    )


def _as_rotary(node: Node) -> tuple[Instruction, list[Node]] | None:
    """x * cos + cat((-x[..., half:], x[..., :half]), -1) * sin, and the nodes inside that."""
    own = _instruction(node)
    if (own.name, own.striding) != ("add", "sorted"):
        return None
    first, second = (_unshared(term, "arithmetic", "mul") for term in own.operands)
    parts = _unshared(second[0], "cat") if first and second else ()
    negated = _unshared(parts[1], "negate", "mul") if len(parts) == 3 and parts[0] == -1 else ()
    lower, upper = (
        (_unshared(half, "index") for half in (parts[2], negated[0])) if negated else [()] * 2
    )
    x, half = (first[0], lower[3]) if len(lower) == 5 else (None, None)
    if [lower, upper] != [[x, LAST_AXIS, None, half, None], [x, LAST_AXIS, half, None, None]]:
        return None
    inner = [*own.operands, second[0], *parts[1:], *negated]
    rotary = Instruction("rotary", [x, first[1], second[1], half], "rotary")
    return None if first[1] in inner or second[1] in inner else (rotary, inner)


class Assembly:
    """`low` is autocast's dtype, or None. Unless it `freezes`, every weight is read as it is."""

    def __init__(self, graph: Graph, low: Any, freezes: bool) -> None:
        self._low, self._freezes = low, freezes
        self._instructions: list[Any] = []
        self._derivations: list[Any] = []
        # The products that each derivation is for.
        self.derived_for: list[Sequence[Node]] = []
        self._values: dict[Any, int] = {}
        self._count = 0
        # The node that each instruction was written for.
        self.origins: list[Node] = []
        *nodes, output = graph.nodes
        self._positions = {node: i for i, node in enumerate(nodes) if node.op == "placeholder"}
        nodes = nodes[len(self._positions) :]
        self._sharing = self._find_sharing(nodes)
        rotaries = {node: found for node in nodes if (found := _as_rotary(node))}
        hidden = {node for _, inner in rotaries.values() for node in inner}
        for node in nodes:
            if node not in hidden:
                self._write(node, rotaries[node][0] if node in rotaries else _instruction(node))
        outputs = [self._values[node] for node in output.args[0]]
        self.program = _core.Program(self._instructions, outputs, self._derivations, low)

    def _find_sharing(self, nodes: Sequence[Node]) -> dict[Node, list[Node]]:
        """Frozen products of one x at one precision become one, so x is converted only once."""
        groups = defaultdict(list)
        for node in nodes:
            kind, operands, *_ = _instruction(node)
            freeze = kind == "linear" and self._freeze_of(*operands[1:])
            if freeze and _is_bare(node):
                groups[operands[0], freeze].append(node)
        return {n: group for group in groups.values() if len(group) <= _MOST_SHARING for n in group}

    def _freeze_of(self, *operands: Any) -> frozen.Freeze:
        return self._freezes and freeze_of(*operands)

    def _add(self, origin: Node, own: Instruction, constant: Any = None, results: int = 1) -> int:
        inputs = [self._value(origin, operand) for operand in own.operands]
        self._instructions.append((own.kind, own.name, own.striding, constant, inputs, results))
        self.origins.append(origin)
        self._count += results
        return self._count - results

    def _value(self, reader: Node, operand: Any) -> int:
        key = operand if isinstance(operand, Node) else repr(operand)
        if key not in self._values:
            is_argument = isinstance(operand, Node)
            own = Instruction("argument" if is_argument else "constant", ())
            constant = self._positions[operand] if is_argument else operand
            self._values[key] = self._add(reader, own, constant)
        return self._values[key]

    def _derive(
        self, derivation: frozen.Derivation, sources: Sequence[Node | None], *products: Node
    ) -> int:
        self.derived_for.append(products)
        positions = [None if source is None else self._positions[source] for source in sources]
        use, fewest_rows, store = derivation
        self._derivations.append((use, positions, fewest_rows, store))
        return len(self._derivations) - 1

    def _write(self, node: Node, own: Instruction) -> None:
        if node in self._values or (own.kind in VIEWS and not node.users):
            return
        if own.kind in PRODUCTS:
            self._write_products(self._sharing.get(node, [node]))
        elif own.kind == "same":
            self._values[node] = self._value(node, own.operands[0])
        elif own.kind == "batch_norm":
            self._write_convolution(node, _instruction(own.operands[0]), own.operands[1:])
        elif own.kind != "conv":
            self._values[node] = self._add(node, own)
        elif getattr(_sole_user(node), "kind", None) != "batch_norm":
            self._write_convolution(node, own, ())

    def _write_products(self, nodes: Sequence[Node]) -> None:
        own, operands, parameters = _instruction(nodes[0]), [], []
        for node in nodes:
            _, weight, bias = _instruction(node).operands
            freeze, transposes = self._freeze_of(weight), own.kind != "linear"
            derivation = freeze and frozen.for_product(freeze, self._low, transposes)
            operands += [
                self._derive(derivation, [weight], node) if derivation else None,
                weight,
                bias,
            ]
            parameters += [weight, bias]
        together = None
        if len(nodes) > 1:
            together = self._derive(
                frozen.for_product(freeze, self._low, count=2), parameters, *nodes
            )
        own = own._replace(operands=[own.operands[0], together, *operands])
        first = self._add(nodes[0], own, results=len(nodes))
        self._values.update({node: first + i for i, node in enumerate(nodes)})

    def _write_convolution(self, node: Node, conv: Instruction, norm: Sequence[Any]) -> None:
        x, weight, bias, *options = conv.operands
        sources, eps = ([weight, bias, *norm[:4]], norm[4]) if norm else ([weight], None)
        freeze = not isinstance(eps, Node) and self._freeze_of(*sources)
        own = (
            self._derive(
                frozen.for_convolution(freeze, self._low, eps),
                sources,
                node,
                *node.all_input_nodes[: bool(norm)],
            )
            if freeze
            else None
        )
        operands = [x, own, weight, bias, *options, *norm]
        self._values[node] = self._add(node, conv._replace(operands=operands))
