"""Public names for pickles, and the private modules that earlier releases' pickles name."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any


def publish(namespace: Mapping[str, Any], *private_names: str) -> None:
    """Make a public module the home of its functions and classes, so that pickles name it."""
    for name, value in namespace.items():
        ours = callable(value) and value.__module__.startswith("dnnact.")
        if ours and (not name.startswith("_") or name in private_names):
            value.__module__ = namespace["__name__"]
        if name in private_names:
            value.__qualname__ = name


def keep_retired_modules(package: ModuleType, names: str, others: Mapping[str, Any]) -> None:
    """Each of them, gone or not, answers for the package's public names, and for `others`."""

    def find(name: str) -> Any:
        if name in others:
            return others[name]
        if name.startswith("_") or name not in vars(package):
            raise AttributeError(name)
        return vars(package)[name]

    for retired in (f"{package.__name__}.{name}" for name in names.split()):
        vars(sys.modules.setdefault(retired, ModuleType(retired)))["__getattr__"] = find
