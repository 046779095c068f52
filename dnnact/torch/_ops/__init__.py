"""The operations as PyTorch functions, and what it takes for one to stand for PyTorch's own."""
