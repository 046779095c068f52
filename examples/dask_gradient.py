"""bias + GELU and its bias gradient over a Dask array: `python -m examples.dask_gradient`."""

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import dnnact


def forward_and_bias_gradient(x: da.Array, bias: np.ndarray, dz: da.Array):
    """`x` and `dz` are cut into blocks of whole rows."""
    y = x.map_blocks(dnnact.bias_activation, bias, "gelu", dtype=x.dtype, meta=x._meta)
    backward = dask.delayed(dnnact.bias_activation_backward)
    blocks = zip(dz.to_delayed().ravel(), x.to_delayed().ravel(), strict=True)
    partial_sums = [backward(g, rows, bias, "gelu", needs=(False, True))[1] for g, rows in blocks]
    return y, dask.delayed(dnnact.sum_to_shape)(dask.delayed(np.stack)(partial_sums), bias.shape)


def local_cluster() -> LocalCluster:
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


if __name__ == "__main__":
    with local_cluster() as cluster, Client(cluster):
        data = da.random.default_rng(0).standard_normal(
            (20_000, 256), dtype=np.float32, chunks=(2500, 256)
        )
        result, gradient = dask.compute(
            *forward_and_bias_gradient(data, np.zeros(256, np.float32), da.ones_like(data))
        )
        print(result.shape, gradient[:4])
