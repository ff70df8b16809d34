import opbook


@opbook.register_pass("cancel")
def cancel(graph: opbook.Graph) -> None:
    for outer in graph.nodes:
        inner = graph.producer(outer.inputs[0]) if outer.op is opbook.ops.negative else None
        if inner is not None and inner.op is opbook.ops.negative:
            graph.replace(outer.outputs[0], inner.inputs[0])
