import numpy as np

import opbook


@opbook.register_pass("freeze")
def freeze(graph: opbook.Graph, values: dict[str, np.ndarray]) -> None:
    """Replace whatever depends only on these variables with its value."""
    for output in [x for node in graph.nodes if not node.has_effects for x in node.outputs]:
        names = output.list_arguments() + output.list_auxiliary_states()
        if names and set(names) <= set(values):
            graph.replace(output, output.bind({name: values[name] for name in names}).forward())
