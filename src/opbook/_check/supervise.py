"""Runs each check in a process of its own, and turns an error, a crash or a hang into a finding."""

import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from opbook._check.case import Case
from opbook._check.compare import difference
from opbook._check.in_process import in_process
from opbook._check.isolate import Death, Parent, isolated
from opbook._check.offload import Fault
from opbook._check.report import Result, failed
from opbook._check.runner import Note
from opbook._check.session import Session, Survey
from opbook._check.value import call_reference

_SIGNALS = {
    "SIGSEGV": "a null or wild pointer, or recursion with no end",
    "SIGFPE": "an integer division by zero",
    "SIGABRT": "a failed assert, an exception in a noexcept function, or a damaged heap",
}
_DECLARATIONS = (
    "was not kept",
    "FIgnoreInputs",
    "broadcast",
    "but it holds",
    "must have shape",
    "inference",
    "would lose",
)


def from_death(check: str, death: Death, timeout: float) -> Result:
    where, kernel, regions = death.note or Note("", "the op's setup or inference", [])
    misses = (
        (region.describe(death.address) for region in reversed(regions))
        if death.address
        else iter(())
    )
    if miss := next(filter(None, misses), None):
        verb = {1: "wrote", 0: "read"}.get(death.was_write, "touched")
        cause = (
            "a loop runs one step too far or assumes a multiple of some width, or the "
            "inferred shape is too small"
        )
        return failed(
            "bounds" if check == "runs" else check, f"{where}{kernel} {verb} {miss}", cause
        )
    if not death.how:
        cause = (
            "a loop that never ends, or a deadlock. If the op is just slow, pass a larger timeout="
        )
        return failed(check, f"{where}{kernel} hung: it did not return in {timeout:g} s", cause)
    cause = _SIGNALS.get(death.how, "the op ends the process. Throw an exception instead")
    return failed(check, f"{where}{kernel} crashed the process with {death.how}", cause)


def from_error(check: str, error: Exception) -> Result:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "/opbook/_" not in f.filename]
    place = f", in {frames[0].name} at line {frames[0].lineno}" if frames else ""
    if check == "runs" and any(words in str(error) for words in _DECLARATIONS):
        cause = (
            "the kernel disagrees with what the op declares: its shapes, its dtypes, or "
            "what backward needs"
        )
        return failed("inference", f"{type(error).__name__}{place}: {error}", cause)
    return failed(
        check,
        f"{type(error).__name__}{place}: {error}",
        "a kernel raised this on a call that inference accepted",
    )


@dataclass
class Supervisor:
    example: Case
    reference: Callable[..., Any] | None
    seed: int
    timeout: float
    survey: Survey = field(default_factory=Survey)
    _on_example: list[Any] | None = None

    def _answer(self, question: tuple[list[Any], bool]) -> Any:
        inputs, is_derived = question
        if self.reference is None:
            return None
        if not is_derived:
            return call_reference(self.reference, self.example, inputs)
        self._on_example = self._on_example or call_reference(
            self.reference, self.example, self.example.inputs
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = call_reference(self.reference, self.example, inputs)
        except Exception:
            return None  # It need not cope with what the checker thought up.
        # One that returns what it did for the example may have been written for that alone.
        is_fixed = not any(
            difference("", a, b) for a, b in zip(outputs, self._on_example, strict=True)
        )
        return None if is_fixed else outputs

    def run(self, check: str, function: Callable[[Session], Iterable[Any]]) -> list[Any]:
        def work(parent: Parent) -> Iterator[Any]:
            try:
                yield from function(Session(self.example, self.survey, parent, self.seed))
            except Exception as error:
                yield from_error(check, error)
            except Fault as fault:
                yield fault.result

        items = (isolated if self.example.device.survives_fork else in_process)(
            work, self._answer, self.timeout
        )
        return [from_death(check, i, self.timeout) if isinstance(i, Death) else i for i in items]
