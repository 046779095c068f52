"""From a sentence-transformers or transformers model to a text model. Only this needs PyTorch."""

from dnnact.text._export.conversion import export as export
from dnnact.text._export.original import kind_of as kind_of
from dnnact.text._export.original import load as load
