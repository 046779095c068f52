"""The commands and their options."""

import argparse
import ast
import os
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
from dnnact._cli.export import export_folder
from dnnact._cli.report import report_of
from dnnact._cli.serve import serve
from dnnact._types import Backend, Precision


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
        "OpenMP": "yes" if _core.has_openmp() else "not in this build",
        "system": _core.system_layer(),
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


def _precision(text: str) -> str | None:
    name = text.strip().lower()
    if name not in (*get_args(Precision), "float32"):
        raise argparse.ArgumentTypeError(f"{text!r} is none of int8, bfloat16 and float32")
    return None if name == "float32" else name


def _export(options: argparse.Namespace) -> None:
    print(
        export_folder(
            options.model, options.folder, options.precision, options.exact, options.texts
        )
    )


def _serve(options: argparse.Namespace) -> None:
    serve(options.source, options.precision, options.host, options.port, options.truncate)


def _add_text_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    server = commands.add_parser("serve", help="serve embeddings or a reranker over HTTP")
    server.add_argument(
        "source",
        metavar="SOURCE",
        help="a folder from `dnnact export`, or a model's name or folder",
    )
    server.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    server.add_argument("--port", type=int, default=8000)
    server.add_argument(
        "--truncate",
        action="store_true",
        help="cut texts that are too long, and do not refuse them",
    )
    server.set_defaults(run=_serve)

    export = commands.add_parser("export", help="save an embedder or a reranker without PyTorch")
    export.add_argument("model", metavar="MODEL", help="its name on Hugging Face, or its folder")
    export.add_argument("folder", metavar="FOLDER", help="where to write it")
    export.add_argument(
        "--exact",
        action="append",
        default=[],
        metavar="NAME",
        help="a layer, or a pattern of layers, that stays in float32; may be repeated",
    )
    export.add_argument("--texts", metavar="FILE", help="measure the error on these, one a line")
    export.set_defaults(run=_export)

    for command in (server, export):
        command.add_argument("--precision", type=_precision, metavar="P", help="int8 or bfloat16")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dnnact", description=dnnact.__doc__)
    parser.add_argument("--version", action="version", version=dnnact.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="show this machine's backends and settings").set_defaults(
        run=_info
    )

    _add_text_commands(commands)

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
    compare.add_argument("--texts", metavar="FILE", help="measure the errors on these, one a line")
    compare.set_defaults(
        run=lambda options: print(comparison_of(options.model, options.compile, options.texts))
    )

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
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (TypeError, ValueError, MemoryError, ImportError, dnnact.UnsupportedError) as error:
        print(f"dnnact: {printable(str(error))}", file=sys.stderr)
        return 2
    return 0
