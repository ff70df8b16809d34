"""Example calls for `opbook check`: for each op, a list of the keywords of opbook.check."""

import numpy as np

data = np.random.default_rng(0).normal(size=(2, 2, 5, 6))
rois = np.array([[0, 0.3, 0.6, 4.4, 3.7], [1, 1.2, 0.1, 7.3, 5.9], [0, 2.1, 2.2, 2.6, 2.5]])
# The boxes are labels here, as in MXNet and torchvision, so their gradient is zero on purpose.
call = {"data": data, "rois": rois, "pooled_size": (2, 3), "skip": "gradient of rois"}
calls = [call, call | {"spatial_scale": 0.5, "sample_ratio": 2, "aligned": True}]

EXAMPLES = {"roi_align": calls, "roi_align_py": calls}
