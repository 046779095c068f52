"""Drop-in modules, and `patch`, which swaps them in."""
