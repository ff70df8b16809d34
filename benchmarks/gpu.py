"""The chapters' CUDA kernels beside CuPy's own, on a real GPU. `./nox -s gpu` runs it."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupyx.scipy.special import softmax
from timing import Comparison, compare

import opbook

COOKBOOK = Path(__file__).parent.parent / "cookbook"
CALLS = 20


def _seconds(work: Callable[[], Any]) -> float:
    """For each call, until the GPU has done them all."""
    stream = cupy.cuda.get_current_stream()
    stream.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        work()
    stream.synchronize()
    return (time.perf_counter() - start) / CALLS


def _against(
    work: str, peer: str, ours: Callable[[], Any], theirs: Callable[[], Any]
) -> Comparison:
    np.testing.assert_allclose(ours().get(), theirs().get(), rtol=1e-3, atol=1e-5, equal_nan=False)
    return compare(work, peer, partial(_seconds, ours), partial(_seconds, theirs), 9)


def _normal(*shape: int) -> Any:
    return cupy.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))


def run() -> Iterator[Comparison]:
    quadratic = opbook.build(COOKBOOK / "01_elementwise").quadratic
    kernel = cupy.ElementwiseKernel("float32 x", "float32 y", "y = (1.5f * x - 2) * x + 0.25f")
    for size in (16, 2**24):
        x = _normal(size)
        ours = partial(quadratic, x, a=1.5, b=-2.0, c=0.25)
        yield _against(f"quadratic, {size:,} floats", "ElementwiseKernel", ours, partial(kernel, x))

    op = opbook.build(COOKBOOK / "04_gpu").softmax
    for shape in [(64, 1024), (16384, 1024), (64, 262144)]:
        x = _normal(*shape)
        for rung in (1, 2, 3, 4):
            work, ours = f"softmax, {shape}, rung {rung}", partial(op, x, rung=rung)
            yield _against(work, "cupyx's softmax", ours, partial(softmax, x, axis=-1))


if __name__ == "__main__":
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"]
    print(f"{name.decode()}; CuPy {cupy.__version__}")
    for row in run():
        print(f"{row.work:40}{row.ours:9.3g} s {row.ratio:6.2f}x {row.peer}")
