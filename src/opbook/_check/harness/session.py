"""A session gives one check its example, a runner, and ways to compare runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opbook._base.types import Array
from opbook._check.harness.axes import Group
from opbook._check.harness.case import Case
from opbook._check.harness.runner import Recorded, Run, Runner
from opbook._check.numerics.compare import (
    difference,
    epsilon,
    fit_factor,
    magnitude,
    rounding,
    typical,
)
from opbook._check.process.isolate import Parent

FLOAT64, FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)
#: Rounding inside an op may move a result this many times as far as that of its inputs does.
SHAKES = 8
_INTERPRETER_PATIENCE = 5
# Atomics may move a result this far at most: in roundings, and as a share of a typical value.
_UNSTEADY_ROUNDINGS, _UNSTEADY_SHARE = 4096, 0.1


def reordering(case: Case) -> float:
    """Bound, in roundings, what a sum in another order may change: it grows as a random walk."""
    return float(64 + 16 * case.size**0.5)


@dataclass
class Survey:
    """A survey holds what was found out about the subject before the checks began."""

    muted: set[str] = field(default_factory=set)  # the checks and results that are turned off
    labels: set[int] = field(default_factory=set)  # inputs that hold indices or classes
    permutations: set[int] = field(default_factory=set)  # indices that may be nothing else
    has_reference: bool = False
    has_reference_grad: bool = False
    uses_globals: bool = False  # whether it draws from a global random generator
    backward_draws: bool = False
    is_repeatable: bool = True
    needs_zeroed_memory: bool = False  # whether a function repeats only when its memory is zeroed
    has_gradient: bool = True
    wide_dtype: np.dtype[Any] | None = None
    follows_dtype: bool = False  # whether it gave the same results in another dtype
    has_numbers: bool = True  # whether the example gives any finite result
    keeps_float64: bool = False  # whether a result followed a nudge that float32 would lose
    float32_inside: str = ""  # how float64 arrays were seen to pass through float32
    inner_eps: float = 0.0  # that of a half type, if wider arrays were seen to pass through one
    seconds: float = 0.0  # of one run of the example
    is_interpreted: bool = False  # whether it launches Triton kernels on the CPU
    most_configs: int = 0  # that an autotuned kernel has
    #: The groups of axes that some check has found, by the shapes of the case.
    axis_groups: dict[str, list[Group]] = field(default_factory=dict)

    @property
    def patience(self) -> float:
        """The factor on each of the checker's budgets of time."""
        return _INTERPRETER_PATIENCE if self.is_interpreted else 1


class Question(NamedTuple):
    """A question asks the caller's process what the reference gives for a case."""

    inputs: list[Any]
    changes: Mapping[str, Any]
    key: int
    is_random: bool
    is_made_up: bool
    dy: Sequence[Array] | None  # With this, it is for the reference gradient.


#: The answer when the reference raises on a made-up case.
REFUSED = "refused"


class Session:
    """Each check gets a new session, usually in a new process."""

    def __init__(self, example: Case, survey: Survey, parent: Parent, seed: int) -> None:
        subject = example.subject
        is_random = not subject.is_op and (survey.uses_globals or subject.takes_key)
        self.example = example.but(is_random=is_random)
        self.subject, self.survey, self.parent, self.seed = subject, survey, parent, seed
        self.rng = np.random.default_rng(seed)
        self.runner: Runner = subject.runner(parent, survey.uses_globals)
        self.runner.zeroes_memory = survey.needs_zeroed_memory

    @property
    def wide(self) -> Case:
        """The example in the widest dtype that the op really computes in."""
        dtype = self.survey.wide_dtype
        return (None if dtype is None else self.example.cast(dtype)) or self.example

    def data(self, case: Case) -> list[int]:
        """List the inputs whose values may be varied.

        One that gets no gradient while others do may be a mask or a table, with rules of its own.
        """
        kept = self.survey.labels | self.subject.fixed
        floats = [i for i in case.floats() if i not in kept and case.inputs[i].size]
        return [i for i in floats if i in case.differentiated()] or floats

    def ask(self, case: Case, dy: Sequence[Array] | None = None) -> Any:
        """Return the reference's arrays, or ``REFUSED``, or None if it has nothing to say."""
        if not (self.survey.has_reference if dy is None else self.survey.has_reference_grad):
            return None
        changes = dict(case.subject.changes)
        question = Question(case.inputs, changes, case.key, case.is_random, bool(case.label), dy)
        return self.parent.ask(question)

    def mapped(
        self,
        case: Case,
        label: str,
        function: Callable[[Array], Any],
        which: Sequence[int] | None = None,
    ) -> Case:
        """Apply a function, in float64, to each input that may be varied."""
        inputs = list(case.inputs)
        for i in self.data(case) if which is None else which:
            changed = function(np.asarray(inputs[i], np.float64))
            inputs[i] = np.asarray(changed).astype(inputs[i].dtype)
        return case.but(label, inputs=inputs)

    def nearby(
        self,
        case: Case,
        amount: float = 0.3,
        label: str = "with other values",
        which: Sequence[int] | None = None,
    ) -> Case:
        """Each value moves toward zero, which keeps most domains. All zeros become positive."""

        def move(x: Array) -> Array:
            shares = amount * self.rng.random(x.shape)
            return x * (1 - shares) if x.any() else shares

        return self.mapped(case, label, move, which)

    def sensitivity(
        self, run: Run | Recorded, eps: float, results_of: Callable[[Case], Any] | None = None
    ) -> dict[str, Array]:
        """Say how far each array moves when the inputs are rounded once more, to ``eps``.

        ``results_of`` may stand in for the subject. It gives named arrays, or None.
        """

        def own(case: Case) -> dict[str, Array] | None:
            other = self.runner.attempt(case)
            return other.arrays() if other else None

        results = (results_of(run.case) or {}) if results_of else run.arrays()
        moves = {name: np.zeros(array.shape) for name, array in results.items()}
        for _ in range(3):
            shaken = self.mapped(
                run.case, "shaken", lambda x: x * (1 + eps * self.rng.choice([-1, 1], x.shape))
            )
            for name, array in ((results_of or own)(shaken) or {}).items():
                if name in moves and array.shape == moves[name].shape:
                    move = np.asarray(array, np.float64) - np.asarray(results[name], np.float64)
                    moves[name] = np.maximum(moves[name], magnitude(move))
        return {name: move + typical(move) for name, move in moves.items()}

    def disagreement(
        self, got: Mapping[str, Array], run: Run | Recorded, steps: float = 0
    ) -> tuple[str, str] | None:
        """Name and describe the first array that is over ``steps`` roundings from the run's.

        Where atomics may add in any order, this allows for that, and for what cancels in the sum.
        """
        expected = run.arrays()
        expected = {name: expected[name] for name in got if name in expected}
        for name, array in expected.items():
            steps_here = steps if self.subject.has_fixed_order else max(steps, reordering(run.case))
            tolerance = rounding(array, array.dtype, steps_here) if steps_here else 0.0
            problem = difference(name, got[name], array, tolerance)
            if problem and not self.subject.has_fixed_order:  # This costs three more runs.
                tolerance = tolerance + self.order_tolerance(run, name)
                problem = difference(name, got[name], array, tolerance)
            if problem:
                return name, problem
        return None

    def order_tolerance(self, run: Run | Recorded, name: str) -> Array | float:
        """Return how far one array may move when atomics add in another order."""
        array = run.arrays()[name]
        if self.subject.has_fixed_order or not epsilon(array.dtype):
            return 0.0
        eps = epsilon(array.dtype)
        slack = SHAKES * self.sensitivity(run, eps)[name]
        again = self.runner.attempt(run.case)
        if again is None or difference(name, again.arrays().get(name, array), array):
            # It varies by itself, so what the shakes showed may be its bug and not its rounding.
            floats = [run.case.inputs[i] for i in run.case.floats()]
            scale = max(map(typical, [*run.arrays().values(), *floats]))
            slack = np.minimum(slack, min(_UNSTEADY_ROUNDINGS * eps, _UNSTEADY_SHARE) * scale)
        return np.asarray(rounding(array, array.dtype, reordering(run.case)) + slack)

    def wrong_factor(self, run: Run, name: str, got: Array, expected: Array) -> str | None:
        """Describe a result that is off by a factor throughout, which rounding errors are not.

        In a half type, a tolerance for single elements has to be wider than a few percent.
        The two arrays may stack the results of several calls that are like ``run``.
        """
        eps, fit = epsilon(got.dtype), fit_factor(got, expected)
        if eps < epsilon(np.dtype(np.float16)) or fit is None:
            return None
        factor, scatter = fit
        excess = abs(factor - 1) - 2 * eps - 2 * scatter
        if not excess > 0:
            return None
        # Rounding a parameter moves every element one way, as scaling the inputs does.
        scaled = self.runner.attempt(self.mapped(run.case, "", lambda x: x * (1 + eps)))
        moved = scaled.results().get(name) if scaled else None
        base = run.results()[name]
        if moved is not None and moved.shape == base.shape:
            drift = fit_factor(np.resize(moved, got.shape), np.resize(base, got.shape))
            if drift and excess <= abs(drift[0] - 1) / 2:
                return None
        return f"{name} is {factor:.3g} times what is expected, throughout"
