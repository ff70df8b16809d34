"""A node that stands for several, and the op that runs in their place."""

from collections.abc import Sequence
from typing import Any

from opbook import _core
from opbook._dispatch import dispatch
from opbook._form import Form
from opbook._graph.graph import Graph as Copy
from opbook._graph.infer import make_node
from opbook._graph.node import UNPINNED, Entry, Node, Subgraph, has_effects, topological
from opbook._graph.vjp import vjp
from opbook._registry.builder import start
from opbook._registry.kernels import OpContext
from opbook._types import Spec


def evaluate(
    heads: Sequence[Entry], names: Sequence[str], arrays: Sequence[Any], train: bool | None
) -> list[Any]:
    """Run a graph, on arrays or on symbols, given in the order of the variables' ``names``."""
    given = dict(zip(names, arrays, strict=True))
    values: dict[Entry | None, Any] = {None: None}
    for node in topological(heads):
        if node.form is None:
            values[Entry(node)] = given[node.name] if node.is_variable else node.constant
            continue
        pinned, key, state = node.options
        inputs = [values[entry] for entry in node.inputs]
        mode = train if pinned is None else pinned
        made = dispatch(node.form.core, inputs, None, None, mode, node.name, key, state, None)
        values |= {
            Entry(node, i): x for i, x in enumerate(made if isinstance(made, tuple) else [made])
        }
    return [values[head] for head in heads]


def _interpreter(subgraph: Subgraph, plan: Sequence[Entry]) -> Form:
    """An op whose forward runs ``plan``. Its shapes and its gradient are those of the body."""
    names, body = subgraph.inputs, subgraph.heads

    def inference(part: str) -> Any:
        def infer(attrs: object, inputs: list[Any], outputs: list[Any]) -> None:
            graph = Copy(body)
            graph.infer(
                {name: Spec(**{part: x}) for name, x in zip(names, inputs, strict=True)}, "subgraph"
            )
            inputs[:] = [getattr(Entry(graph.variables[name]).spec, part) for name in names]
            outputs[:] = [getattr(head.spec, part) for head in graph.heads]

        return infer

    def forward(attrs: object, ctx: OpContext, inputs: Any, req: Any, outputs: Any) -> None:
        for target, mode, value in zip(
            outputs, req, evaluate(plan, names, inputs, ctx.is_train), strict=True
        ):
            ctx.assign(target, mode, value)

    def backward(
        attrs: object,
        ctx: OpContext,
        out_grads: Any,
        inputs: Any,
        outputs: Any,
        req: Any,
        in_grads: Any,
    ) -> None:
        _, pullback = vjp(lambda *xs: tuple(evaluate(body, names, xs, ctx.is_train)), *inputs)
        for target, mode, grad in zip(in_grads, req, pullback(tuple(out_grads)), strict=True):
            if grad is not None:
                ctx.assign(target, mode, grad)

    builder = start("subgraphs", "_subgraph", "a partition").set_num_outputs(len(body))
    builder.set_attr("FListInputNames", list(names)).set_attr(
        "FBackwardNeeds", range(len(body) + len(names))
    )
    builder.set_attr("FInferShape", inference("shape")).set_attr("FInferType", inference("dtype"))
    return Form(
        builder.set_attr("FCompute", forward).set_attr("FBackward", backward).op._parse({}, -1)
    )


def _stands_alone(subgraph: Subgraph, plan: Sequence[Entry]) -> bool:
    """Whether the plan is one node with a gradient, whose op can then be the subgraph's."""
    node = plan[0].node
    if (
        node.form is None
        or node.options != UNPINNED
        or list(plan) != node.entries()[: node.form.facts.num_visible]
    ):
        return False
    names = tuple(entry.name if entry and entry.node.is_variable else None for entry in node.inputs)
    attributes = {name for name, _, _ in node.form.facts.op.attributes}
    return (
        names == subgraph.inputs
        and bool(attributes & {"FGradient", "FBackward"})
        and not has_effects(node)
    )


def subgraph_node(
    subgraph: Subgraph, plan: Sequence[Entry], name: str, inputs: Sequence[Entry | None]
) -> Node:
    """``plan`` is what the backend made of the body: a graph on the same variables."""
    own = plan[0].node.form if _stands_alone(subgraph, plan) else None
    node = make_node(own or _interpreter(subgraph, plan), name, inputs)
    node.subgraph = subgraph
    return node


def instance_on(op: _core.Callable, inputs: Sequence[Any]) -> list[Entry]:
    made = op(*inputs)
    return [symbol._entry("compile") for symbol in (made if isinstance(made, tuple) else [made])]
