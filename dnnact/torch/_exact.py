"""The modules that `exact` names, which keep their own precision."""

import fnmatch
from collections.abc import Iterable, Mapping

from torch import nn

from dnnact._errors import describe, suggestion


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
