"""Running a case kernel by kernel, on copies, in memory of the checker's choosing."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opbook import _core
from opbook._check.case import Case, random_like
from opbook._check.isolate import Parent
from opbook._check.memory import SCRATCH, Memory, Region
from opbook._check.offload import invoke_on
from opbook._devices.device import CudaDevice
from opbook._form import Form
from opbook._random import host_generator
from opbook._types import NULL, WRITE, Array, Spec


class Note(NamedTuple):
    """What the parent knows if the child dies."""

    where: str
    kernel: str
    regions: list[Region]


class KernelCall(NamedTuple):
    form: Form
    given: list[Any]  # the inputs before the call
    used: list[Any]  # the copies that the kernel had
    outputs: list[Any]
    wanted: list[bool]


@dataclass
class Run:
    case: Case
    visit: _core.Visit
    calls: list[KernelCall]
    dy: list[Any] = field(default_factory=list)
    grads: dict[int, Array] = field(default_factory=dict)

    @property
    def outputs(self) -> list[Array]:
        return self.calls[0].outputs[: self.case.form.facts.num_visible]

    def results(self) -> dict[str, Array]:
        """All that a caller could see, by name."""
        facts = self.case.form.facts
        named = {argument.name: y for argument, y in zip(facts.outputs, self.outputs, strict=False)}
        aux = {a.name: x for a, x in zip(facts.inputs, self.calls[0].used, strict=True) if a.aux}
        grads = {f"{self.case.name(i)}_grad": grad for i, grad in self.grads.items()}
        return named | {name: x for name, x in aux.items() if x is not None} | grads


class Runner:
    def __init__(self, parent: Parent, seeds_globals: bool) -> None:
        self._parent = parent
        self._seeds_globals = seeds_globals

    def note(self, case: Case, kernel: str, memory: Memory | None = None) -> None:
        self._parent.post(Note(case.where, kernel, memory.regions[-200:] if memory else []))

    def seed_globals(self, case: Case) -> None:
        """Many Python ops draw from NumPy's or Python's own generator."""
        host_generator.restart(case.key)
        if self._seeds_globals:
            np.random.seed(case.key % 2**32)
            random.seed(case.key)

    def call(
        self,
        case: Case,
        form: Form,
        inputs: list[Any],
        visit: _core.Visit,
        memory: Memory | None = None,
        wanted: list[bool] | None = None,
    ) -> KernelCall:
        facts = form.facts
        wanted = wanted or [True] * len(facts.outputs)

        def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
            if memory is None:
                return np.zeros(shape, dtype)
            is_scratch = len(shape) == 1 and dtype == np.uint8
            array = memory.new(SCRATCH if is_scratch else "an output", Spec(shape, dtype))
            self.note(case, facts.name, memory)
            return array

        outs = None
        if memory is None:
            used = [x if x is None else x.copy() for x in inputs]
        else:
            used = [
                x if x is None else memory.copy(a.name, x)
                for x, a in zip(inputs, facts.inputs, strict=True)
            ]
            specs = form.infer(
                [x if x is None else Spec.of(x) for x in inputs] + [Spec()] * len(wanted)
            )
            outs = [
                memory.new(a.name, spec) if spec and spec.known and want else None
                for a, spec, want in zip(facts.outputs, specs[len(inputs) :], wanted, strict=True)
            ]
        self.note(case, facts.name, memory)
        req = [WRITE if want else NULL for want in wanted]
        outputs = self.invoke(case, form, used, outs, req, visit, allocate)
        return KernelCall(form, inputs, used, outputs, wanted)

    def invoke(
        self,
        case: Case,
        form: Form,
        inputs: list[Any],
        outs: list[Any] | None,
        req: list[int],
        visit: _core.Visit,
        allocate: Callable[..., Array] = np.zeros,
    ) -> list[Any]:
        if isinstance(case.device, CudaDevice):
            return invoke_on(case.device, case.where, form.core, inputs, outs, req, visit, allocate)
        _core.set_allocator(allocate)
        return _core.invoke(form.core, inputs, outs, req, visit, None)

    def forward(
        self, case: Case, memory: Memory | None = None, state: _core.State | None = None
    ) -> Run:
        self.seed_globals(case)
        visit = _core.Visit(case.train, case.key, state)
        return Run(case, visit, [self.call(case, case.form, case.inputs, visit, memory)])

    def backward(self, run: Run, memory: Memory | None = None) -> Run:
        """A new run, with gradients. Raises NotImplementedError if the op has none."""
        case, first = run.case, run.calls[0]
        rng = np.random.default_rng(case.key)
        dy = [random_like(y, rng) for y in run.outputs] if case.dy is None else list(case.dy)
        floats = case.floats()
        after = Run(case, run.visit, [first], dy)
        if not floats or all(y.dtype.kind in "biu" for y in run.outputs):
            return after
        dy[:] = [np.zeros_like(g) if g.dtype.kind in "biu" else g for g in dy]
        inputs = [
            used if aux else given
            for given, used, aux in zip(first.given, first.used, case.form.facts.aux, strict=True)
        ]
        values = dict(enumerate([*inputs, *first.outputs, *dy]))
        recipe = case.form.usual_recipe(
            [x is not None for x in inputs], [i in floats for i in range(len(inputs))]
        )
        for form, numbers, start, wanted in recipe.steps:
            visit = run.visit if form.facts.is_backward else _core.Visit(case.train, case.key, None)
            after.calls.append(
                self.call(case, form, [values.get(i) for i in numbers], visit, memory, wanted)
            )
            values.update(enumerate(after.calls[-1].outputs, start))
        for i in floats:
            grad = values.get(recipe.input_grads[i])
            after.grads[i] = np.zeros_like(inputs[i]) if grad is None else grad
            if Spec.of(after.grads[i]) != Spec.of(inputs[i]):
                raise ValueError(
                    f"{case.form.facts.name}: the gradient of {case.name(i)} must have shape and "
                    f"dtype {Spec.of(inputs[i])}; got {Spec.of(after.grads[i])}"
                )
        return after

    def run(
        self, case: Case, memory: Memory | None = None, state: _core.State | None = None
    ) -> Run:
        """Forward, and backward if there is one."""
        run = self.forward(case, memory, state)
        try:
            return self.backward(run, memory)
        except NotImplementedError:
            return run

    def attempt(self, case: Case) -> Run | None:
        """The same, for a variation that the op has every right to refuse."""
        try:
            return self.run(case)
        except Exception:
            return None
