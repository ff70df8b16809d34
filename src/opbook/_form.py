"""An op with its parameters, as the graph passes use it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple

from opbook import _core
from opbook._types import Spec


class Step(NamedTuple):
    """One node of a recipe. An input is the number of a value, or -1 for none."""

    form: Form
    inputs: list[int]
    first_output: int
    wanted: list[bool]


@dataclass(frozen=True)
class Recipe:
    """The nodes that an op's FGradient made, less those that lead to nothing wanted.

    Values are numbered: the op's inputs, its outputs, the outputs' gradients, and then the
    outputs of each step in turn.
    """

    steps: list[Step]
    input_grads: list[int]
    num_values: int
    reads: frozenset[int]  # the values of which more than the shape is used


class Facts:
    """What a form's signature says, read from the core once."""

    def __init__(self, core: _core.Node) -> None:
        signature = core.signature()
        self.signature = signature
        self.op = core.op
        self.name = core.op.name
        self.inputs = signature.inputs
        self.outputs = signature.outputs
        self.num_visible = signature.num_visible
        self.ignored = [argument.ignored for argument in self.inputs]
        self.aux = [argument.aux for argument in self.inputs]
        self.is_backward = signature.is_backward
        self.is_python = core.op.has_python_kernel
        self.has_state = core.op.has_state
        self.recorded: dict[tuple[tuple[bool, ...], ...], Any] = {}
        self.recipes: dict[tuple[tuple[bool, ...], ...], Recipe] = {}


class Form:
    """Pairs a node of the core with its facts. The node keeps the facts, and they not the node."""

    __slots__ = ("core", "facts")

    def __init__(self, core: _core.Node) -> None:
        self.core = core
        cache = vars(core)
        self.facts: Facts = cache.get("facts") or cache.setdefault("facts", Facts(core))

    def infer(self, specs: Sequence[Spec | None]) -> list[Spec | None]:
        """Fill in the specs of the inputs and then the outputs. None is an absent array."""
        given = [... if s is None else s.shape for s in specs]
        dtypes = self.core.infer_dtypes([... if s is None else s.dtype for s in specs], given)
        shapes = self.core.infer_shapes(given, dtypes)
        return [
            None if isinstance(shape, EllipsisType) else Spec(shape, dtype)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]

    def params(self) -> dict[str, Any]:
        keywords = [param.keyword for param in self.facts.op.params]
        return dict(zip(keywords, self.core.values(), strict=True))

    def recipe(
        self, has_input: Sequence[bool], has_grad: Sequence[bool], wanted: Sequence[bool]
    ) -> Recipe:
        """Say how to get the wanted inputs' gradients from those that the outputs have."""
        key = (tuple(has_input), tuple(has_grad), tuple(wanted))
        recipe = self.facts.recipes.get(key)
        if recipe is None:
            recorded = self.facts.recorded.get(key[:2])
            if recorded is None:
                recorded = self.core.gradient(has_input, has_grad)
                self.facts.recorded[key[:2]] = recorded
            steps, grads, num_values = recorded
            recipe = self.facts.recipes[key] = _prune(steps, grads, num_values, wanted)
        return recipe

    def usual_recipe(self, has_input: Sequence[bool], wanted: Sequence[bool]) -> Recipe:
        """The recipe for a gradient that reaches every visible output."""
        has_grad = [i < self.facts.num_visible for i in range(len(self.facts.outputs))]
        return self.recipe(has_input, has_grad, wanted)


def _prune(
    recorded: list[tuple[_core.Node, list[int], int]],
    grads: list[int],
    num_values: int,
    wanted: Sequence[bool],
) -> Recipe:
    grads = [value if want else -1 for value, want in zip(grads, wanted, strict=True)]
    needed, reads = set(grads), set(grads)
    steps = []
    for core, inputs, first in reversed(recorded):
        form = Form(core)
        used = [first + i in needed for i in range(len(form.facts.outputs))]
        if any(used):
            steps.append(Step(form, inputs, first, used))
            needed.update(inputs)
            reads.update(v for v, skip in zip(inputs, form.facts.ignored, strict=True) if not skip)
    return Recipe(steps[::-1], grads, num_values, frozenset(reads - {-1}))
