"""Stream an array several times the workers' memory through softmax and its gradient."""

import argparse

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import numba_kernels.dask as nkd

WORKERS, WORKER_BYTES, CLASSES = 2, 1 << 30, 32_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=float, default=8, help="the size of the logits (default: 8)")
    rows = int(parser.parse_args().gibibytes * 2**30 / CLASSES / 4)
    logits = da.random.default_rng(0).random((rows, CLASSES), np.float32, chunks=(256, CLASSES))
    probabilities = nkd.softmax(logits)
    # The gradient of each row's expected logit, were the logits held fixed as rewards.
    grad = nkd.softmax_grad(probabilities, logits)

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=WORKERS, memory_limit=WORKER_BYTES, **local) as cluster, Client(cluster):
        mass, drift = da.compute(probabilities.sum(-1).mean(), abs(grad.sum(-1)).max())
    print(f"{logits.nbytes / 2**30:.1f} GiB through {WORKERS} workers of {WORKER_BYTES / 2**30:.0f} GiB each")
    print(f"probabilities sum to {mass:.6f} in each row, and gradients to at most {drift:.1e}")


if __name__ == "__main__":
    main()
