"""Every host's entry uses these, to take a user's call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opbook._base.types import Array
from opbook._hosts.host_call import HostCall, host_call_for, refuse_memory
from opbook._op.op import Instance, Op
from opbook._symbolic.hosts import Entry, Request


def pure_call_for(request: Request, host: str) -> HostCall:
    """Make the host call, for a host in which every call is a pure function."""
    request.refuse_out(f"in {host}")
    present = tuple(x is not None for x in request.inputs)
    call = host_call_for(request.node, bool(request.train), present)
    refuse_memory(call, request.state, host)
    return call


def refuse_device(request: Request, host: str) -> None:
    if request.device is not None:
        name = request.node.op.name
        raise TypeError(f"{name}: device cannot be given in {host}; got {request.device!r}")


def key_bits(key: Any) -> Array | None:
    """Return an integer key as an array of one uint64, or None for anything else."""
    is_integer = isinstance(key, int | np.integer) and 0 <= key < 2**64
    return np.array([key], np.uint64) if is_integer else None


def as_pure_function(op: Op | Instance, entry: Entry) -> Callable[..., Any]:
    """Return the op, with every call sent to a host whose keys are its own kind of array."""

    def function(*inputs: Any, key: Any = None, **keywords: Any) -> Any:
        return entry(Request(*op._sort(*inputs, **keywords))._replace(key=key))

    function.__name__ = function.__qualname__ = op._definition.name
    function.__doc__ = op.__doc__
    vars(function)["__signature__"] = op.__signature__
    return function
