"""Example calls for `opbook check`: for each op, a list of the keywords of opbook.check."""

import numpy as np

rng = np.random.default_rng(0)
x, (a, b, c, d) = rng.normal(size=(4, 3)), rng.uniform(0.5, 2, (4, 3))
fused = {"data": x, "bias": a - 1, "reference": lambda x, bias: np.maximum(x + bias, 0)}
norm = {"data": x, "gamma": a, "beta": b, "moving_mean": c, "moving_var": d}

EXAMPLES = {
    "bias_relu": [fused],
    "bias_relu_py": [fused],
    "fold_scale": [{"gamma": a, "var": b, "reference": lambda g, v, eps: g / np.sqrt(v + eps)}],
    "fold_shift": [{"beta": a, "mean": b, "scale": c, "reference": lambda b, m, s: b - m * s}],
    "scale_columns": [{"weight": x, "scale": a, "reference": lambda w, s: w * s}],
    "plain_batch_norm_py": [norm, norm | {"train": False}],
}
