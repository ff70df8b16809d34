"""What a call costs, on tiny and on huge arrays. Each result is checked before it is timed."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import Comparison, compare, timer

import opbook
from opbook import _core

CHAPTER = Path(__file__).parent.parent / "cookbook" / "01_elementwise"
PARAMS = "a=1.5, b=-2.0, c=0.25"
EXPRESSION = "(1.5 * x - 2.0) * x + 0.25"


def _verify(statement: str, expected: str, names: dict[str, object]) -> None:
    np.testing.assert_allclose(eval(statement, names), eval(expected, names), 1e-5, 1e-5)


def small_calls(lib: opbook.Library) -> Iterator[Comparison]:
    sys.path.append(str(CHAPTER))
    __import__("quadratic_custom_op")
    x = np.linspace(-1, 1, 16, dtype=np.float32)
    cases = [
        ("quadratic", lib.quadratic, PARAMS, 0.5),
        ("quadratic_full", lib.quadratic_full, PARAMS, None),
        ("quadratic, new parameters each call", lib.quadratic, "a=1.5, b=-2.0, c=next(cs)", None),
        ("quadratic_py", opbook.get_op("quadratic_py"), PARAMS, None),
    ]
    for work, op, params, target in cases:
        names = {"op": op, "x": x, "cs": (0.25 + i * 1e-12 for i in range(10**9))}
        _verify(f"op(x, {params})", EXPRESSION, names)
        ours, peer = timer(f"op(x, {params})", 5000, **names), timer(EXPRESSION, 5000, x=x)
        yield compare(f"{work}: 16 floats", "the NumPy expression", ours, peer, 21, target)


def large_calls(lib: opbook.Library) -> Iterator[Comparison]:
    x, up = np.random.default_rng(0).standard_normal((2, 2**24), np.float32)
    names = {"lib": lib, "np": np, "x": x, "up": up, "y": np.ones_like(x)}
    quadratic, swiglu = f"lib.quadratic(x, {PARAMS}, out=y)", "x / (1 + np.exp(-x)) * up"
    _verify(quadratic, EXPRESSION, names)
    _verify("lib.swiglu(x, up)", swiglu, names)
    for threads in sorted({1, _core.num_threads()}):
        _core.set_num_threads(threads)
        size = f"16M floats, {threads} thread{'s' * (threads > 1)}"
        ours, peer = timer(quadratic, 3, **names), timer("np.copyto(y, x)", 3, **names)
        yield compare(f"quadratic with out=: {size}", "np.copyto", ours, peer, 15, 1.3)
        ours, peer = timer("lib.swiglu(x, up)", 1, **names), timer(swiglu, 1, **names)
        yield compare(f"swiglu: {size}", "the NumPy expression", ours, peer, 9)


def run() -> Iterator[Comparison]:
    lib = opbook.build(CHAPTER)
    yield from small_calls(lib)
    yield from large_calls(lib)
