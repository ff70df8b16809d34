"""A call on 16 floats from PyTorch and from JAX, beside the same op written for that host alone."""

import ctypes
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from calls import PARAMS, pair
from common import CHAPTERS, built_peer, torch_flags
from timing import Comparison

import opbook


def in_torch(op: opbook.Op) -> Iterator[Comparison]:
    torch.ops.load_library(built_peer("torch_stable", torch_flags()))
    peer = torch.ops.peer

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.params = inputs[1:3]

    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        return (
            peer.quadratic_backward.default(dy, *ctx.saved_tensors, *ctx.params),
            None,
            None,
            None,
        )

    torch.library.register_autograd("peer::quadratic", backward, setup_context=keep)
    x = torch.linspace(-1, 1, 16)
    name = "torch's stable ABI"
    ours, theirs = f"op(x, {PARAMS})", "peer(x, 1.5, -2.0, 0.25)"
    yield pair(
        "from PyTorch: forward",
        name,
        f"y = {ours}",
        f"y = {theirs}",
        1.1,
        op=op,
        peer=peer.quadratic_bare.default,
        x=x,
    )
    names = {
        "op": op,
        "peer": peer.quadratic.default,
        "x": x.clone().requires_grad_(),
        "dy": x,
        "grad": torch.autograd.grad,
    }
    yield pair(
        "from PyTorch: forward and backward",
        name,
        f"y = grad({ours}, x, dy)[0]",
        f"y = grad({theirs}, x, dy)[0]",
        1.1,
        **names,
    )


def in_jax(op: opbook.Op) -> Iterator[Comparison]:
    library = ctypes.CDLL(built_peer("xla_by_hand", ["-isystem", jax.ffi.include_dir()]))
    for name in ("forward", "backward"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    x = jax.numpy.linspace(-1, 1, 16)
    a, b, c = np.array([1.5, -2.0, 0.25], np.float32)

    def ours(x: Any) -> Any:
        return op(x, a=1.5, b=-2.0, c=0.25)

    def by_hand(x: Any) -> Any:
        return jax.ffi.ffi_call("forward", x)(x, a=a, b=b, c=c)

    peer = jax.custom_vjp(by_hand)
    peer.defvjp(
        lambda x: (by_hand(x), x), lambda x, dy: (jax.ffi.ffi_call("backward", x)(dy, x, a=a, b=b),)
    )
    steps = [jax.grad(lambda x, f=f: (f(x) * x).sum()) for f in (ours, peer)]
    for work, both in [("forward", (ours, peer)), ("forward and backward", steps)]:
        names = dict(zip(("ours", "peer"), map(jax.jit, both), strict=True))
        statements = "y = ours(x).block_until_ready()", "y = peer(x).block_until_ready()"
        yield pair(
            f"under jax.jit: {work}",
            "a hand-written FFI op",
            *statements,
            1.1,
            x=x,
            **names,
        )


def run() -> Iterator[Comparison]:
    op = opbook.build(CHAPTERS[1]).quadratic
    yield from in_torch(op)
    yield from in_jax(op)
