"""The graph: nodes, and entries that point at their outputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from opbook import _core
from opbook._form import Form
from opbook._types import Spec

_serials = itertools.count()


class Options(NamedTuple):
    """What a call pinned. None leaves it to whoever runs the node."""

    train: bool | None = None
    key: int | None = None
    state: _core.State | None = None

    def visit(self) -> _core.Visit:
        train = _core.default_train() if self.train is None else self.train
        return _core.Visit(train, self.key, self.state)


UNPINNED = Options()


class Entry(NamedTuple):
    """One output of one node: NNVM's NodeEntry."""

    node: Node
    output: int = 0

    @property
    def spec(self) -> Spec:
        spec = self.node.specs[self.output]
        assert spec is not None
        return spec

    @property
    def name(self) -> str:
        form = self.node.form
        return (
            f"{self.node.name}_{form.facts.outputs[self.output].name}" if form else self.node.name
        )


class Node:
    """One use of an op; or, with no form, a variable or a constant."""

    __slots__ = (
        "constant",
        "form",
        "forward",
        "implicit",
        "inputs",
        "name",
        "options",
        "serial",
        "specs",
    )

    def __init__(
        self,
        form: Form | None,
        name: str,
        inputs: Sequence[Entry | None],
        specs: list[Spec | None],
        options: Options = UNPINNED,
        forward: Node | None = None,
    ) -> None:
        self.form = form
        self.name = name
        self.inputs = inputs
        self.specs = specs  # one for each output; None if it is absent
        self.options = options
        self.forward = forward  # the node whose FGradient made this one
        self.constant: Any = None
        self.implicit = False  # a variable that stands in for an input which a call left out
        self.serial = next(_serials)

    @property
    def is_variable(self) -> bool:
        return self.form is None and self.constant is None

    @property
    def shares_visit(self) -> bool:
        """True if the node runs with its forward node's state, key and train flag."""
        return self.forward is not None and self.form is not None and self.form.facts.is_backward

    def entries(self) -> list[Entry | None]:
        return [None if spec is None else Entry(self, i) for i, spec in enumerate(self.specs)]


def topological(heads: Iterable[Entry], oldest: int = 0) -> list[Node]:
    """The nodes that ``heads`` depend on, back to serial ``oldest``, in the order of their making.

    That order puts inputs first, and runs two updates of one aux array as they were written.
    """
    seen: set[Node] = set()
    stack = [head.node for head in heads]
    while stack:
        node = stack.pop()
        if node not in seen and node.serial >= oldest:
            seen.add(node)
            stack += [entry.node for entry in node.inputs if entry]
            if node.forward and node.shares_visit:
                stack.append(node.forward)
    return sorted(seen, key=lambda node: node.serial)
