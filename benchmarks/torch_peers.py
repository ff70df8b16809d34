"""PyTorch's side of the work that several suites time, and comparing steps on its tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from timing import Comparison, compare, timer
from torch.nn import functional

Step = Callable[[], list[Any]]


def verify(ours: Step, theirs: Step) -> None:
    for got, result in zip(ours(), theirs(), strict=True):
        want = torch.from_dlpack(result)
        if not (error := (got - want).norm() / want.norm()) < 1e-4:
            raise AssertionError(f"the results differ by {error}")


def against_quickest(work: str, ours: Step, peers: dict[str, Step], aim: float) -> Comparison:
    rows = []
    for name, theirs in peers.items():
        verify(ours, theirs)
        rows.append(compare(work, name, timer("f()", f=ours), timer("f()", f=theirs), 5, aim))
    return max(rows, key=lambda row: row.ratio)


def training(
    f: Callable[..., Any], inputs: Sequence[Any], dy: Any, others: Sequence[Any] = ()
) -> Callable[[], list[Any]]:
    """Return a step of forward and backward. The gradient is by `inputs`, and not by `others`."""
    leaves = [x.detach().requires_grad_() for x in inputs]

    def step() -> list[Any]:
        y = f(*leaves, *others)
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)]

    return step


def rms_norm(x: Any, weight: Any) -> Any:
    return functional.rms_norm(x, weight.shape, weight, 1e-5)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, weight.shape, weight, bias)


def rope(x: Any, cos: Any, sin: Any) -> Any:
    """With the steps that Hugging Face's Llama takes."""
    low, high = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]
