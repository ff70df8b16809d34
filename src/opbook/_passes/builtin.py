"""opbook's own passes, by name."""

from collections.abc import Callable, Sequence
from typing import Any

from opbook._graph.differentiate import GraphBuilder, differentiate
from opbook._graph.graph import Graph as Copy
from opbook._graph.graph import check_names
from opbook._graph.memory_plan import MemoryPlan
from opbook._graph.node import Entry, Node, has_effects, sources
from opbook._graph.schedule import schedule_forward, schedule_training
from opbook._graph.symbol import Symbol
from opbook._library import BUILTIN
from opbook._passes.editable import Graph
from opbook._passes.registry import register
from opbook._passes.subgraph import evaluate
from opbook._passes.validate import Numbering, changed_arrays

#: Those that make something else of the validated graph.
FINISHERS: dict[Callable[..., None], Callable[..., Any]] = {}


@register("pass", "opbook", "infer")
def infer(graph: Graph) -> None:
    for node in graph._copy.variables.values():
        graph._declared[node] = Entry(node).spec


@register("pass", "opbook", "inline")
def inline(graph: Graph) -> None:
    for node in graph.nodes:
        if subgraph := node._node.subgraph:
            made = evaluate(subgraph.heads, subgraph.inputs, node.inputs, None)
            for old, new in zip(node.outputs, made, strict=True):
                graph.replace(old, new)


@register("pass", "opbook", "merge_common")
def merge_common(graph: Graph) -> None:
    nodes, numbering, first = graph._in_order(), Numbering(), dict[int, Node]()
    changing = {array for node in nodes for array in changed_arrays(node)}
    # A gradient node belongs to one forward node, which must therefore stay.
    forwards = {node.forward for node in nodes if node.shares_visit}
    for node in nodes:
        facts = node.form.facts if node.form else None
        is_single = has_effects(node) or node in forwards or changing.intersection(sources(node))
        is_own = facts is not None and (facts.signature.random or node.options.state is not None)
        twin = first.setdefault(numbering.of(node, bool(is_single or is_own)), node)
        for old, new in (
            zip(node.entries(), twin.entries(), strict=True) if twin is not node else ()
        ):
            if old and new:
                graph.replace(Symbol([old]), Symbol([new]))


@register("pass", "opbook", "differentiate")
def _before_differentiating(graph: Graph, wrt: Sequence[str] | None = None) -> None:
    inline(graph)  # The gradient of a backend's op could not be saved.


def _gradient_graph(heads: Sequence[Entry], wrt: Sequence[str] | None = None) -> Symbol:
    graph = Copy(heads)
    floats = [name for name in graph.arguments if Entry(graph.variables[name]).spec.differentiable]
    names = floats if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
    check_names(names, floats, "differentiate: among its float arguments")
    variables = [Entry(graph.variables[name]) for name in names]
    seeds = [(head, BUILTIN.ones_like(Symbol([head]))._entry("")) for head in graph.heads]
    grads = zip(variables, differentiate(seeds, variables, GraphBuilder()), strict=True)
    return Symbol(
        [*graph.heads, *(grad or BUILTIN.zeros_like(Symbol([x]))._entry("") for x, grad in grads)]
    )


@register("pass", "opbook", "plan_memory")
def _before_planning(graph: Graph, train: bool = False) -> None:
    infer(graph)


def _memory_plan(heads: Sequence[Entry], train: bool = False) -> MemoryPlan:
    graph = Copy(heads)
    graph.infer({}, "plan_memory")
    specs = {name: Entry(node).spec for name, node in graph.variables.items()}
    if unknown := [name for name, spec in specs.items() if not spec.known]:
        raise ValueError(f"plan_memory: needs the shape and dtype of {', '.join(unknown[:20])}")
    reqs = {name: "write" for name in graph.arguments if specs[name].differentiable}
    schedule = schedule_training(graph, reqs) if train else schedule_forward(graph)
    return MemoryPlan(schedule, schedule.plan())


FINISHERS |= {_before_differentiating: _gradient_graph, _before_planning: _memory_plan}
