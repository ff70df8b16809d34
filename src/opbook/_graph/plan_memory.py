"""The memory pass: decide which values can take turns in one buffer."""

import bisect
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from opbook._graph.node import Entry, Node
from opbook._types import Spec


@dataclass
class Lifetime:
    """The steps from the one that writes a value to the last that reads it."""

    first: int
    last: int
    nbytes: int  # 0 if the size depends on the data
    buffer: int | None = None  # None for an array that is allocated when the step runs


@dataclass
class Plan:
    lifetimes: dict[Entry, Lifetime] = field(default_factory=dict)
    buffers: list[int] = field(default_factory=list)  # the size of each, in bytes


def _nbytes(spec: Spec) -> int:
    if spec.shape is None or spec.dtype is None or not spec.known:
        return 0
    return math.prod(spec.shape) * spec.dtype.itemsize


def reads(node: Node) -> Iterator[Entry]:
    """The inputs of which a node needs more than the shape."""
    assert node.form is not None
    return (
        e for e, skip in zip(node.inputs, node.form.facts.ignored, strict=True) if e and not skip
    )


# [pass]
def plan_memory(
    steps: Sequence[Node],
    made: Collection[Entry],
    pinned: Collection[Entry],
    own: Collection[Entry],
) -> Plan:
    """Plan the ``made`` values. Those ``pinned`` outlive the run; ``own`` ones share nothing."""
    plan = Plan()
    for index, node in enumerate(steps):
        for entry in reads(node):
            if entry in plan.lifetimes and entry not in pinned:
                plan.lifetimes[entry].last = index
        for entry in filter(None, node.entries()):
            if entry in made:
                last = len(steps) if entry in pinned else index
                plan.lifetimes[entry] = Lifetime(index, last, _nbytes(entry.spec))

    free: list[tuple[int, int]] = []  # sizes and buffers, smallest first
    for index, node in enumerate(steps):
        assert node.form is not None
        ending = {
            entry: life.buffer
            for entry in reads(node)
            if (life := plan.lifetimes.get(entry))
            and life.last == index
            and life.buffer is not None
        }
        for entry in filter(None, node.entries()):
            life = plan.lifetimes.get(entry)
            if life is None or entry in own or not life.nbytes:
                continue
            donor = _inplace_input(node, entry, ending)
            life.buffer = ending.pop(donor) if donor else _take(free, plan.buffers, life.nbytes)
            if life.last == index:  # Nothing reads it.
                ending[entry] = life.buffer
        for buffer in ending.values():
            bisect.insort(free, (plan.buffers[buffer], buffer))
    return plan


# [/pass]


def _inplace_input(node: Node, output: Entry, ending: Collection[Entry]) -> Entry | None:
    """An input that is read for the last time here, and that FInplaceOption lets us overwrite."""
    assert node.form is not None
    allowed = {i for i, o in node.form.facts.signature.inplace if o == output.output}
    for index in sorted(allowed):
        entry = node.inputs[index]
        if entry and entry in ending and _nbytes(entry.spec) == _nbytes(output.spec):
            places = {i for i, other in enumerate(node.inputs) if other == entry}
            used = {i for i in places if not node.form.facts.ignored[i]}
            if used <= allowed and entry.spec.dtype == output.spec.dtype:
                return entry
    return None


def _take(free: list[tuple[int, int]], buffers: list[int], nbytes: int) -> int:
    """The smallest free buffer that fits; else the largest, made bigger; else a new one."""
    if not free:
        buffers.append(nbytes)
        return len(buffers) - 1
    _, buffer = free.pop(min(bisect.bisect_left(free, (nbytes, 0)), len(free) - 1))
    buffers[buffer] = max(buffers[buffer], nbytes)
    return buffer
