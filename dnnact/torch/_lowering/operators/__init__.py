"""The one table of ATen's operators. docs/contributing.md says how to add one."""

from dnnact.torch._lowering.operators import indexing, layers, pointwise, reductions, views
from dnnact.torch._lowering.operators.table import OPERATORS

__all__ = ["OPERATORS", "indexing", "layers", "pointwise", "reductions", "views"]
