"""Standalone models, and their files. Nothing here imports PyTorch."""
