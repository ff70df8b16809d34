"""Example calls for `opbook check`: for each op, a list of the keywords of opbook.check."""

import numpy as np


def reference(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


call = {"data": np.random.default_rng(0).normal(size=(3, 8)), "reference": reference}

EXAMPLES = {"softmax": [call | {"rung": rung} for rung in (1, 2, 3, 4)], "softmax_py": [call]}
