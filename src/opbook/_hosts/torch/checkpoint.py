"""Noticing activation checkpointing, which runs a forward a second time.

PyTorch offers no way to ask, so the Python stack is searched for its checkpoint module.
"""

import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

_MODULE = "torch.utils.checkpoint"


@dataclass
class _Journal:
    """The aux arrays as each call of one checkpointed function first found them."""

    entries: list[list[Any]] = field(default_factory=list)
    replay: int | None = None  # the backward pass that is reading it
    position: int = 0


_journals: weakref.WeakKeyDictionary[Any, _Journal] = weakref.WeakKeyDictionary()


def _regions() -> Iterator[tuple[Any, bool]]:
    """The checkpoints that we are in, innermost first, and whether each is running again."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") != _MODULE:
            continue
        name, names = frame.f_code.co_name, frame.f_locals
        if name in ("forward", "backward") and "ctx" in names:  # use_reentrant=True
            is_again = name == "backward"
            if not is_again or "outputs" not in names:
                yield names["ctx"], is_again
        elif name == "unpack_hook" and "frame" in names:
            yield names["frame"], True
        elif name == "checkpoint" and getattr(names.get("gen"), "gi_frame", None):
            region = names["gen"].gi_frame.f_locals.get("new_frame")
            yield from [] if region is None else [(region, False)]


def will_be_recorded() -> bool:
    """A reentrant checkpoint first runs without recording, but in the mode of its second run."""
    if torch._C._is_fwd_grad_enabled():  # That is off only inside an autograd Function.
        return False
    return any(getattr(region, "next_functions", ()) for region, _ in _regions())


def is_inside() -> bool:
    return any(_regions())


def aux_for_call(aux: Sequence[Any]) -> list[Any]:
    """The arrays themselves; or in a second run, copies of them as they were in the first."""
    chosen, recording = list(aux), []
    for region, is_again in _regions():
        journal = _journals.setdefault(region, _Journal())
        if not is_again:
            recording.append(journal)
            continue
        task = torch._C._current_graph_task_id()
        if journal.replay != task or journal.position == len(journal.entries):
            journal.replay, journal.position = task, 0
        before = journal.entries[journal.position] if journal.entries else aux
        journal.position += bool(journal.entries)
        chosen = [None if x is None else x.clone() for x in before]
        break
    for journal in recording:
        journal.entries.append([None if x is None else x.clone() for x in chosen])
    return chosen
