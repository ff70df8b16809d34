"""The gradient pass: walk a graph backwards, replaying each node's FGradient.

It never looks at a value. A builder says what making a node means, so the same pass builds a
graph for ``bind`` and computes at once for ``vjp``.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from opbook._form import Form, Recipe
from opbook._graph.infer import make_node, merge
from opbook._graph.node import Entry, Node, Options, topological
from opbook._library import BUILTIN
from opbook._types import Spec

Value = TypeVar("Value")


class Builder(Protocol[Value]):
    def recall(self, node: Node) -> list[Value | None]:
        """The inputs and then the outputs of a forward node."""

    def apply(
        self, form: Form, inputs: list[Value | None], wanted: list[bool], forward: Node
    ) -> list[Value | None]:
        """Make one node of the gradient of ``forward``, and return its outputs."""

    def spec(self, value: Value) -> Spec: ...


def builtin(name: str) -> Form:
    return Form(BUILTIN[name]._parse({}, -1))


# [pass]
def differentiate(
    heads: Iterable[tuple[Entry, Value]], variables: Sequence[Entry], builder: Builder[Value]
) -> list[Value | None]:
    """Given the gradient of each head, return that of each variable, or None for zero."""
    heads = list(heads)
    leaves = {entry.node for entry in variables}
    nodes = topological((entry for entry, _ in heads), min((n.serial for n in leaves), default=0))
    live = _depending_on(variables, nodes)
    grads: dict[Entry, Value] = {}

    def accumulate(entry: Entry, grad: Value | None, node: Node) -> None:
        if entry in grads:  # The value was used twice, so its gradient is a sum.
            (grad,) = builder.apply(builtin("add"), [grads[entry], grad], [True], node)
        assert grad is not None
        grads[entry] = grad

    for entry, grad in heads:
        if entry in live:
            accumulate(entry, grad, entry.node)
    for node in reversed(nodes):
        if node.form is None or node in leaves:
            continue
        out_grads = [grads.pop(Entry(node, i), None) for i in range(len(node.specs))]
        if any(grad is not None for grad in out_grads):
            for entry, grad in _input_grads(node, out_grads, live, builder):
                accumulate(entry, grad, node)
    return [grads.get(entry) for entry in variables]


# [/pass]


def replay(
    recipe: Recipe, known: list[Value | None], forward: Node, builder: Builder[Value]
) -> list[Value | None]:
    """Make a recipe's nodes, from a node's inputs, outputs and output gradients."""
    values = known + [None] * (recipe.num_values - len(known) + 1)  # values[-1] stays None
    for form, inputs, first, wanted in recipe.steps:
        outputs = builder.apply(form, [values[i] for i in inputs], wanted, forward)
        values[first : first + len(outputs)] = outputs
    return [values[i] for i in recipe.input_grads]


def _input_grads(
    node: Node, out_grads: list[Value | None], live: set[Entry], builder: Builder[Value]
) -> Iterable[tuple[Entry, Value]]:
    assert node.form is not None
    facts = node.form.facts
    if _leans_on_state(node, live):
        raise NotImplementedError(
            f"{facts.name}: has no gradient, so the op that it belongs to cannot be differentiated "
            "twice. It may use what forward left in the op's state, where no gradient can follow"
        )
    known = builder.recall(node)
    wanted = [entry in live for entry in node.inputs]
    has_input = [value is not None for value in known[: len(wanted)]]
    recipe = node.form.recipe(has_input, [grad is not None for grad in out_grads], wanted)
    grads = replay(recipe, known + out_grads, node, builder)
    for entry, grad, argument in zip(node.inputs, grads, facts.inputs, strict=True):
        if entry and grad is not None:
            if builder.spec(grad) != entry.spec:
                merge(
                    entry.spec, builder.spec(grad), f"{facts.name}: the gradient of {argument.name}"
                )
            yield entry, grad


def _leans_on_state(node: Node, live: set[Entry]) -> bool:
    """True for a gradient node that may depend on a variable through its forward's state."""
    forward = node.forward
    if forward is None or forward.form is None or not node.shares_visit:
        return False
    facts = forward.form.facts
    is_stateful = facts.has_state and not facts.signature.state_is_cache
    return is_stateful and any(entry in live for entry in forward.inputs)


def _depending_on(variables: Sequence[Entry], nodes: Sequence[Node]) -> set[Entry]:
    """The entries that can carry a gradient back to a variable."""
    live = {entry for entry in variables if entry.spec.differentiable}
    for node in nodes:
        if node.form is None:
            continue
        used = zip(node.inputs, node.form.facts.ignored, strict=True)
        if any(entry in live and not skip for entry, skip in used) or _leans_on_state(node, live):
            live.update(entry for entry in node.entries() if entry and entry.spec.differentiable)
    return live


class GraphBuilder:
    """The builder whose values are entries of a graph."""

    def recall(self, node: Node) -> list[Entry | None]:
        return [*node.inputs, *node.entries()]

    def apply(
        self, form: Form, inputs: list[Entry | None], wanted: list[bool], forward: Node
    ) -> list[Entry | None]:
        options = Options(forward.options.train)
        return make_node(form, f"{forward.name}_backward", inputs, options, forward).entries()

    def spec(self, value: Entry) -> Spec:
        return value.spec
