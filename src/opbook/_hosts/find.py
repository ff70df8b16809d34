"""Which host a call is for. None is imported until one of its arrays is seen."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opbook._arrays import is_scalar, scalar_as
from opbook._form import Form
from opbook._op import Instance, Op

#: Takes the node, the inputs, out, req, train, key, the instance's state and device.
Entry = Callable[..., Any]

#: For each type that has been seen, its host's entry; None if it is no host's.
ENTRIES: dict[type, Entry | None] = {}


class Route:
    """Passed as ``device=``, it sends a call to an entry, whatever its arrays are."""

    def __init__(self, entry: Entry, device: object = None) -> None:
        self.entry = entry
        self.device = device


def entry_for(value: object) -> Entry | None:
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    entry = None
    if torch and isinstance(value, torch.Tensor):
        entry = importlib.import_module("opbook._hosts.torch.call").call
    elif jax and isinstance(value, jax.Array):
        entry = importlib.import_module("opbook._hosts.jax.call").call_directly
    ENTRIES[type(value)] = entry
    return entry


def numbers_as_arrays(
    form: Form, inputs: Sequence[Any], dtype_of: Callable[[Any], Any]
) -> dict[int, Any]:
    """The inputs that are Python's or NumPy's numbers, in the dtypes that inference gives them."""
    numbers = {i: np.asarray(x) for i, x in enumerate(inputs) if isinstance(x, np.generic)}
    if any(map(is_scalar, inputs)):
        given = [
            ... if x is None else None if is_scalar(x) else x.dtype if i in numbers else dtype_of(x)
            for i, x in enumerate(inputs)
        ]
        dtypes = form.core.infer_dtypes(given + [None] * len(form.facts.outputs))
        for i, x in enumerate(inputs):
            if is_scalar(x):
                dtype = np.dtype(np.float32) if dtypes[i] is None else dtypes[i]
                numbers[i] = scalar_as(x, dtype, f"{form.facts.name}: {form.facts.inputs[i].name}")
    return numbers


def refuse_out(name: str, out: object, req: object, where: str) -> None:
    if out is not None or not (req is None or (isinstance(req, str) and req == "write")):
        raise TypeError(
            f"{name}: out and req cannot be given {where}, where a call makes a new value"
        )


def as_pure_function(op: Op | Instance, entry: Entry) -> Callable[..., Any]:
    """The op, with every call sent to a host whose keys are its own kind of array."""

    def function(*inputs: Any, key: Any = None, device: object = None, **keywords: Any) -> Any:
        def with_key(
            node: Any, values: Any, out: Any, req: Any, train: Any, _: Any, *rest: Any
        ) -> Any:
            return entry(node, values, out, req, train, key, *rest)

        return op(*inputs, device=Route(with_key, device), **keywords)

    function.__name__ = function.__qualname__ = op._definition.name
    function.__doc__ = op.__doc__
    vars(function)["__signature__"] = op.__signature__
    return function
