"""CUDA beside PyTorch and a device copy, timed with CUDA events: `python -m bench.gpu`."""

import statistics

import torch
from tqdm import tqdm

from bench import torch_ops
from bench.report import table
from bench.rows import ROWS, Row

_LAUNCHES = 20


def _microseconds(call) -> float:
    """Replays a captured graph, so that Python's time between launches is not counted."""
    call()
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(_LAUNCHES):
            call()
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / _LAUNCHES)
    return statistics.median(times)


def _measure(row: Row) -> list[str]:
    inputs, incoming = row.data()
    tensors = [torch_ops.as_tensor(x).cuda() for x in inputs]
    leading = [torch_ops.as_tensor(incoming).cuda()] if row.backward else []
    ours = row.in_dnnact(*leading, *tensors)

    def on_host(result):
        return None if result is None else result.cpu().double().numpy().astype(row.numpy_dtype)

    results = ours()
    row.check(
        inputs,
        incoming,
        tuple(map(on_host, results)) if isinstance(results, tuple) else on_host(results),
    )
    theirs, placed = (
        torch_ops.function_for(row),
        list(map(torch.reshape, tensors, row.placed_shapes)),
    )
    source = torch.ones(row.bytes_moved() // 8, device="cuda")
    own, peer, copy = map(_microseconds, (ours, lambda: theirs(*leading, *placed), source.clone))
    return [
        row.name,
        f"{own:.1f}",
        f"{peer:.1f}",
        f"{copy:.1f}",
        f"{peer / own:.2f}",
        f"{copy / own:.0%}",
    ]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU and a CUDA build of PyTorch")
    rows = [row for row in ROWS if row.group in ("activation", "broadcast", "fused")]
    header = ["Row (times in µs)", "dnnact", "PyTorch", "Copy", "Speed-up", "Of copy bandwidth"]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(table(header, [_measure(row) for row in tqdm(rows, disable=None)]))


if __name__ == "__main__":
    main()
