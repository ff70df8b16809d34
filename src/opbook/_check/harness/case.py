"""A case is one call of the subject: the example, or a variation of it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opbook._base.types import Array, Shape
from opbook._check.harness.blame import unless_refused
from opbook._check.numerics.compare import computes, epsilon

#: The names of a parameter that picks an axis.
AXIS_NAMES = ("axis", "dim")


class Subject(ABC):
    """A subject is what is being checked, with its parameters: one of our ops, or any function.

    The checks see only NumPy's arrays. Each kind of subject has an adapter in ``subjects/``.
    """

    name: str
    input_names: list[str]
    #: The inputs that it may change, such as aux arrays.
    aux: frozenset[int] = frozenset()
    #: Those of them that are the caller's own, and that it may change at inference too.
    written: Sequence[int] = ()
    #: The inputs whose values and shapes are kept as they are: a module's parameters and buffers.
    fixed: frozenset[int] = frozenset()
    #: The checks that are for some kinds of subject only, and apply to this one.
    own_checks: tuple[str, ...] = ()
    #: The parameters that differ from the example's.
    changes: Mapping[str, Any] = {}
    #: Whether it is one of our ops, which declare what they take. A function may check nothing.
    is_op = False
    #: Whether it can see where its arrays are in memory, and write to them.
    exposes_memory = True
    #: False if it takes whatever dtype comes, and may have been meant for just one.
    declares_dtypes = False
    #: Whether the user has said which inputs get a gradient.
    names_gradients = False
    #: Whether two runs must agree to the last bit. Atomics, and many libraries, add in any order.
    has_fixed_order = False
    survives_fork = True
    is_loss = False
    #: Whether it takes a key, and so may draw other numbers in another dtype.
    takes_key = False
    #: The seconds that one call may take, unless the user says.
    timeout = 120.0

    @abstractmethod
    def runner(self, parent: Any, seeds_globals: bool) -> Any:
        """Return the Runner that calls it."""

    @abstractmethod
    def differentiated(self, inputs: Sequence[Any]) -> list[int]:
        """List the inputs that have a gradient."""

    @abstractmethod
    def params(self) -> dict[str, Any]: ...

    @abstractmethod
    def other_params(self, ndim: int) -> Iterator[tuple[str, Any]]:
        """Yield a parameter's name and another value for it. ``ndim`` is the first input's."""

    @abstractmethod
    def varied(self, changes: Mapping[str, Any]) -> Subject | None:
        """Return the subject with these parameters changed, or None if it refuses them."""

    @abstractmethod
    def call_reference(
        self, reference: Callable[..., Any], case: Case, dy: Sequence[Array] | None
    ) -> list[Any] | None:
        """Call a reference, or with ``dy`` a reference gradient, in the caller's process.

        The result is None if the reference does not take a parameter that has been changed.
        """

    @abstractmethod
    def script(self, case: Case, options: Mapping[str, Any]) -> list[str]:
        """Write the lines that check this case with these options."""

    def dtype_for(self, index: int, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        """Return a float input's dtype in a call that is in ``dtype``, or None if it stays."""
        return dtype

    def may_be_strided(self, index: int) -> bool:
        """Say whether another layout of this input could reach a kernel."""
        return index not in self.fixed

    def output_shapes(self, inputs: Sequence[Any]) -> list[Shape]:
        """Return those that are known without a run, or raise what inference does."""
        return []

    def suggested_shapes(self, inputs: Sequence[Any], index: int, shape: Shape) -> list[Any] | None:
        """Infer the shapes that the inputs must have when one has this shape, if possible."""
        return None

    def unchecked(self) -> Iterator[tuple[str, str]]:
        """Yield what no check covers for this subject, and why."""
        return iter(())


@dataclass(frozen=True)
class Case:
    """A case holds all that decides a call's results."""

    subject: Subject
    inputs: list[Any]  # NumPy's arrays, or None where absent
    train: bool
    key: int
    label: str = ""  # how it differs from the example
    dy: Sequence[Any] | None = None  # the gradient of each visible output; by default random
    is_random: bool = False  # whether a function draws numbers, which may follow dtype or layout
    is_forward_only: bool = False
    layouts: Mapping[int | str, str] = field(default_factory=dict)  # by input, or for "dy"
    # The rest are for functions.
    transform: str = ""  # such as "vmap"
    tuning: int | None = None  # which of its configs each autotuned Triton kernel takes
    finds_races: bool = False
    keeps_graph: bool = False  # whether backward may run later, or twice

    def but(self, label: str = "", **changes: Any) -> Case:
        joined = ", ".join(filter(None, [self.label, label]))
        # Arithmetic turns a 0-d array into a scalar, and an op would seem to refuse the case.
        for name in ("inputs", "dy"):
            if arrays := changes.get(name):
                changes[name] = [np.asarray(x) if isinstance(x, np.generic) else x for x in arrays]
        return dataclasses.replace(self, label=joined, **changes)

    def with_input(self, index: int, array: Array) -> Case:
        return self.but(inputs=[array if i == index else x for i, x in enumerate(self.inputs)])

    @property
    def where(self) -> str:
        """The start of a sentence about this case."""
        return f"{self.label}, " if self.label else ""

    @property
    def size(self) -> int:
        return max((x.size for x in self.inputs if x is not None), default=0)

    def floats(self) -> list[int]:
        """List the float inputs, less the aux arrays."""
        arrays = enumerate(self.inputs)
        aux = self.subject.aux - set(self.differentiated())
        return [i for i, x in arrays if x is not None and i not in aux and epsilon(x.dtype)]

    def differentiated(self) -> list[int]:
        return self.subject.differentiated(self.inputs)

    def name(self, index: int) -> str:
        return self.subject.input_names[index]

    def shapes_unlike(self, other: Case) -> str:
        """Describe the inputs whose shapes differ from another case's."""
        pairs = enumerate(zip(self.inputs, other.inputs, strict=True))
        changed = [i for i, (x, y) in pairs if x is not None and x.shape != y.shape]
        return ", ".join(f"{self.name(i)} {self.inputs[i].shape}" for i in changed)

    def is_accepted(self) -> bool:
        return unless_refused(self.subject.output_shapes, self.inputs) is not None

    def cast(self, dtype: np.dtype[Any]) -> Case | None:
        """Put the floats in another dtype where declared possible; None if the subject refuses."""
        targets = [
            self.subject.dtype_for(i, dtype) if x is not None and computes(x.dtype) else None
            for i, x in enumerate(self.inputs)
        ]
        pairs = list(zip(self.inputs, targets, strict=True))
        case = self.but(inputs=[x if to is None else x.astype(to) for x, to in pairs])
        return case if any(to is not None for to in targets) and case.is_accepted() else None


def random_like(array: Array, rng: np.random.Generator) -> Array:
    """Values of either sign, none near zero, that every float dtype holds exactly."""
    values = (rng.integers(32, 96, array.shape) * rng.choice([-1, 1], array.shape)) / 64
    return np.asarray(values if epsilon(array.dtype) else np.abs(values) > 1).astype(array.dtype)
