"""Peak memory of broadcast gradients beside PyTorch's: `python -m bench.memory`."""

import subprocess
import sys

import numpy as np

from tests.support.memory import peak_growth

_CASES = {
    "mul backward, (50,128,1000) with (128,1000)": ((50, 128, 1000), (128, 1000)),
    "mul backward, (512,896,4,12) with (512,896,4,1)": ((512, 896, 4, 12), (512, 896, 4, 1)),
    "mul backward, (4096,1) with (1,4096)": ((4096, 1), (1, 4096)),
}


def _measure(library: str, case: str) -> float:
    left, right = _CASES[case]
    arrays = [
        np.ones(shape, np.float32) for shape in (np.broadcast_shapes(left, right), left, right)
    ]
    warm = [np.ones(shape, np.float32) for shape in ((512, 512), (512, 512), (512,))]
    if library == "dnnact":
        from dnnact import mul_backward as gradients
    else:
        import torch

        def gradients(*operands):
            dz, x, y = map(torch.from_numpy, operands)
            return (dz * y).sum_to_size(x.shape), (dz * x).sum_to_size(y.shape)

    gradients(*warm)
    return peak_growth(lambda: gradients(*arrays)) / 2**20


def main() -> None:
    if len(sys.argv) == 3:
        print(f"{_measure(*sys.argv[1:]):.1f}")
        return
    print("| Peak growth, MiB | The gradients | dnnact | PyTorch |\n| --- | --: | --: | --: |")
    for case, shapes in _CASES.items():
        command = [sys.executable, "-m", "bench.memory"]
        peaks = [
            subprocess.check_output([*command, name, case], text=True).strip()
            for name in ("dnnact", "torch")
        ]
        needed = sum(4 * np.prod(shape) for shape in shapes) / 2**20
        print(f"| {case} | {needed:.1f} | {' | '.join(peaks)} |")


if __name__ == "__main__":
    main()
