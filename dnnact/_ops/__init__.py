"""The operations, as typed functions by family."""
