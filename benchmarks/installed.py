"""Each chapter as pip installs it, beside the same from opbook.build."""

import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from calls import PARAMS, X, pair
from common import CHAPTERS, WORK, normal, training_step, work_for
from timing import Comparison, compare, timer

import opbook

PACKAGES = {
    1: "elementwise_ops",
    2: "stateful_ops",
    3: "aux_state_ops",
    4: "gpu_ops",
    5: "framework_ops",
}
SIZES = dict.fromkeys(["swiglu", "softmax", "dropout", "batch_norm"], 2**20)
SIZES |= {"nearest_distance": 100_000, "roi_align": 256}


def run() -> Iterator[Comparison]:
    shutil.rmtree(site := WORK / "site", ignore_errors=True)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={site}"]
    subprocess.run(
        [*command, *(CHAPTERS[n] for n in PACKAGES)],
        check=True,
        env=os.environ | {"OPBOOK_NVCC": "none"},
    )
    sys.path.append(str(site))
    packages = {number: importlib.import_module(name) for number, name in PACKAGES.items()}

    ops = {"ours": packages[1].quadratic, "built": opbook.build(CHAPTERS[1]).quadratic}
    statements = (f"y = {name}(x, {PARAMS})" for name in ops)
    yield pair(
        "quadratic, 16 floats", "opbook.build", next(statements), next(statements), None, x=X, **ops
    )
    for name, size in SIZES.items():
        work = work_for(name, size)
        dy, results = normal(*work.output_shape), []
        steps = [
            training_step(name, work, dy, library) for library in (packages[work.chapter], None)
        ]
        for step in steps:
            opbook.seed(0)
            results.append(step())
        for a, b in zip(*results, strict=True):
            np.testing.assert_allclose(a, b, 1e-4, 1e-4)
        yield compare(name, "opbook.build", timer("f()", f=steps[0]), timer("f()", f=steps[1]), 9)
