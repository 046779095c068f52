"""The scoreboard: `python -m bench`. docs/benchmarks.md gives the method."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import random
import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from bench import convolutions, products, report, rowwise
from bench.contenders import CONTENDERS, PEERS
from bench.rows import ROWS as ELEMENTWISE_ROWS
from bench.rows import SCOREBOARD
from bench.workers import Worker
from dnnact import _core

ROWS = [*ELEMENTWISE_ROWS, *products.ROWS, *convolutions.ROWS, *rowwise.ROWS]


def _options() -> argparse.Namespace:
    groups = list(dict.fromkeys(row.group for row in ROWS))
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=SCOREBOARD)
    parser.add_argument("--filter", default="", help="a regular expression for the rows' names")
    parser.add_argument(
        "--with",
        dest="others",
        nargs="+",
        choices=list(CONTENDERS),
        help="only these beside dnnact",
    )
    parser.add_argument(
        "--quick", action="store_true", help="one short round against eager PyTorch and a copy"
    )
    parser.add_argument("--seconds", type=float, default=0.02, help="for one turn of one contender")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument(
        "--output", type=Path, default=Path("build/bench/results"), help="gets .json and .md"
    )
    return parser.parse_args()


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = models[0] if models else platform.machine()
    return f"{name}, {len(os.sched_getaffinity(0))} cores, {_core.isa()}"


def _start_workers(options: argparse.Namespace, cleanup: ExitStack) -> dict[str, Worker]:
    chosen = options.others or (["torch", "copy"] if options.quick else list(CONTENDERS))
    workers = {}
    for name in dict.fromkeys(["dnnact", *chosen]):
        if importlib.util.find_spec(CONTENDERS[name][0]) is None:
            print(f"{name}: skipped, since {CONTENDERS[name][0]} is not installed", file=sys.stderr)
            continue
        allocators = {"": name in PEERS}
        if name in PEERS and not (options.quick or options.others):
            allocators[report.DEFAULT_ALLOCATOR] = False
        for suffix, keep_pages in allocators.items():
            workers[name + suffix] = Worker(name, keep_pages)
            cleanup.callback(workers[name + suffix].close)
    return workers


def main() -> None:
    options = _options()
    rows = [
        row for row in ROWS if row.group in options.groups and re.search(options.filter, row.name)
    ]
    if not rows:
        raise SystemExit("no row matches")
    rounds, budget = (1, 0.05) if options.quick else (options.rounds, options.seconds)
    measured, order = [], random.Random(0)
    with ExitStack() as cleanup:
        workers = _start_workers(options, cleanup)
        for row in tqdm(rows, unit="row", disable=None):
            seconds = {name: [] for name, worker in workers.items() if worker.prepare(row)}
            for _ in range(rounds):
                # In a new order each time, so that none always follows the same one.
                for name, times in order.sample(list(seconds.items()), len(seconds)):
                    times.append(float(f"{workers[name].measure(budget):.3g}"))
            measured.append({"group": row.group, "name": row.name, "seconds": seconds})

    modules = dict.fromkeys(CONTENDERS[name][0] for name in workers if name in CONTENDERS)
    versions = {
        module: importlib.metadata.version(module) for module in modules if module != "dnnact"
    }
    results = {
        "command": shlex.join(["python", "-m", "bench", *sys.argv[1:]]),
        "machine": machine(),
        "versions": {"oneDNN": _core.onednn_version() or "absent", **versions},
        "rows": measured,
    }
    options.output.parent.mkdir(parents=True, exist_ok=True)
    data = json.dumps(results, separators=(",", ":")).replace('{"group"', '\n{"group"')
    options.output.with_suffix(".json").write_text(data + "\n")
    options.output.with_suffix(".md").write_text(report.markdown(results))
    print(report.markdown(results))


if __name__ == "__main__":
    main()
