"""What a call costs on 16 floats."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import tvm_ffi
from common import CHAPTERS, built_peer, home_of, torch_flags
from timing import Comparison, compare, timer

import opbook

PARAMS = "a=1.5, b=-2.0, c=0.25"
EXPRESSION = "(1.5 * x - 2.0) * x + 0.25"
X = np.linspace(-1, 1, 16, dtype=np.float32)


def pair(
    work: str, peer: str, ours: str, theirs: str, target: float | None, /, **names: Any
) -> Comparison:
    """Each statement leaves its result in `y`."""
    results = []
    for statement in (ours, theirs):
        exec(statement, scope := dict(names))
        results.append(scope["y"])
    np.testing.assert_allclose(results[0], results[1], 1e-5, 1e-5)
    return compare(work, peer, timer(ours, **names), timer(theirs, **names), 21, target)


def native(op: opbook.Op) -> Iterator[Comparison]:
    home = home_of("tvm_ffi")
    flags = ["-isystem", str(home / "include"), f"-L{home / 'lib'}", "-ltvm_ffi"]
    module = tvm_ffi.load_module(built_peer("tvm_ffi", flags))
    ours, theirs = f"y = op(x, {PARAMS})", "y = empty_like(x); peer(x, y, 1.5, -2.0, 0.25)"
    names = {"op": op, "x": X, "peer": module.quadratic, "empty_like": np.empty_like}
    yield pair("one call", "tvm-ffi", ours, theirs, 0.5, **names)
    yield pair("one call", "the NumPy expression", ours, f"y = {EXPRESSION}", 0.5, **names)
    ours, changing = (
        "y = op(x, a=1.5, b=-2.0, c=next(cs))",
        (0.25 + i * 1e-12 for i in range(10**9)),
    )
    yield pair(
        "one call, with new parameters",
        "the NumPy expression",
        ours,
        f"y = {EXPRESSION}",
        None,
        cs=changing,
        **names,
    )


def bound(op: opbook.Op) -> Iterator[Comparison]:
    torch.ops.load_library(built_peer("torch_autograd", torch_flags()))
    executor = op(opbook.Variable("x"), a=1.5, b=-2.0, c=0.25).bind({"x": X})
    names = {
        "executor": executor,
        "grads": executor.grads,
        "dy": X,
        "peer": torch.ops.peer_autograd.quadratic.default,
    }
    names |= {
        "x": torch.tensor(X, requires_grad=True),
        "seed": torch.tensor(X),
        "grad": torch.autograd.grad,
    }
    ours = "executor.forward(train=True); executor.backward(dy); y = grads['x']"
    theirs = "(y,) = grad(peer(x, 1.5, -2.0, 0.25), x, seed)"
    yield pair("forward and backward, bound graph", "a PyTorch C++ op", ours, theirs, 0.3, **names)


def in_python() -> Iterator[Comparison]:
    sys.path.append(str(CHAPTERS[1]))
    importlib.import_module("quadratic_custom_op")

    @torch.library.custom_op("peer_python::quadratic", mutates_args=())
    def peer(x: torch.Tensor, a: float, b: float, c: float) -> torch.Tensor:
        array = x.numpy()  # NumPy is quicker than PyTorch at this size.
        return torch.from_numpy((a * array + b) * array + c)

    names = {
        "op": opbook.get_op("quadratic_custom_op::quadratic_py"),
        "x": X,
        "peer": peer,
        "tensor": torch.tensor(X),
    }
    ours, work = f"y = op(x, {PARAMS})", "a Python CustomOp"
    yield pair(
        work, "torch.library.custom_op", ours, "y = peer(tensor, 1.5, -2.0, 0.25)", 0.5, **names
    )
    yield pair(work, "the NumPy expression", ours, f"y = {EXPRESSION}", None, **names)


def run() -> Iterator[Comparison]:
    op = opbook.build(CHAPTERS[1]).quadratic
    yield from native(op)
    yield from bound(op)
    yield from in_python()
