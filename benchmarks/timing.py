"""Timing two things against each other, interleaved, so that both see the same machine."""

import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Comparison:
    work: str
    peer: str
    seconds: float
    peer_seconds: float
    ratio: float
    target: float | None


def timer(statement: str, number: int, **names: object) -> Callable[[], float]:
    """Times a statement as a user would write it, with no wrapper around it."""
    compiled = timeit.Timer(statement, globals=dict(names))
    return lambda: compiled.timeit(number) / number


def compare(
    work: str,
    peer: str,
    time_ours: Callable[[], float],
    time_peer: Callable[[], float],
    rounds: int,
    target: float | None = None,
) -> Comparison:
    """Medians over the rounds. The ratio is the median of each round's own."""
    pairs = [(time_ours(), time_peer()) for _ in range(rounds)]
    return Comparison(
        work,
        peer,
        statistics.median(ours for ours, _ in pairs),
        statistics.median(theirs for _, theirs in pairs),
        statistics.median(ours / theirs for ours, theirs in pairs),
        target,
    )
