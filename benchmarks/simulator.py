"""How long the simulator takes. These are times on the CPU, and say nothing of a GPU."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from common import CHAPTERS
from scipy.special import softmax
from timing import Comparison, compare, tenfold, timer

import opbook
from opbook import sim

PEERS = Path(__file__).with_name("peers")
PROGRAM = str(PEERS / "vector_add.cu")
SIMULATE = [sys.executable, "-m", "opbook", "sim", PROGRAM, "--"]


def _routes() -> Iterator[Comparison]:
    a = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    timers = []
    for route in ("ptx", "source"):
        with mock.patch.dict(os.environ, OPBOOK_SIM_ROUTE=route):
            op = opbook.build(PEERS / "tiled_matmul.cu", device="sim").matmul
        np.testing.assert_allclose(op(sim.asarray(a), sim.asarray(a)).get(), a @ a, atol=1e-4)
        timers.append(timer("op(a, a)", op=op, a=sim.asarray(a)))
    yield compare(
        "tiled matmul as PTX, 128 cubed, checked", "the source route", timers[0], timers[1], 9, 1
    )


def _seconds(command: list[str], **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - start


def _programs() -> Iterator[Comparison]:
    def on_an_empty_cache() -> float:
        with tempfile.TemporaryDirectory() as folder:
            return _seconds([*SIMULATE, "1000"], OPBOOK_CACHE_DIR=folder)

    def nvcc() -> float:
        return _seconds([str(opbook.cuda.find_nvcc()), "-c", PROGRAM, "-o", os.devnull])

    peer = "nvcc, compiling it"
    yield compare("a one-file program, on an empty cache", peer, on_an_empty_cache, nvcc, 5)
    _seconds([*SIMULATE, "1000"])
    yield compare("the same, cached", peer, lambda: _seconds([*SIMULATE, "1000"]), nvcc, 5)


def _time_and_peak(threads: int) -> tuple[float, float]:
    start = time.perf_counter()
    with subprocess.Popen([*SIMULATE, str(threads)], stdout=subprocess.PIPE) as process:
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0 and process.stdout and process.stdout.read() == b"3\n"
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def run() -> Iterator[Comparison]:
    yield from _routes()
    yield from _programs()
    yield from tenfold(
        "the program, 16M threads", _time_and_peak(1_600_000), _time_and_peak(16_000_000)
    )
    op = opbook.build(CHAPTERS[4]).softmax
    x = np.random.default_rng(0).normal(size=(64, 1024)).astype(np.float32)
    peer = timer("softmax(x, -1)", softmax=softmax, x=x)
    for rung in (2, 4):
        np.testing.assert_allclose(op(sim.asarray(x), rung=rung).get(), softmax(x, -1), 1e-5)
        ours = timer("op(x, rung=rung)", op=op, x=sim.asarray(x), rung=rung)
        work = f"simulated softmax, 64x1024, rung {rung}"
        with sim.unchecked():
            unchecked = compare(f"{work}, unchecked", "SciPy's softmax", ours, peer, 9)
        yield unchecked
        yield compare(f"{work}, checked", "SciPy's softmax", ours, peer, 9)
