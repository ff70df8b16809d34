"""nearest_distance beside SciPy's k-d tree, and roi_align beside real MXNet's."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import CHAPTERS, PEERS, normal, training_step, work_for
from scipy.spatial import KDTree
from timing import Comparison, compare, timer

import opbook
from opbook import _core


def nearest_distance() -> Comparison:
    work = work_for("nearest_distance", 100_000)
    names = {"points": work.inputs[0], "cloud": work.others[0], "workers": _core.num_threads()}
    names["ours"] = opbook.build(CHAPTERS[2]).nearest_distance.instance()
    ours, theirs = "ours(points, cloud)", "tree.query(points, workers=workers)[0]"
    # SciPy is given float64, and the quickest of its settings.
    given = names | {"points": work.inputs[0].astype(float)}
    trees = [
        KDTree(work.others[0], size, balanced_tree=b)
        for size in (10, 32, 64)
        for b in (False, True)
    ]
    np.testing.assert_allclose(eval(ours, names), eval(theirs, given | {"tree": trees[0]}), 1e-5)
    best = min((timer(theirs, tree=tree, **given) for tree in trees), key=lambda measure: measure())
    return compare(
        "nearest_distance, 100k in 100k", "SciPy's KDTree", timer(ours, **names), best, 9, 1 / 1.5
    )


def roi_align() -> Comparison:
    work = work_for("roi_align", 256)
    dy = normal(*work.output_shape, seed=9)
    step = training_step("roi_align", work, dy)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            file := Path(folder, "arrays.npz"), data=work.inputs[0], rois=work.others[0], dy=dy
        )
        command = [os.environ["MXNET_PYTHON"], str(PEERS / "roi_align_mxnet.py"), str(file)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as mxnet:

            def theirs() -> float:
                assert mxnet.stdout is not None
                print(file=mxnet.stdin, flush=True)
                return float(mxnet.stdout.readline())

            assert mxnet.stdout is not None and mxnet.stdout.readline() == "ready\n"
            for ours, expected in zip(step(), np.load(file).values(), strict=True):
                np.testing.assert_allclose(ours, expected, 1e-3, 1e-3)
            return compare(
                "roi_align, 256 boxes of 256 channels",
                "MXNet's ROIAlign",
                timer("f()", f=step),
                theirs,
                7,
                0.5,
            )


def run() -> Iterator[Comparison]:
    yield nearest_distance()
    yield roi_align()
