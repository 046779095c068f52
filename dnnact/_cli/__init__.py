"""The `dnnact` command."""
