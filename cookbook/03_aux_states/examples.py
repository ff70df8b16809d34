"""Example calls for `opbook check`: for each op, a list of the keywords of opbook.check."""

import numpy as np

rng = np.random.default_rng(0)
names = ("gamma", "beta", "moving_mean", "moving_var")
arrays = {"data": rng.normal(size=(4, 3, 2))} | {name: rng.uniform(0.5, 2, 3) for name in names}
calls = [arrays | {"train": train} for train in (False, True)]

EXAMPLES = {"batch_norm": calls, "batch_norm_py": calls}
