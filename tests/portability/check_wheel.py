"""python check_wheel.py FOLDER, with the Python that the wheel is installed for.

FOLDER has PyTorch, which that Python lacks. This is a script, so the checkout is not on its path.
"""

import importlib.util
import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np

import dnnact
import dnnact.text

EMBEDDER = Path(__file__).parents[1] / "data/text-folders/version-1/embedder"
BESIDE_PYTORCH = """
import pathlib, sys
sys.path.append(sys.argv[1])
import {first}, dnnact, torch

# dnnact follows the setting only if it reads it from the OpenMP that PyTorch uses.
x = torch.ones(1_000_000)
for threads in (1, 3):
    torch.set_num_threads(threads)
    dnnact.configure(num_threads=3)
    assert dnnact.relu(x + 1).sum() == 2_000_000 and dnnact._core.usable_threads() == threads
maps = pathlib.Path("/proc/self/maps").read_text().split()
assert len({{name for name in maps if "libgomp" in name}}) == 1
"""


def check_serving():
    command = [Path(sys.executable).with_name("dnnact"), "serve", EMBEDDER, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1].rstrip("/")
            body, headers = b'{"input": "a cache of plans"}', {"Content-Type": "application/json"}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(
                urllib.request.Request(f"{url}/v1/embeddings", body, headers)
            ) as reply:
                vector = json.load(reply)["data"][0]["embedding"]
        finally:
            server.terminate()
    expected = dnnact.text.Embedder(EMBEDDER).encode("a cache of plans", normalize_embeddings=True)
    np.testing.assert_allclose(vector, expected, rtol=1e-6)


if __name__ == "__main__":
    assert importlib.util.find_spec("torch") is None
    assert Path(dnnact.__file__).with_name("libgomp.so.1").exists()
    check_serving()
    for first in ("torch", "dnnact"):
        code = BESIDE_PYTORCH.format(first=first)
        subprocess.run([sys.executable, "-c", code, sys.argv[1]], check=True)
