"""The layers that `optimize` and `patch` replace."""
