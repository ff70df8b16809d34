"""This check tries other sizes: empty, one, around powers of two, and long enough for threads."""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np

from opbook import _core
from opbook._check.checks.examine import NOT_SOUND, examine, is_sound, under
from opbook._check.harness.axes import Group, axes_by_size
from opbook._check.harness.blame import is_deliberate, is_the_ops, unless_refused
from opbook._check.harness.case import Case
from opbook._check.harness.resize import (
    MAX_SECONDS,
    Resized,
    axis_groups,
    large_sizes,
    resized,
    seconds_of,
)
from opbook._check.harness.runner import Run
from opbook._check.harness.session import Session
from opbook._check.numerics.compare import difference, rounding
from opbook._check.report import Result, failed, not_checked, passed
from opbook._check.subjects.op import OpSubject

# 37 is two 16-lane vectors and a tail.
_SMALL = (0, 1, 2, 7, 37)
# The most telling come first, since time may run out. The longest is past most kernels' one block.
_TELLING = (1, 37, 1025, 16_387, 129, 2, 7, 0, 4097)
_AROUND_POWERS = (64, 33, 257, 3, 65, 1024, 31, 127, 255, 513, 2049, 32, 128, 256, 1023, 63)
_SECONDS = {"function": 3.5, "op": 1.0}  # An op has this on top of the sizes that it always gets.
_SLOW = 0.03  # Where a run takes longer, the gradient is probed in one direction only.


def _is_refusal(error: Exception, subject: OpSubject) -> bool:
    """Say whether the op's author raised this on purpose, as OPBOOK_CHECK does."""
    is_native = _core.parsed_object(subject.parsed.core) is None
    return isinstance(error, ValueError | AssertionError) and (is_native or is_deliberate(error))


def _row_problem(base: Run, made: Resized, run: Run) -> str | None:
    """If rows are independent, copies of rows give copies of results. "" if that cannot be told."""
    old, new = base.case.inputs[0].shape[0], len(made.picks)
    both = zip(base.outputs, run.outputs, strict=False)
    pairs = [(a, b) for a, b in both if a.shape[:1] == (old,) and b.shape == (new, *a.shape[1:])]
    if not pairs or not made.is_exact or not new:
        return ""
    problems = (
        difference("the output", b, a[made.picks], rounding(a[made.picks], a.dtype, 1024))
        for a, b in pairs
    )
    return next(filter(None, problems), None)


def _rows_are_independent(session: Session, base: Run) -> bool | None:
    """Change every row but the first, and watch that one. None if there is nothing to change.

    Copies of rows would not move a maximum over all of them.
    """
    x = base.case.inputs[0]
    if len(x) < 2 or 0 not in session.data(base.case):
        return None
    for factor in (4, -4):
        changed = np.concatenate([x[:1], x[1:] * factor]).astype(x.dtype)
        run = unless_refused(session.runner.forward, base.case.with_input(0, changed))
        for a, b in zip(run.outputs if run else (), base.outputs, strict=False):
            if b.shape[:1] == (len(x),) and difference(
                "", a[:1], b[:1], rounding(b[:1], b.dtype, 1024)
            ):
                return False
    return True


class _Ladder:
    """A ladder tries one group of axes at one size after another."""

    def __init__(self, session: Session, base: Run, group: Group, judges: bool) -> None:
        self._session, self._base, self.group, self._judges = session, base, group, judges
        self._is_batch = [pair for pair in group.axes if pair[0] == 0] == [(0, 0)]
        large = large_sizes(base.case, group)
        #: The sizes that are tried however long the check has taken.
        self.required = [*_SMALL, *large] if session.subject.is_op else [1, 37] * group.is_trusted
        self.waiting = list(dict.fromkeys([*self.required, *_TELLING, *large, *_AROUND_POWERS]))
        old = group.size_in(base.case)
        self.waiting = [size for size in self.waiting if size != old and size <= group.max_size]
        self.costs = {old: session.survey.seconds}
        self.refused, self._is_choosy = 0, False
        self.doubtful: list[Case] = []
        self._rows: dict[int, tuple[str, str | None]] = {}

    def next_size(self, has_time: bool) -> int | None:
        """Pick the first size that would not be too slow, even if the op were quadratic."""
        for size in (size for size in self.waiting if has_time or size in self.required):
            known = max((n for n in self.costs if 0 < n <= size), default=None)
            worst = self.costs[known] * (size / known) ** 2 if known else 0
            is_near = known is None or size <= max(2 * known, _SMALL[-1])
            if is_near or worst <= MAX_SECONDS * self._session.survey.patience * (
                4 if size in self.required else 1
            ):
                return size
        return None

    def _from_error(self, made: Resized, error: Exception) -> Result | None:
        session, subject = self._session, self._session.subject
        where, is_empty = made.case.where, not len(made.picks)
        if isinstance(subject, OpSubject):
            # On any axis but the batch, the size may be one that the op takes for granted.
            if not self._is_batch or _is_refusal(error, subject):
                return None
            cause = "the kernel assumes a size. If it must, refuse the others in shape inference"
            return failed(
                "sizes", f"{where}inference accepts the call, but it raises {error!r}", cause
            )
        is_meant = is_deliberate(error) or "assert" in repr(error).lower()
        is_sure = self.group.is_trusted or isinstance(session.ask(made.case), list)
        if is_empty or is_meant or not is_sure:
            return None
        if not unless_refused(session.runner.forward, made.case):
            self._is_choosy = True
        if self._is_choosy:  # Forward takes only some sizes, so it may take this one by accident.
            return None
        cause = "backward assumes a size, or mixes up two axes that are equal in the example"
        return failed("sizes", f"{where}forward runs, but backward raises {error!r:.300}", cause)

    def climb(self, size: int) -> Result | None:
        session, failure = self._session, None
        self.waiting.remove(size)
        doubts = len(self.doubtful)
        for made in resized(session, self._base.case, self.group, size, self.doubtful):
            try:
                run = session.runner.run_guarded(made.case)
            except Exception as error:
                if not is_the_ops(error):
                    raise
                failure = failure or (made, error)
                continue
            self.costs[size] = seconds_of(session, made.case)
            if self._is_batch:
                self._rows[size] = made.case.where, _row_problem(self._base, made, run)
            is_slow = self.costs[size] > _SLOW * session.survey.patience
            return examine(session, run, is_slow) if self._judges else None
        self.refused += len(self.doubtful) == doubts
        self._is_choosy |= size > 1 and not failure  # The reference refuses it.
        return self._from_error(*failure) if failure else None

    def odd_one_out(self) -> Result | None:
        agreeing = [size for size, (_, problem) in self._rows.items() if problem is None]
        if not self._judges or len(agreeing) < 3 or max(agreeing) < _SMALL[-1]:
            return None
        old = self.group.size_in(self._base.case)
        odd = {size: where + problem for size, (where, problem) in self._rows.items() if problem}
        is_independent = _rows_are_independent(self._session, self._base) if odd else None
        # Where rows mix, as in x + flip(x), a few sizes may agree by chance.
        most_agree = sum(size > old for size in agreeing) > sum(size > old for size in odd)
        for size, detail in odd.items():
            if is_independent or (size > old and (is_independent is None or most_agree)):
                cause = "each row gave one result at other sizes, so this size takes a wrong path"
                return failed("sizes", detail, cause)
        return None


def _climb_all(session: Session, ladders: list[_Ladder]) -> Result | None:
    """Take the groups in turn, so that each gets its most telling sizes."""
    seconds = _SECONDS["op" if session.subject.is_op else "function"] * session.survey.patience
    deadline = time.perf_counter() + seconds
    while True:
        is_done = True
        for ladder in ladders:
            started = time.perf_counter()
            if (size := ladder.next_size(started < deadline)) is None:
                continue
            if finding := ladder.climb(size):
                return finding
            if session.subject.is_op and size in ladder.required:
                deadline += time.perf_counter() - started
            is_done = False
        if is_done:
            return next(filter(None, (each.odd_one_out() for each in ladders)), None)


def _with_all_odd(session: Session, base: Run, ladders: list[_Ladder]) -> Result | None:
    """While one axis keeps a size of 4, the count of elements is a multiple of 4."""
    case, changes = base.case, 0
    for group in (x.group for x in ladders if x.group.is_trusted and len(x.costs) > 1):
        size = group.size_in(case)
        made = None if size % 2 else next(resized(session, case, group, size + 1), None)
        case, changes = (made.case, changes + 1) if made else (case, changes)
    if changes < 2:
        return None
    case = dataclasses.replace(case, label=f"with {case.shapes_unlike(base.case)}")
    run = unless_refused(session.runner.run_guarded, case)
    return examine(session, run, True) if run else None


def _kept_axes(base: Case, ladders: list[_Ladder]) -> list[str]:
    varied = {pair for ladder in ladders if len(ladder.costs) > 1 for pair in ladder.group.axes}
    kept = sorted(set().union(*axes_by_size(base).values()) - varied)
    return [f"{base.name(i)}.shape[{axis}]" for i, axis in kept if i not in base.subject.fixed]


def check_sizes(session: Session) -> Iterator[Result]:
    _core.set_num_threads(max(_core.num_threads(), 2))
    base = session.runner.run(session.wide)
    judges = is_sound(session, base)
    ladders = [_Ladder(session, base, group, judges) for group in axis_groups(session, base.case)]
    finding = _climb_all(session, ladders)
    if finding := finding or (_with_all_odd(session, base, ladders) if judges else None):
        yield under("sizes", finding)
        return
    count, refused = sum(len(x.costs) - 1 for x in ladders), sum(x.refused for x in ladders)
    if not count:
        yield not_checked("sizes", "the op takes no other size")
    elif not judges:
        yield not_checked("sizes", f"they ran, but {NOT_SOUND}")
    else:
        longest = max(max(ladder.costs) for ladder in ladders)
        left = f"; the op refuses {refused} more" * bool(refused)
        yield passed("sizes", f"{count} other shapes, with an axis of up to {longest:,}{left}")
        if names := _kept_axes(base.case, ladders):
            reason = f"{', '.join(names[:8])} kept the example's size"
            yield not_checked("sizes", reason, "some axes")
    if doubtful := [case for ladder in ladders for case in ladder.doubtful]:
        reason = (
            f"{doubtful[0].where}it strays from an array or leaves one unwritten. Pass reference= "
            "to settle whether that is a fair call"
        )
        yield not_checked("sizes", reason, "some shapes")
