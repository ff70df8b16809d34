"""What opbook.check returns, or raises."""

from dataclasses import dataclass
from typing import Literal

from opbook._table import ShownAsTables, Table

Status = Literal["passed", "failed", "not checked"]


@dataclass(frozen=True)
class Result:
    check: str
    status: Status
    detail: str


class CheckReport(ShownAsTables):
    """The outcome of :func:`check`. Printed, it is a table."""

    __module__ = "opbook"

    def __init__(self, op: str, results: list[Result]) -> None:
        #: The op's name.
        self.op = op
        #: One record for each check, with ``check`` (its name), ``status`` (``"passed"``,
        #: ``"failed"`` or ``"not checked"``) and ``detail``.
        self.results = results

    def _tables(self) -> list[Table]:
        rows = [(result.check, result.status, result.detail) for result in self.results]
        return [Table(("check", "result", "detail"), rows, self.op)]


class CheckError(AssertionError):
    """:func:`check` found something wrong. The message lists every finding."""

    __module__ = "opbook"

    def __init__(self, report: CheckReport) -> None:
        super().__init__(report)
        #: The whole :class:`CheckReport`.
        self.report = report

    def __str__(self) -> str:
        failed = [result for result in self.report.results if result.status == "failed"]
        lines = [f"  {result.check}: {result.detail}" for result in failed]
        return "\n".join([f"{self.report.op} failed {len(failed)} of its checks:", *lines])
