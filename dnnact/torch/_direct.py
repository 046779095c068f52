"""Calls that skip PyTorch's dispatcher."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dnnact import _core
from dnnact.torch._private import is_profiling


def call_core(
    name: str,
    inputs: Sequence[Any],
    params: Sequence[Any],
    out: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    if not is_profiling():
        result: Tensor = _core.forward(name, inputs, params, out, backend)
        return result
    with torch.profiler.record_function(f"dnnact::{name.replace(':', '_')}"):
        named: Tensor = _core.forward(name, inputs, params, out, backend)
    return named
