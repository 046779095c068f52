"""`compile=True`, and the backend of `torch.compile`."""
