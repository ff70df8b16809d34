"""How long the simulator takes. These are times on the CPU, and say nothing of a GPU."""

from collections.abc import Iterator

import numpy as np
from common import CHAPTERS
from scipy.special import softmax
from timing import Comparison, compare, timer

import opbook
from opbook import sim


def run() -> Iterator[Comparison]:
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
