"""A graph bound to arrays."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opbook import _core
from opbook._arrays import as_array, as_gradient
from opbook._graph import draw
from opbook._graph.graph import Graph, check_names
from opbook._graph.node import Entry, Node
from opbook._graph.run import Program
from opbook._graph.schedule import schedule_forward, schedule_training
from opbook._types import Array, Spec

# Enough for a training batch, the short one that ends an epoch, and a test batch.
_MAX_PROGRAMS = 4


class _Pass(NamedTuple):
    """The last ``forward(train=True)``."""

    program: Program
    values: list[Any]
    specs: list[Spec]
    watch: _core.Watch


def _parse_grad_req(grad_req: object, graph: Graph) -> dict[str, str]:
    if not isinstance(grad_req, str | Mapping):
        raise TypeError(f"bind: grad_req must be a string or a mapping; got {grad_req!r}")
    reqs = dict.fromkeys(graph.arguments, grad_req) if isinstance(grad_req, str) else dict(grad_req)
    check_names(reqs, graph.variables, "bind: grad_req")
    for req in [grad_req] if isinstance(grad_req, str) else reqs.values():
        if not isinstance(req, str) or req not in ("write", "add", "null"):
            raise ValueError(f"bind: grad_req must be 'write', 'add' or 'null'; got {req!r}")
    usable = {}
    for name in graph.variables:
        has_gradient = name not in graph.aux and Entry(graph.variables[name]).spec.differentiable
        if has_gradient:
            usable[name] = reqs.get(name, "null")
        elif isinstance(grad_req, Mapping) and reqs.get(name, "null") != "null":
            raise ValueError(f"bind: {name!r} is an aux or integer array, and has no gradient")
    return usable


class Executor:
    """A graph with arrays for its variables, from :meth:`Symbol.bind`.

    Each node keeps its op state for as long as the executor lives. In a notebook an executor
    draws its graph, with the nodes of the gradient.
    """

    __module__ = "opbook"

    def __init__(
        self, heads: Sequence[Entry], args: Mapping[str, Any], grad_req: str | Mapping[str, str]
    ) -> None:
        if not isinstance(args, Mapping):
            raise TypeError(f"bind: args must map names to arrays; got {type(args).__name__}")
        self._heads = heads
        graph = Graph(heads)
        check_names(args, graph.variables, "bind")
        given = {name: as_array(value, f"bind: {name}") for name, value in args.items()}
        missing = [
            n
            for n, v in graph.variables.items()
            if not (n in given or v.implicit or n in graph.aux)
        ]
        if missing:
            raise ValueError(f"bind: no array was given for {', '.join(map(repr, missing))}")
        self._infer(graph, given, "bind")
        for name, node in graph.variables.items():
            if name not in given:
                if not Entry(node).spec.known:
                    raise ValueError(
                        f"bind: the shape and dtype of {name!r} cannot be inferred; give its array"
                    )
                given[name] = Entry(node).spec.full(graph.aux.get(name, 0))

        self._grad_req = _parse_grad_req(grad_req, graph)
        self._args = {name: given[name] for name in graph.arguments}
        self._aux = {name: given[name] for name in graph.aux}
        self._grads = {name: Spec.of(given[name]).full(0) for name in self._grad_req}
        self._outputs: tuple[Array, ...] = ()
        self._states: dict[Node, _core.State] = {}
        self._programs: dict[object, Program] = {}
        self._workspace = _core.Workspace()
        self._last: _Pass | Exception | None = None
        self._lock = threading.RLock()
        self._running = False

    @property
    def args(self) -> dict[str, Array]:
        """The variables' arrays, less the aux arrays. Change them in place, or replace them."""
        return self._args

    @property
    def aux(self) -> dict[str, Array]:
        """The aux arrays."""
        return self._aux

    @property
    def grads(self) -> dict[str, Array]:
        """The gradient of each float argument. They start as zeros."""
        return self._grads

    @property
    def outputs(self) -> tuple[Array, ...]:
        """The results of the last :meth:`forward`."""
        return self._outputs

    @staticmethod
    def _infer(graph: Graph, arrays: Mapping[str, Array], caller: str) -> None:
        for name, array in arrays.items():
            _core.as_dtype(array.dtype, f"{caller}: the dtype of {name}")
        graph.infer({name: Spec.of(array) for name, array in arrays.items()}, caller)

    def _state_of(self, graph: Graph, node: Node) -> _core.State | None:
        if node.options.state or node.form is None or not node.form.facts.has_state:
            return node.options.state
        if node not in graph.original:
            return None
        original = graph.original[node]
        return self._states.get(original) or self._states.setdefault(
            original, _core.State(node.form.core)
        )

    def _program(self, arrays: Mapping[str, Array], train: bool) -> Program:
        key = (train, *[(name, array.shape, array.dtype) for name, array in arrays.items()])
        program = self._programs.get(key)
        if program is None:
            graph = Graph(self._heads)
            if set(arrays) != set(graph.variables):
                check_names(arrays, graph.variables, "forward")
                raise ValueError(
                    f"forward: no array for {sorted(set(graph.variables) - set(arrays))}"
                )
            self._infer(graph, arrays, "forward")
            schedule = (
                schedule_training(graph, self._grad_req) if train else schedule_forward(graph)
            )
            program = Program(schedule, self._grad_req, lambda node: self._state_of(graph, node))
            if len(self._programs) == _MAX_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = program
        return program

    def _enter(self, caller: str) -> None:
        if self._running:
            raise RuntimeError(f"{caller}: an executor was called from one of its own nodes")
        self._running = True

    def forward(self, /, train: bool = False, **arrays: Any) -> Any:
        """Run the graph, and return its output: a new array, or a tuple of them for a group.

        ``arrays`` replace those of the same names from now on, and may have new shapes. Only
        ``train=True`` keeps what :meth:`backward` needs.
        """
        if not isinstance(train, bool | np.bool_):
            raise TypeError(f"forward: train must be True or False; got {type(train).__name__}")
        with self._lock:
            self._enter("forward")
            try:
                return self._forward(bool(train), arrays)
            finally:
                self._running = False

    def _forward(self, train: bool, new: dict[str, Any]) -> Any:
        arrays = self._args | self._aux | new
        for name, array in arrays.items():
            if type(array) is not np.ndarray:
                arrays[name] = as_array(array, f"forward: {name}")
        refusal = None
        try:
            program = self._program(arrays, train)
        except NotImplementedError as error:  # An op with no gradient can still run forward.
            program, refusal = self._program(arrays, False), error
        for name in new:
            (self._aux if name in self._aux else self._args)[name] = arrays[name]

        self._last, self._outputs = None, ()
        outputs, values = program.forward(arrays, train, self._workspace)
        self._outputs = tuple(outputs)
        self._last = refusal
        if train and not refusal:
            for name, grad in self._grads.items():
                if grad.shape != arrays[name].shape or grad.dtype != Spec.of(arrays[name]).dtype:
                    self._grads[name] = Spec.of(arrays[name]).full(0)
            watch = _core.Watch([values[slot] for _, slot in program.exposed])
            self._last = _Pass(program, values, [Spec.of(output) for output in outputs], watch)
        return outputs[0] if len(outputs) == 1 else self._outputs

    def backward(self, out_grads: Any = None) -> None:
        """Put the gradients of the last ``forward(train=True)`` in :attr:`grads`.

        ``out_grads`` is the gradient of the output, by default ones. For a group it is a sequence,
        in which None stands for zeros.
        """
        with self._lock:
            self._enter("backward")
            try:
                self._backward(out_grads)
            finally:
                self._running = False

    def _backward(self, out_grads: Any) -> None:
        last = self._last
        if not isinstance(last, _Pass):
            raise last or RuntimeError("backward: call forward(train=True) first")
        if (changed := last.watch.changed()) >= 0:
            raise RuntimeError(
                f"backward: {last.program.exposed[changed][0]!r} has changed since forward, and "
                "the gradient needs its old value. Run forward again, or change a copy"
            )
        given = list(out_grads) if isinstance(out_grads, tuple | list) else [out_grads]
        if out_grads is None:
            given = [spec.full(1) for spec in last.specs]
        if len(given) != len(last.specs):
            raise TypeError(
                f"backward: expected {len(last.specs)} gradients, one per output; got {len(given)}"
            )
        seeds = []
        for grad, spec in zip(given, last.specs, strict=True):
            seed = spec.full(0) if grad is None else as_gradient(grad, spec, "backward: out_grads")
            # A seed that is one of our gradients would be overwritten before its last use.
            is_target = seed.base is not None or any(seed is own for own in self._grads.values())
            overlaps = is_target and any(np.may_share_memory(seed, g) for g in self._grads.values())
            seeds.append(seed.copy() if overlaps else seed)
        last.program.backward(last.values, seeds, self._grads, self._workspace)

    def __repr__(self) -> str:
        return f"<Executor of {', '.join(head.name for head in self._heads)}>"

    def _repr_svg_(self) -> str | None:
        arrays = self._args | self._aux
        try:
            schedule = self._program(arrays, True).schedule
        except NotImplementedError:
            schedule = self._program(arrays, False).schedule
        read = {entry for node in schedule.backward for entry in node.inputs}
        seeds = [seed.node for seed in schedule.seeds if seed in read]
        results = [(head, "") for head in schedule.graph.heads]
        results += [(e, f"grads[{n!r}], {self._grad_req[n]}") for e, n in schedule.grads.items()]
        return draw.graph_svg([*schedule.graph.nodes, *seeds, *schedule.backward], results)
