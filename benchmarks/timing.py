"""Timing two things against each other, interleaved, so that both see the same machine."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass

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


def compare(
    work: str, peer: str, ours: Measure, theirs: Measure, rounds: int, target: float | None = None
) -> Comparison:
    """Medians over the rounds. The ratio is the median of each round's own."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*pairs, strict=True)]
    return Comparison(
        work, peer, medians[0], medians[1], statistics.median(a / b for a, b in pairs), target
    )
