"""Time and peak memory at ten times the size."""

import multiprocessing
import os
import timeit
from collections.abc import Iterator

from common import CHAPTERS, LANGUAGE_OPS, normal, training_step, work_for
from timing import Comparison, resident_bytes, tenfold

import opbook

SIZES = dict.fromkeys(["quadratic", "swiglu", "softmax", "dropout", "batch_norm"], 2**24)
SIZES |= {"nearest_distance": 1_000_000, "roi_align": 1024}
SIZES |= dict.fromkeys(LANGUAGE_OPS, 2**24)
SIZES |= dict.fromkeys(["matmul", "linear_cross_entropy", "int4_linear", "spmm"], 2**20)
SIZES["attention"] = 2**22  # At 1M its arrays would fit in the L3 cache.


def _measure(name: str, size: int) -> tuple[float, float]:
    """In a new process. The memory is all that the arrays and the steps take."""
    opbook.build(CHAPTERS[work_for(name, 2**20 if name in LANGUAGE_OPS else 2**14).chapter])
    before = resident_bytes("VmRSS")
    work = work_for(name, size)
    step = training_step(name, work, normal(*work.output_shape))
    return min(timeit.repeat(step, number=1, repeat=3)[1:]), resident_bytes("VmHWM") - before


def run() -> Iterator[Comparison]:
    os.environ["OPBOOK_RECYCLE_MB"] = "0"  # Otherwise only the smaller would be recycled.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, size in SIZES.items():
            small, large = (pool.apply(_measure, (name, size * factor)) for factor in (1, 10))
            yield from tenfold(name, small, large)
