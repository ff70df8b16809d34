"""The chapters' CUDA kernels on PyTorch's tensors, beside eager PyTorch, torch.compile and Triton.

tools/run_gpu.py runs this. With the simulator for a GPU the sizes are tiny, and the times mean
nothing: that only shows that the script works.
"""

import importlib
import json
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pytest
import torch
import triton_kernels
from common import CHAPTERS
from torch.nn import functional
from torch_peers import layer_norm, rms_norm, rope

import opbook

IS_GPU = sys.argv[1] == "cuda"
DEVICE = "cuda" if IS_GPU else "cpu"
ROWS, CALLS, ROUNDS = (2**16, 10, 7) if IS_GPU else (2, 1, 1)
Function = Callable[..., Any]


class Work(NamedTuple):
    """One op on one size. ``passes`` counts arrays of that size which must be read or written."""

    name: str
    shapes: list[tuple[int, ...]]  # of the inputs that get a gradient
    ours: Function
    eager: Function | None
    passes: tuple[int, int] | None  # by forward, and by backward; None if memory is not the limit
    triton: Function | None = None
    dtypes: tuple[Any, ...] = (torch.float32, torch.bfloat16)


def _batch_norm(op: Function, shape: tuple[int, ...]) -> Work:
    def aux(x: Any) -> list[Any]:
        return [x.new_ones(shape[1]), x.new_ones(shape[1])]

    return Work(
        "batch_norm",
        [shape, shape[1:2], shape[1:2]],
        lambda x, *vectors: op(x, *vectors, *aux(x), eps=1e-5, train=True),
        lambda x, *vectors: functional.batch_norm(x, *aux(x), *vectors, True),
        (3, 5),
    )


def works() -> Iterator[Work]:
    libraries = [opbook.build(folder) for folder in CHAPTERS.values()]
    ops = {name: library[name] for library in libraries for name in library}
    rows, single = (ROWS, 1024), (torch.float32,)
    quadratic = partial(ops["quadratic"], a=1.5, b=-2.0, c=0.25)
    yield Work("quadratic", [rows], quadratic, lambda x: (1.5 * x - 2) * x + 0.25, (2, 3))
    swiglu = ops["swiglu"], lambda gate, up: functional.silu(gate) * up
    yield Work("swiglu", [rows] * 2, *swiglu, (3, 5), triton_kernels.swiglu)
    for rung in (1, 2, 3, 4):
        softmax = partial(ops["softmax"], rung=rung), lambda x: torch.softmax(x, -1)
        work = Work(f"softmax, rung {rung}", [rows], *softmax, (2, 3), triton_kernels.softmax)
        yield work if rung == 4 else work._replace(dtypes=single)
    dropout = partial(ops["dropout"], train=True), lambda x: functional.dropout(x, 0.5)
    yield Work("dropout", [rows], *dropout, (2, 2))
    yield _batch_norm(ops["batch_norm"], (max(ROWS // 64, 2), 64, *[32 if IS_GPU else 2] * 2))
    yield _batch_norm(ops["batch_norm"], (8 * ROWS, 128))

    count = max(ROWS // 64, 2)
    corners = 32 * torch.rand(count, 2, device=DEVICE)
    rois = torch.cat([corners[:, :1] * 0, corners, corners + 24], 1)
    roi_align = partial(ops["roi_align"], rois=rois, pooled_size=(7, 7), sample_ratio=2)
    yield Work("roi_align", [(1, max(count // 4, 2), 64, 64)], roi_align, None, None, None, single)
    points = torch.randn(4 * count, 3, device=DEVICE)
    nearest = lambda x: ops["nearest_distance"](x, points)  # noqa: E731
    by_torch = lambda x: (x[:, None] - points).norm(dim=2).amin(1)  # noqa: E731
    yield Work("nearest_distance", [(8 * count, 3)], nearest, by_torch, None, None, single)
    yield from language_works(ops)
    yield from sparse_works(ops)


def language_works(ops: dict[str, opbook.Op]) -> Iterator[Work]:
    rows, halves = (ROWS, 1024), (torch.bfloat16,)
    yield Work("rms_norm", [rows, rows[1:]], ops["rms_norm"], rms_norm, (2, 3))
    yield Work("layer_norm", [rows, rows[1:], rows[1:]], ops["layer_norm"], layer_norm, (2, 3))

    side, words = (4096, 49152) if IS_GPU else (16, 40)
    heads = (4, 16, side // 2, 64) if IS_GPU else (1, 2, 8, 16)
    cos, sin = torch.randn(2, 1, *heads[2:], device=DEVICE, dtype=torch.bfloat16)
    ours, eager = (partial(f, cos=cos, sin=sin) for f in (ops["rope"], rope))
    yield Work("rope", [heads], ours, eager, (2, 2), None, halves)
    for rung in (1, 2, 3, 4, 5, 6):  # Eager PyTorch is cuBLAS.
        matmul = partial(ops["matmul"], rung=rung)
        yield Work(
            f"matmul, rung {rung}", [(side, side)] * 2, matmul, torch.matmul, None, None, halves
        )
    fused = partial(functional.scaled_dot_product_attention, is_causal=True)
    for rung in (1, 2, 3):
        attention = partial(ops["attention"], causal=True, rung=rung)
        yield Work(f"attention, rung {rung}", [heads] * 3, attention, fused, None, None, halves)

    labels = torch.randint(words, [side], device=DEVICE)
    loss = partial(functional.cross_entropy, target=labels)
    yield Work(
        "cross_entropy", [(side, words)], partial(ops["cross_entropy"], labels=labels), loss, (1, 2)
    )
    linear_loss = partial(ops["linear_cross_entropy"], labels=labels)
    shapes: list[tuple[int, ...]] = [(side, side // 8), (words, side // 8)]
    yield Work(
        "linear_cross_entropy", shapes, linear_loss, lambda x, w: loss(x @ w.T), None, None, halves
    )
    for rung in (1, 2):  # PyTorch has no such op.
        scan = partial(ops["linear_scan"], rung=rung)
        yield Work(f"linear_scan, rung {rung}", [(4, side, side // 2)] * 2, scan, None, (3, 5))

    weight = ops["fake_quantize"](
        torch.randn(words, max(side, 64), device=DEVICE, dtype=torch.bfloat16)
    )
    packed, scales = ops["quantize_int4"](weight)
    linear = partial(ops["int4_linear"], packed=packed, scales=scales)
    yield Work(
        "int4_linear", [(1, weight.shape[1])], linear, lambda x: x @ weight.T, None, None, halves
    )


def sparse_works(ops: dict[str, opbook.Op]) -> Iterator[Work]:
    lengths = (4 * ROWS / torch.arange(1, ROWS + 1, device=DEVICE)).long()  # a power law
    indptr, rows = functional.pad(lengths.cumsum(0), (1, 0)), torch.repeat_interleave(lengths)
    indices = torch.randint(ROWS, rows.shape, device=DEVICE)

    def eager(values: Any, x: Any) -> Any:
        return torch.zeros_like(x).index_add(0, rows, values[:, None] * x[indices])

    for rung in (1, 2):
        spmm = partial(ops["spmm"], indices=indices, indptr=indptr, rung=rung)
        shapes: list[tuple[int, ...]] = [(len(rows),), (ROWS, 64)]
        yield Work(f"spmm, rung {rung}", shapes, spmm, eager, None, None, (torch.float32,))


def seconds(step: Callable[[], Any]) -> float:
    """Time one call among several, until the GPU has done them all."""
    wait = torch.cuda.synchronize if IS_GPU else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(CALLS):
        step()
    wait()
    return (time.perf_counter() - start) / CALLS


def step_of(f: Function, inputs: list[Any], dy: Any) -> Callable[[], list[Any]]:
    """Return forward alone if there is no ``dy``, or else forward plus backward."""
    leaves = [x.detach().requires_grad_(dy is not None) for x in inputs]

    def step() -> list[Any]:
        y = f(*leaves)
        return [y] if dy is None else [y, *torch.autograd.grad(y, leaves, dy)]

    return step


def verify(work: Work, results: list[Any], expected: list[Any]) -> None:
    for got, want in zip(results, expected, strict=True):
        if work.name == "dropout":  # Each side has a mask of its own.
            got, want = got.float().abs().mean(), want.float().abs().mean()
        error = (got.float() - want.float()).norm() / want.float().norm()
        if not error < (0.2 if work.name == "dropout" else 0.03):
            raise AssertionError(f"{work.name} differs from eager PyTorch by {error:.1%}")


def measure(work: Work, dtype: Any, has_backward: bool) -> dict[str, Any]:
    inputs = [torch.randn(shape, dtype=dtype, device=DEVICE) for shape in work.shapes]
    dy = torch.randn_like(work.ours(*inputs)) if has_backward else None
    functions = {"ours": work.ours, "eager": work.eager}
    if work.eager:
        torch.compiler.reset()
        backend = "inductor" if IS_GPU else "eager"
        functions["compiled"] = torch.compile(work.eager, dynamic=False, backend=backend)
    functions["triton"] = None if has_backward else work.triton
    steps = {name: step_of(f, inputs, dy) for name, f in functions.items() if f}
    for step in steps.values():
        verify(work, step(), steps.get("eager", step)())
    target = torch.empty_like(inputs[0])
    steps["copy"] = lambda: [target.copy_(inputs[0])]
    rounds = [{name: seconds(step) for name, step in steps.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) for name in steps}
    row: dict[str, Any] = {
        "op": work.name,
        "shape": work.shapes[0],
        "dtype": str(dtype).removeprefix("torch."),
    }
    row |= {"backward": has_backward, "seconds": times}
    if work.passes:
        passes = sum(work.passes[: 1 + has_backward])
        moved = passes * math.prod(work.shapes[0]) * dtype.itemsize
        row["gb_per_s"] = moved / times["ours"] / 1e9
        row["share_of_copy"] = passes / 2 * times["copy"] / times["ours"]
    return row


def main() -> int:
    if not IS_GPU:
        importlib.import_module("stand_in_gpu").for_torch(pytest.MonkeyPatch())
    failures = 0
    with open(sys.argv[2], "w", buffering=1) as rows:
        for work in works():
            for dtype, has_backward in [(d, b) for d in work.dtypes for b in (False, True)]:
                try:
                    line = json.dumps(measure(work, dtype, has_backward))
                except Exception:  # The other rows are still worth having.
                    traceback.print_exc()
                    failures += 1
                else:
                    print(line, flush=True)
                    print(line, file=rows)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
