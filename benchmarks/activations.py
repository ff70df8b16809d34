"""Activations written as formulas, called on PyTorch's tensors, beside PyTorch's own."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from timing import Comparison, compare, timer
from torch.nn import functional

import opbook

PEERS = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "softplus": functional.softplus,
    "mish": functional.mish,
    "elu": functional.elu,
    "tanh": torch.tanh,
}
STATEMENTS = {"forward": "f(x)", "with backward": "torch.autograd.grad(f(leaf), leaf, dy)"}


def run() -> Iterator[Comparison]:
    library = opbook.build(Path(__file__).with_suffix(".cc"))
    x, dy = torch.randn(2, 2**22)
    names: dict[str, Any] = {"torch": torch, "x": x, "dy": dy, "leaf": x.clone().requires_grad_()}
    for name, peer in PEERS.items():
        functions = opbook.to_torch(library[name]), peer
        for passes, statement in STATEMENTS.items():
            torch.testing.assert_close(*(eval(statement, names | {"f": f}) for f in functions))
            ours, theirs = (timer(statement, f=f, **names) for f in functions)
            yield compare(f"{name}, {passes}, 4M", "eager PyTorch", ours, theirs, 7, 0.7)
