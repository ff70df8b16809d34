"""Example calls for `opbook check`: for each op, a list of the keywords of opbook.check."""

import numpy as np

x, up = np.random.default_rng(0).normal(size=(2, 3, 4))
quadratic = {"data": x, "a": 1.5, "b": -2.0, "c": 0.25}
quadratic |= {"reference": lambda x, a, b, c: a * x**2 + b * x + c}

EXAMPLES = {f"quadratic{form}": [quadratic] for form in ("", "_fb", "_full", "_py")}
EXAMPLES["swiglu"] = [{"gate": x, "up": up, "reference": lambda g, u: g / (1 + np.exp(-g)) * u}]
