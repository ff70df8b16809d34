"""The arrays of an executor's variables, and of their gradients."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opbook import _core
from opbook._arrays import as_array
from opbook._devices.device import CPU, Device
from opbook._devices.find import common_device, device_of
from opbook._graph.graph import Graph, check_names
from opbook._graph.node import Entry
from opbook._types import Array, Spec


def inferred(heads: Sequence[Entry], arrays: Mapping[str, Array], caller: str) -> Graph:
    """A copy of the graph that knows all that these arrays imply."""
    graph = Graph(heads)
    check_names(arrays, graph.variables, caller)
    for name, array in arrays.items():
        _core.as_dtype(array.dtype, f"{caller}: the dtype of {name}")
    graph.infer({name: Spec.of(array) for name, array in arrays.items()}, caller)
    return graph


def device_for(arrays: Mapping[str, Array], caller: str) -> Device:
    for array in arrays.values():
        if type(array) is not np.ndarray:
            return common_device(((name, device_of(x)) for name, x in arrays.items()), caller)
    return CPU


def _settle_gradients(graph: Graph) -> None:
    """A gradient in Python may look ops up by name. Asked now, it outlives their removal."""
    for node in graph.nodes:
        if node.form and node.form.facts.op.has_python_gradient:
            present = [entry is not None for entry in node.inputs]
            with contextlib.suppress(Exception):  # Backward meets the same error.
                node.form.usual_recipe(present, present)


def _parse_grad_req(grad_req: object, graph: Graph) -> dict[str, str]:
    if not isinstance(grad_req, str | Mapping):
        raise TypeError(f"bind: grad_req must be a string or a mapping; got {grad_req!r}")
    for req in [grad_req] if isinstance(grad_req, str) else grad_req.values():
        if not isinstance(req, str) or req not in ("write", "add", "null"):
            raise ValueError(f"bind: grad_req must be 'write', 'add' or 'null'; got {req!r}")
    if isinstance(grad_req, str):
        return dict.fromkeys(graph.arguments, grad_req)
    check_names(grad_req, graph.variables, "bind: grad_req")
    for name, req in grad_req.items():
        has_none = name in graph.aux or not Entry(graph.variables[name]).spec.differentiable
        if has_none and req != "null":
            raise ValueError(f"bind: {name!r} is an aux or integer array, and has no gradient")
    return {name: grad_req.get(name, "null") for name in graph.arguments}


class Arguments:
    def __init__(self, heads: Sequence[Entry], given: Mapping[str, Any], grad_req: object) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(f"bind: args must map names to arrays; got {type(given).__name__}")
        self.heads = heads
        self.args: dict[str, Array] = {}
        self.aux: dict[str, Array] = {}
        self.fed: set[str] = set()  # the arguments that forward was given, which are data
        self.made: set[str] = set()  # the variables whose arrays were made here
        self._grads: dict[str, Array] = {}

        arrays = {name: as_array(value, f"bind: {name}") for name, value in given.items()}
        graph = inferred(heads, arrays, "bind")
        _settle_gradients(graph)
        self.names = list(graph.variables)
        self._aux_values = graph.aux
        self._makeable = set(graph.aux) | {
            name
            for name, node in Graph(heads).variables.items()
            if node.implicit or Spec(Entry(node).spec.shape, np.dtype(bool)).known
        }
        # The variables that may be a batch: they are the first input wherever they are used.
        later = {e.node for node in graph.nodes for e in node.inputs[1:] if e}
        self.batched = {name for name, node in graph.variables.items() if node not in later}
        self.grad_req = _parse_grad_req(grad_req, graph)
        arrays = self.completed(arrays, graph, "bind")
        if not arrays:
            self.require_all(arrays, "bind")
        self.store(arrays)

    def completed(self, arrays: dict[str, Array], graph: Graph, caller: str) -> dict[str, Array]:
        """With a new array for each missing variable that may have one, and whose spec is known."""
        device = device_for(arrays, caller)
        new = {
            name: device.full(Entry(node).spec, self._aux_values.get(name, 0))
            for name, node in graph.variables.items()
            if name not in arrays and name in self._makeable and Entry(node).spec.known
        }
        self.made.update(new)
        both = arrays | new
        return {name: both[name] for name in self.names if name in both}

    def require_all(self, arrays: Mapping[str, Array], caller: str) -> None:
        if missing := [repr(name) for name in self.names if name not in arrays]:
            raise ValueError(f"{caller}: no array was given for {', '.join(missing[:20])}")

    def store(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            (self.aux if name in self._aux_values else self.args)[name] = array

    def current(self, new: Mapping[str, Any], caller: str) -> dict[str, Array]:
        """Every variable's array, with the ``new`` ones in place of the stored. Stores nothing."""
        arrays = {**self.args, **self.aux, **new}
        for name, array in arrays.items():
            if type(array) is not np.ndarray:
                arrays[name] = as_array(array, f"{caller}: {name}")
        if len(arrays) < len(self.names):
            arrays = self.completed(arrays, inferred(self.heads, arrays, caller), caller)
            self.require_all(arrays, caller)
        return arrays

    def homes(self) -> tuple[dict[str, Array], ...]:
        return self.args, self.aux, self._grads

    def grads(self) -> dict[str, Array]:
        """The gradients, which are made on first use and again if an argument changes shape."""
        for name, array in self.args.items():
            grad = self._grads.get(name)
            are_plain = type(grad) is type(array) is np.ndarray
            if (
                grad is None
                or not are_plain
                or grad.shape != array.shape
                or grad.dtype != array.dtype
            ):
                spec, device = Spec.of(as_array(array, f"args[{name!r}]")), device_of(array) or CPU
                fits = grad is not None and Spec.of(grad) == spec and device_of(grad) is device
                if spec.differentiable and not fits:
                    self._grads[name] = device.full(spec, 0)
        return self._grads
