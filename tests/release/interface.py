"""What a program can have been written against, as plain data."""

import argparse
import importlib
import inspect

import torch

MODULES = ("dnnact", "dnnact.torch", "dnnact.cuda", "dnnact.prometheus", "dnnact.asgi")
_DUNDERS = ("__enter__", "__exit__")


def find(path):
    """The object at `module:dotted.name`."""
    module, _, name = path.partition(":")
    found = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def parameters(function):
    """The name, kind and default of each; annotations are free to change."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("dnnact")]
    names = {name for base in ours for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_") or name in _DUNDERS)


def public_names():
    """Each with its parameters, or None if it is not called."""
    paths = []
    for name in MODULES:
        module = importlib.import_module(name)
        for own in getattr(module, "__all__", None) or dir(module):
            value = getattr(module, own)
            if own.startswith("_") or inspect.ismodule(value):
                continue
            members = _members(value) if inspect.isclass(value) else []
            paths += [f"{name}:{own}", *(f"{name}:{own}.{member}" for member in members)]

    def described(value):
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        return parameters(value) if callable(value) and not is_error else None

    return {path: described(find(path)) for path in paths}


def operator_schemas():
    importlib.import_module("dnnact.torch")
    return sorted(str(s) for s in torch._C._jit_get_all_schemas() if s.name.startswith("dnnact::"))


def command_flags(parser):
    """By command; the program's own are under the empty name."""
    flags = {"": sorted(parser._option_string_actions)}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            flags |= {name: command_flags(own)[""] for name, own in action.choices.items()}
    return flags
