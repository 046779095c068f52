"""Two ways to get a graph: reading a module's `forward`, and the `torch.compile` backend."""
