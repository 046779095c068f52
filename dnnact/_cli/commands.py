"""The commands and their options."""

import argparse
import ast
import re
import sys
from collections.abc import Sequence
from typing import get_args

import dnnact
from dnnact import _core, _extensions
from dnnact._cache.explanation import DTYPES
from dnnact._cache.words import printable
from dnnact._cli.compare import comparison_of
from dnnact._cli.demo import run_demo
from dnnact._cli.report import report_of
from dnnact._types import Backend


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[(\[]?(\s*[0-9]+\s*([,x]\s*[0-9]+\s*)*,?)?[)\]]?", text):
        raise ValueError(f"{text!r} is neither a shape such as 128,3072 nor a name=value")
    return tuple(map(int, re.findall("[0-9]+", text)))


def _value(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _info(_: argparse.Namespace) -> None:
    settings = dnnact.configure()
    try:
        cuda = _extensions.gpu().check_available()
    except dnnact.UnsupportedError as error:
        cuda = f"unavailable: {error}"
    rows = {
        "dnnact": dnnact.__version__,
        "backends": f"{', '.join(dnnact.available_backends())} (default: {settings['backend']})",
        "isa": f"{_core.isa()} (this CPU runs {', '.join(_core.supported_isas())})",
        "oneDNN": _core.onednn_version() or "not in this build",
        "cuda": cuda,
        "threads": _core.usable_threads(),
        "cache size": settings["cache_size"],
        "cache limit": f"{settings['cache_bytes'] / 2**20:g} MiB",
        "pool limit": f"{settings['pool_bytes'] / 2**20:g} MiB",
    }
    for name, value in rows.items():
        print(f"{name:<11} {value}")


def _explain(options: argparse.Namespace) -> None:
    pairs = [word.partition("=") for word in options.arguments]
    params = {name: _value(value) for name, equals, value in pairs if equals}
    shapes = [_shape(word) for word, equals, _ in pairs if not equals]
    keywords = {"backend": options.backend, "dtype": options.dtype, "shapes": shapes, **params}
    entry = dnnact.explain(options.op, **keywords)
    for name in ("op", "params", "dtype", "shapes", "backend", "implementation", "reason"):
        print(f"{name:<15} {getattr(entry, name)}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dnnact", description=dnnact.__doc__)
    parser.add_argument("--version", action="version", version=dnnact.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="show this machine's backends and settings").set_defaults(
        run=_info
    )

    explain = commands.add_parser("explain", help="show what would run a call, and why")
    explain.add_argument("op", help="an operation, such as gelu")
    explain.add_argument(
        "arguments", nargs="+", help="a shape per input, such as 128,3072, and any name=value"
    )
    explain.add_argument("--dtype", default="float32", choices=DTYPES)
    explain.add_argument("--backend", choices=get_args(Backend))
    explain.set_defaults(run=_explain)

    report = commands.add_parser("report", help="show a running server's cache report")
    report.add_argument(
        "source", metavar="URL_OR_FILE", help="where Diagnostics is mounted, or a saved cache.json"
    )
    report.set_defaults(run=lambda options: print(report_of(options.source)))

    compare = commands.add_parser("compare", help="time a transformers model in each way")
    compare.add_argument("model", metavar="MODEL", help="its name on Hugging Face, or its folder")
    compare.add_argument("--compile", action="store_true", help="also each way with compile=True")
    compare.set_defaults(run=lambda options: print(comparison_of(options.model, options.compile)))

    demo = commands.add_parser("demo", help="train a small network on scikit-learn's digits")
    demo.add_argument("--epochs", type=int, default=30)
    demo.add_argument(
        "--backend",
        choices=get_args(Backend),
        help="for the operations that have it; simd has no conv",
    )
    demo.set_defaults(run=lambda options: run_demo(options.epochs, options.backend))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (TypeError, ValueError, MemoryError, ImportError, dnnact.UnsupportedError) as error:
        print(f"dnnact: {printable(str(error))}", file=sys.stderr)
        return 2
    return 0
