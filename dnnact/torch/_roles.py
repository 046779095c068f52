"""The modules that a precision spares: those that `exact` names, and an output layer."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Mapping

from torch import nn

from dnnact._errors import describe, suggestion
from dnnact._types import Precision, Rounding


def modules_named(
    caller: str, modules: Mapping[str, nn.Module], exact: Iterable[str]
) -> set[nn.Module]:
    if isinstance(exact, str) or not isinstance(exact, Iterable):
        raise TypeError(f"{caller}: exact must be a list of modules' names, got {describe(exact)}")
    found = set[nn.Module]()
    for pattern in exact:
        if not isinstance(pattern, str):
            raise TypeError(f"{caller}: exact must hold modules' names, got {describe(pattern)}")
        if not (names := [name for name in modules if fnmatch.fnmatchcase(name, pattern)]):
            hint = suggestion(pattern, modules)
            raise ValueError(
                f"{caller}: exact has {describe(pattern)}, which matches no module{hint}"
            )
        found.update(modules[name] for name in names)
    return found


def output_layers(modules: Iterable[nn.Module]) -> set[nn.Linear]:
    """Those that give a score for each word of a vocabulary, which is the rows of an embedding."""
    listed = set(modules)
    tables = [own for own in listed if isinstance(own, nn.Embedding)]
    layers = [own for own in listed if isinstance(own, nn.Linear)]
    # Reading a parametrized weight would compute it.
    weights = {id(weight) for table in tables for weight in table.parameters(recurse=False)}
    tied = {own for own in layers if weights.intersection(map(id, own.parameters(recurse=False)))}
    # A table of positions may happen to be as long as many inner layers are wide.
    widths = Counter(own.out_features for own in layers)
    vocabularies = {table.num_embeddings for table in tables if widths[table.num_embeddings] == 1}
    return tied | {
        own
        for own in layers
        if own.out_features in vocabularies and own.out_features > own.in_features
    }


def spared_modules(
    caller: str, model: nn.Module, precision: Precision | None, exact: Iterable[str]
) -> dict[nn.Module, Rounding | None]:
    """Each with the precision that it gets in the place of the model's.

    A next token depends on small differences between large logits, which int8 would lose.
    bfloat16 would still double GPT-2's divergence.
    """
    found: dict[nn.Module, Rounding | None] = {}
    if precision == "int8":
        found.update(dict.fromkeys(output_layers(model.modules()), "float16"))
    for module in modules_named(caller, dict(model.named_modules(remove_duplicate=False)), exact):
        found.update(dict.fromkeys(module.modules()))
    return found
