"""Timing two things against each other, interleaved, so that both see the same machine."""

import multiprocessing
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

Measure = Callable[[], float]

_ROUND_SECONDS = 0.02


@dataclass
class Comparison:
    work: str
    peer: str
    ours: float
    theirs: float
    ratio: float
    target: float | None
    unit: str = "s"


def timer(statement: str, /, **names: object) -> Measure:
    """Times a statement as a user would write it, with no wrapper around it."""
    compiled = timeit.Timer(statement, globals=dict(names))
    compiled.timeit(2)
    number = 1
    while (seconds := compiled.timeit(number)) < _ROUND_SECONDS / 4:
        number *= 4
    number = max(round(number * _ROUND_SECONDS / seconds), 1)

    def measure() -> float:
        time.sleep(0.005)  # The other side's threads may still be spinning.
        compiled.timeit(number // 4 + 1)
        return compiled.timeit(number) / number

    return measure


def once(step: Callable[[], object]) -> Measure:
    """For work that takes seconds, and has already been run."""
    return lambda: timeit.timeit(step, number=1)


def compare(
    work: str, peer: str, ours: Measure, theirs: Measure, rounds: int, target: float | None = None
) -> Comparison:
    """Medians over the rounds. The ratio is the median of each round's own."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*pairs, strict=True)]
    return Comparison(
        work, peer, medians[0], medians[1], statistics.median(a / b for a, b in pairs), target
    )


def tenfold(work: str, small: Sequence[float], large: Sequence[float]) -> Iterator[Comparison]:
    """Compare the time and the peak memory of two sizes. The aim allows for noise and caches."""
    for (what, unit), a, b in zip([("time", "s"), ("peak memory", "B")], small, large, strict=True):
        peer = "ten times the smaller"
        yield Comparison(f"{work}: {what}", peer, b, 10 * a, b / (10 * a), 1.25, unit)


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _rise(prepare: Callable[..., Callable[[], object]], *arguments: object) -> int:
    step = prepare(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = resident_bytes("VmRSS")
    step()
    return resident_bytes("VmHWM") - before


def peak_memory(prepare: Callable[..., Callable[[], object]], *arguments: object) -> int:
    """How far a new process's memory rises in the step that ``prepare(*arguments)`` returns."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_rise, (prepare, *arguments))
