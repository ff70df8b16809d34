"""A call on plain CPU tensors skips the general path, which costs more than a small kernel.

One that nothing records skips Python too: see src/bindings/callable.cc.
"""

from typing import Any

import torch

from opbook import _core
from opbook._hosts.host_call import host_call_for
from opbook._hosts.torch import autograd, internals
from opbook._hosts.torch.arrays import plain_views
from opbook._symbolic.hosts import Request


def unwrap(*values: Any) -> list[Any] | None:
    """Return NumPy's views of the tensors, or None if PyTorch has any interest in the call."""
    if torch.is_grad_enabled():
        for x in values:
            if getattr(x, "requires_grad", True):
                return None
    elif not internals.is_forward_grad_enabled() and not torch.is_inference_mode_enabled():
        return None  # It may be the first run of a checkpoint.
    return plain_views(values)


def record(request: Request) -> Any:
    """Return the output of a call in which only autograd has an interest, or else None."""
    node, tensors, out, req, train, _, key, _, device = request
    if out is not None or req is not None or device is not None:
        return None
    if not autograd.is_recorded(tensors) or (views := plain_views(tensors)) is None:
        return None
    call = host_call_for(node, train is not False, (True,) * len(tensors), True)
    if not call.is_plain or call.signature.is_ufunc:
        return None
    return autograd.record_views(call, _core.CallContext(call.train, key, None), views, *tensors)[0]
