"""dnnact's environment variables."""

import os


def variable(name: str) -> str:
    """Its text, or nothing. A file with Windows line ends leaves a carriage return on each."""
    return os.environ.get(name, "").strip()
