"""This check compares each float dtype with the op's widest one."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opbook import _core
from opbook._base.types import Array
from opbook._check.harness import values
from opbook._check.harness.blame import is_the_ops, unless_refused
from opbook._check.harness.case import Case
from opbook._check.harness.resize import axis_groups, lengthened
from opbook._check.harness.runner import Run
from opbook._check.harness.session import FLOAT64, SHAKES, Session
from opbook._check.numerics.compare import (
    count_finite,
    difference,
    epsilon,
    fp8_step,
    magnitude,
    rounding,
    typical,
)
from opbook._check.report import Result, failed, not_checked, passed

# A half-precision sum of this many terms has long since stopped growing.
_LONG = 5001
_SECONDS = 0.8  # for making a function's long cases, each of which every dtype then runs
_CALLS = 32  # over which a scalar result is gathered
_EXTREME = 1e35
_NOISES = 2  # A long gradient may be off by this many times its own noise.
_FLIPPED = 0.01  # In a long array, rounding may push this share of the elements over a kink.
_CAUSES = {
    "plain": "the kernel for {} differs, or loses digits by cancellation",
    "long": "a sum or another running value is kept in {}. Keep it in a wider type",
    "range": "a value on the way is too large for {}. Compute it in a wider type",
    "large": "{} overflows on the way to a modest result. Before exp, subtract the maximum",
    "mean": "digits of {} are lost by cancellation, as in E[x * x] - E[x] ** 2. Subtract first",
}


class _Trial(NamedTuple):
    """A trial is a case in the widest dtype, and which of ``_CAUSES`` it looks for."""

    case: Case
    kind: str


def _is_promised(session: Session, dtype: np.dtype[Any]) -> bool:
    """What declares no dtypes has promised only those of its example."""
    example = session.example
    own = [example.inputs[i].dtype for i in session.data(example)]
    return session.subject.declares_dtypes or dtype in own


def _judged_results(trial: _Trial, run: Run, is_promised: bool) -> dict[str, Array]:
    is_half = any(x is not None and x.itemsize == 2 and epsilon(x.dtype) for x in run.case.inputs)
    if trial.kind == "mean" or (is_half and not is_promised):
        return run.named_outputs()
    return run.results()


def _backward_noise(session: Session, run: Run, name: str) -> Array:
    """Scale the inputs a little, and the incoming gradient, so that all is rounded afresh.

    A sum that has stalled stays about as wrong as it was.
    """
    got = np.asarray(run.results()[name], float)
    noise = np.zeros(got.shape)
    eps = epsilon(run.results()[name].dtype)
    for factor, steps in ((0.91, -2), (0.96, 1), (1.06, 2)):
        dy = [(np.asarray(g, float) * factor).astype(g.dtype) for g in run.dy]
        case = session.mapped(run.case, "", partial(np.multiply, 1 + steps * eps))
        if other := session.runner.attempt(case.but(dy=dy)):
            moved = np.asarray(other.results()[name], float) / factor
            noise = np.maximum(noise, magnitude(moved - got))
    return noise + typical(noise)


def _drift(session: Session, truth: Run, name: str, eps: float) -> Array | float:
    """Say how far a result moves when every input is rounded the same way.

    That is how a long sum's own rounding moves what follows it. Random roundings would cancel.
    """
    other = session.runner.attempt(session.mapped(truth.case, "", partial(np.multiply, 1 + eps)))
    if other is None or other.results()[name].shape != truth.results()[name].shape:
        return 0.0
    move = magnitude(other.results()[name] - truth.results()[name])
    return move + typical(move)


def _range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Near the ends of a narrow dtype's range, anything goes."""
    return (2.0**-14, 1e4) if dtype == np.float16 else (1e-37, 1e37)


def _in_range(want: Array, dtype: np.dtype[Any]) -> Array:
    """Zero the elements that are out of that range, so that no factor is fitted to them."""
    (bottom, top), sizes = _range_of(dtype), magnitude(want)
    return np.where((sizes > bottom) & (sizes <= top), want, 0)


def _problem(
    session: Session, trial: _Trial, truth: Run, run: Run, name: str, dtype: np.dtype[Any]
) -> tuple[str | None, bool]:
    """Describe how a result misses the wide one, and say whether any element could be judged."""
    got, want, is_half = run.results()[name], truth.results()[name], dtype.itemsize == 2
    bottom, top = _range_of(dtype)
    judged = np.abs(np.asarray(want, np.float64)) <= top  # Outside the op's domain, it is NaN.
    if trial.kind == "large":  # Only an overflow counts, and only where nothing is truly large.
        is_modest = all(
            (np.abs(np.asarray(y, float)) <= top**0.5).all() for y in truth.results().values()
        )
        is_broken = ~np.isfinite(np.asarray(got, np.float64))
        return difference(name, got, want, 0.0, is_broken & is_modest), False
    steps = 16 if is_half else 64 + 4 * trial.case.size**0.5
    is_long_gradient = trial.kind == "long" and name.endswith("_grad")
    if is_long_gradient and not is_half:  # A plain float32 sum is fine, though its terms cancel.
        steps = 16 * trial.case.size
    steps *= 1 if _is_promised(session, dtype) or session.subject.is_op else 8
    inner = _core.as_dtype("bfloat16", "") if session.survey.inner_eps else dtype
    tolerance = rounding(want, inner, steps) + bottom + fp8_step(want, got.dtype)
    problem = difference(name, got, want, tolerance, judged)
    if problem:
        tolerance = tolerance + SHAKES * session.sensitivity(truth, epsilon(dtype))[name]
        problem = difference(name, got, want, tolerance, judged)
    if problem and trial.kind == "long" and not is_half:
        tolerance = tolerance + _NOISES * _drift(session, truth, name, epsilon(dtype))
        problem = difference(name, got, want, tolerance, judged)
    if problem and is_long_gradient and count_finite([got]) == got.size:
        tolerance = tolerance + _NOISES * _backward_noise(session, run, name)
        is_off = judged & (np.abs(np.asarray(got, float) - np.asarray(want, float)) > tolerance)
        problem = problem if is_off.mean() > _FLIPPED else None
    problem = problem or session.wrong_factor(truth, name, got, _in_range(want, dtype))
    return problem, bool(judged.any())


def _is_like_a_product(truth: Run) -> bool:
    """A long product leaves a narrow dtype's range on the way, however it is computed."""
    sizes = np.concatenate([[0], *(magnitude(y).ravel() for y in truth.outputs)])
    sizes = sizes[sizes > 0]
    return not sizes.size or bool(sizes.min() < 1 / _EXTREME or sizes.max() > _EXTREME)


def _compare(
    session: Session, trial: _Trial, dtype: np.dtype[Any], is_promised: bool
) -> Result | None:
    narrow = trial.case.cast(dtype)
    assert session.survey.wide_dtype is not None
    wide = narrow and narrow.cast(session.survey.wide_dtype)
    truth = session.runner.attempt(wide) if wide else None
    if truth and trial.kind == "long" and truth.grads:  # Terms of one sign make a sum stall.
        truth = session.runner.attempt(truth.case.but(dy=[np.abs(g) for g in truth.dy]))
    if narrow is None or truth is None or (trial.kind == "long" and _is_like_a_product(truth)):
        return None
    narrow = narrow.but(f"in {dtype}")
    try:
        run = (
            session.runner.run_guarded(narrow)
            if not trial.case.label
            else session.runner.run(narrow)
        )
        if truth.case.dy and [y.shape for y in run.outputs] == [g.shape for g in truth.dy]:
            dy = [g.astype(y.dtype) for g, y in zip(truth.dy, run.outputs, strict=True)]
            run = session.runner.run(narrow.but(dy=dy))
    except Exception as error:
        if not is_the_ops(error):
            raise
        if not is_promised or trial.case.label or not session.subject.is_op:
            return None
        cause = "it declares a dtype that a kernel lacks"
        return failed("dtypes", f"{narrow.where}the op raises {error!r}", cause)
    expected, has_judged = truth.results(), False
    for name, got in _judged_results(trial, run, is_promised).items():
        if name in expected and expected[name].shape == got.shape and epsilon(got.dtype):
            problem, is_judged = _problem(session, trial, truth, run, name, dtype)
            has_judged |= is_judged
            if problem:
                is_overflow = trial.kind == "long" and count_finite([got]) < got.size
                cause = _CAUSES["range" if is_overflow else trial.kind].format(dtype)
                detail = f"{narrow.where}{problem}, against {expected[name].dtype}"
                return failed("dtypes", detail, cause, name)
    return passed("dtypes", "") if has_judged else None


def _scalar_bias(session: Session, dtype: np.dtype[Any]) -> Result | None:
    """In a half type, one number cannot show a wrong factor. So gather a loss over many calls."""
    survey, forward = session.survey, session.runner.forward
    if dtype.itemsize != 2 or _CALLS * survey.seconds > _SECONDS * survey.patience:
        return None
    assert survey.wide_dtype is not None
    gathered: dict[str, list[tuple[Array, Array]]] = {}
    for _ in range(_CALLS):
        narrow = session.nearby(session.wide, label="").cast(dtype)
        wide = narrow and narrow.cast(survey.wide_dtype)
        run, truth = (unless_refused(forward, case) if case else None for case in (narrow, wide))
        if run is None or truth is None:
            return None
        for (name, got), want in zip(run.named_outputs().items(), truth.outputs, strict=False):
            if got.shape == want.shape and got.size == 1 and got.dtype == dtype:
                gathered.setdefault(name, []).append((got, want))
        if not gathered:
            return None
    assert truth is not None
    for name, pairs in gathered.items():
        got, want = (np.stack(side) for side in zip(*pairs, strict=True))
        if problem := session.wrong_factor(truth, name, got, _in_range(want, dtype)):
            detail = f"in {dtype}, {problem} {len(pairs)} calls, against {want.dtype}"
            return failed("dtypes", detail, _CAUSES["plain"].format(dtype), name)
    return None


def _trials(
    session: Session, long: list[Case], dtype: np.dtype[Any], is_promised: bool
) -> list[_Trial]:
    wide, is_half = session.wide, dtype.itemsize == 2
    if is_half and not is_promised:
        # What plain NumPy code gets right in float16: modest values, summed along the last axis.
        last = [case for case in long if case.inputs[0].shape[-1:] != wide.inputs[0].shape[-1:]]
        return [_Trial(values.modest(session, case), "long") for case in last]
    near = session.nearby(wide, label="")
    trials = [_Trial(wide, "plain"), _Trial(near, "plain")]
    trials += [_Trial(values.positive(session, case), "long") for case in long]
    largest = 30 if dtype == np.float16 else 300
    trials += [_Trial(values.scaled(session, near, largest, sign), "large") for sign in (1, -1)]
    return trials + ([] if is_half else [_Trial(values.with_large_mean(session, near), "mean")])


def _long_cases(session: Session) -> list[Case]:
    """Lengthen each of some axes. The last is the likeliest to be summed, so it comes first."""
    wide, cases = session.wide, []
    last = 0, getattr(wide.inputs[0], "ndim", 0) - 1
    groups = sorted(axis_groups(session, wide), key=lambda group: last not in group.axes)
    deadline = time.perf_counter() + _SECONDS * session.survey.patience
    for group in groups[:4]:
        if case := lengthened(session, wide, group, _LONG):
            cases.append(case)
        if cases and not session.subject.is_op and time.perf_counter() > deadline:
            break
    return cases


def check_dtypes(session: Session) -> Iterator[Result]:
    survey, example, subject = session.survey, session.example, session.subject
    own = {example.inputs[i].dtype for i in session.data(example)}
    if survey.float32_inside and subject.is_op and (subject.declares_dtypes or FLOAT64 in own):
        cause = (
            "a value passes through float32: look for `float`, expf or astype. Or "
            "declare only float32"
        )
        yield failed("dtypes", f"in float64, {survey.float32_inside}; expected both to show", cause)
        return
    if survey.wide_dtype is None:
        yield not_checked("dtypes", "the op has no float input that can be widened")
        return
    dtypes = [_core.as_dtype(name, "") for name in ("float32", "float16", "bfloat16")]
    tries_others = subject.is_op or (
        (survey.follows_dtype or FLOAT64 in own) and not example.is_random
    )
    dtypes = [d for d in dtypes if _is_promised(session, d) or (d.kind == "f" and tries_others)]
    dtypes = [d for d in dtypes if d != survey.wide_dtype]
    long = _long_cases(session) if dtypes else []
    agreed = []
    for dtype in dtypes:
        is_promised = _is_promised(session, dtype)
        for trial in _trials(session, long, dtype, is_promised):
            result = _compare(session, trial, dtype, is_promised)
            if result and result.status == "failed":
                yield result
                return
            agreed += [dtype.name] if result else []
        if is_promised and (finding := _scalar_bias(session, dtype)):
            yield finding
            return
    if agreed:
        yield passed("dtypes", f"{', '.join(dict.fromkeys(agreed))}, against {survey.wide_dtype}")
    elif any(session.wide.cast(dtype) for dtype in dtypes):
        yield not_checked("dtypes", "no other dtype gave a number that could be compared")
    elif survey.wide_dtype == FLOAT64 and survey.keeps_float64:
        yield passed("dtypes", "float64, the only one, keeps its precision")
    else:
        yield not_checked("dtypes", f"the op computes only in {survey.wide_dtype}")
