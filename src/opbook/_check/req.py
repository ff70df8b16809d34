"""Every req mode, on the op's own kernel and on each kernel of its gradient."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opbook import _core
from opbook._check.compare import difference, rounding
from opbook._check.example import Example, copies
from opbook._check.report import Result
from opbook._form import Form
from opbook._library import BUILTIN
from opbook._types import ADD, NULL, WRITE, Array, Spec


@dataclass
class Kernel:
    """One kernel call that can be repeated, and what a plain run of it gives."""

    form: Form
    inputs: list[Any]
    visit: Callable[[], _core.Visit]
    wanted: list[bool]  # false for the gradient of an integer input

    def __post_init__(self) -> None:
        self.expected = self.run(None, None)
        specs = [None if x is None else Spec.of(x) for x in self.inputs]
        inferred = self.form.infer(specs + [Spec()] * len(self.expected))[len(specs) :]
        # The outputs that can be given an array beforehand.
        self.sized = [
            i for i, spec in enumerate(inferred) if spec and spec.known and self.wanted[i]
        ]

    def run(
        self, outs: list[Any] | None, req: list[int] | None, inputs: list[Any] | None = None
    ) -> list[Any]:
        return _core.invoke(
            self.form.core, inputs or copies(self.inputs), outs, req, self.visit(), None
        )

    def compare(self, index: int, got: Array, expected: Array, scale: Array) -> str | None:
        name = f"{self.form.facts.name}'s {self.form.facts.outputs[index].name}"
        return difference(name, got, expected, rounding(scale, got.dtype, 16))


def _kernels(example: Example) -> list[Kernel]:
    form = example.form

    def after_forward() -> _core.Visit:
        visit = example.visit()
        _core.invoke(form.core, copies(example.inputs), None, None, visit, None)
        return visit

    kernels = [Kernel(form, example.inputs, example.visit, [True] * len(form.facts.outputs))]
    wanted = [i in example.differentiable() for i in range(len(example.inputs))]
    outputs = kernels[0].expected
    values = dict(enumerate([*example.inputs, *outputs, *map(example.random_like, outputs)]))
    try:
        for step in form.usual_recipe([x is not None for x in example.inputs], wanted).steps:
            visit = after_forward if step.form.facts.is_backward else example.visit
            kernels.append(
                Kernel(step.form, [values.get(i) for i in step.inputs], visit, step.wanted)
            )
            values.update(enumerate(kernels[-1].expected, step.first_output))
    except NotImplementedError:
        pass  # The gradient check reports it.
    own = [k for k in kernels[1:] if k.form.facts.op.library.name != BUILTIN.name]
    return kernels if form.facts.op.library.name == BUILTIN.name else [kernels[0], *own]


def _with_req(example: Example, kernel: Kernel, req: list[int]) -> Iterator[str | None]:
    old = [
        example.random_like(y) if i in kernel.sized else None for i, y in enumerate(kernel.expected)
    ]
    req = [code if i in kernel.sized else WRITE for i, code in enumerate(req)]
    outs = copies(old)
    kernel.run(outs, req)
    for i in kernel.sized:
        result = kernel.expected[i]
        expected = {WRITE: result, ADD: old[i] + result, NULL: old[i]}[req[i]]
        scale = (
            np.abs(result.astype(np.float64)) + (req[i] == ADD) if req[i] != NULL else np.zeros(1)
        )
        yield kernel.compare(i, outs[i], np.asarray(expected), np.asarray(scale))


def _write(example: Example, kernel: Kernel) -> Iterator[str | None]:
    yield from _with_req(example, kernel, [WRITE] * len(kernel.expected))


def _one_at_a_time(code: int) -> Callable[[Example, Kernel], Iterator[str | None]]:
    """The others are written, which finds a kernel that uses req[0] for all."""

    def probe(example: Example, kernel: Kernel) -> Iterator[str | None]:
        for chosen in kernel.sized:
            req = [code if i == chosen else WRITE for i in range(len(kernel.expected))]
            yield from _with_req(example, kernel, req)

    return probe


def _inplace(example: Example, kernel: Kernel) -> Iterator[str | None]:
    for index in kernel.sized:
        for source, x in enumerate(kernel.inputs):
            if (
                x is None
                or kernel.form.facts.aux[source]
                or Spec.of(x) != Spec.of(kernel.expected[index])
            ):
                continue
            inputs = copies(kernel.inputs)
            outs = [inputs[source] if i == index else None for i in range(len(kernel.expected))]
            for i, got in enumerate(kernel.run(outs, None, inputs)):
                if kernel.wanted[i]:
                    yield kernel.compare(i, got, kernel.expected[i], kernel.expected[i])


_MODES = {
    "write": (_write, "The result depends on what the array held, or a part is not written"),
    "add": (_one_at_a_time(ADD), "The op says that it handles req, so it must add to the array"),
    "null": (_one_at_a_time(NULL), "An unwanted output must be left alone, and no other harmed"),
    "inplace": (_inplace, "The kernel reads an input after writing over it; see FInplaceOption"),
}


def check_req(example: Example) -> Iterator[Result]:
    kernels = _kernels(example)
    for mode, (probe, cause) in _MODES.items():
        outcomes: dict[str, list[str | None]] = {k.form.facts.name: [] for k in kernels}
        for kernel in kernels:
            outcomes[kernel.form.facts.name] += probe(example, kernel)
        tried = [name for name, found in outcomes.items() if found]
        problems = [problem for found in outcomes.values() for problem in found if problem]
        if problems:
            yield Result(f"req {mode}", "failed", f"{problems[0]}. {cause}")
        elif tried:
            yield Result(f"req {mode}", "passed", ", ".join(tried))
        else:
            yield Result(f"req {mode}", "not checked", "no output can be given such an array")
