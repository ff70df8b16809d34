"""Workers that have no compiler and do not share the cache."""

import os
import subprocess
import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from helpers import ROOT, assert_close, normal, simple_op


def test_dask_map_blocks(ops, tmp_path):
    bare, x = {"CXX": "none", "OPBOOK_CACHE_DIR": str(tmp_path)}, normal((40, 5))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with LocalCluster(env=bare, **options) as cluster, Client(cluster) as client:
        assert set(client.run(lambda: os.environ["CXX"]).values()) == {"none"}
        blocks = da.from_array(x, chunks=(10, 5)).map_blocks(ops.quadratic, a=2)
        blocks = blocks.map_blocks(ops.softmax.instance()).map_blocks(
            simple_op(np.log), dtype=float
        )
        assert_close(blocks.compute(), 2 * x**2 - np.log(np.exp(2 * x**2).sum(1, keepdims=True)))


def test_distributed_data_parallel_shares_weights_and_aux_arrays():
    script = ROOT / "docs" / "howto" / "train_ddp.py"
    first, second = subprocess.check_output(
        [sys.executable, script], text=True, timeout=300
    ).splitlines()[-2:]
    assert first == second and abs(float(first.split()[-1]) - 1) < 0.2
