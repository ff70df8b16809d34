"""A pass in Python that replaces a pattern of two nodes with one op."""

import opbook


# [pass]
@opbook.register_pass("fuse_bias_relu")
def fuse_bias_relu(graph: opbook.Graph, op: opbook.Op | None = None) -> None:
    """Turn relu(data + bias) into op(data, bias). The default is this project's bias_relu."""
    fused = op or opbook.get_op(f"{__package__}::bias_relu" if __package__ else "bias_relu")
    for relu in graph.nodes:
        add = graph.producer(relu.inputs[0]) if relu.op is opbook.ops.relu else None
        if add is None or add.op is not opbook.ops.add or len(graph.users(add.outputs[0])) > 1:
            continue
        for data, bias in (add.inputs, add.inputs[::-1]):
            # add broadcasts any way, and the fused op only one. A size of -1 is not known.
            if data.shape and bias.shape == data.shape[-1:] != (-1,):
                graph.replace(relu.outputs[0], fused(data, bias, name=relu.name))
                break


# [/pass]
