"""Rewrites an fx graph into dnnact's fused operations, for `optimize` and for `torch.compile`."""
