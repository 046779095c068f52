"""PyTorch's dtypes, as the core names and groups them."""

import torch

HALVES = (torch.float16, torch.bfloat16)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
