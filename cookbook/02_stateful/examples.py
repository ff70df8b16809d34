"""Example calls for `opbook check`: for each op, a list of the keywords of opbook.check."""

import numpy as np
from scipy.spatial import KDTree

rng = np.random.default_rng(0)
nearest = {"points": rng.normal(size=(6, 3)), "cloud": rng.normal(size=(20, 3))}
nearest |= {"reference": lambda points, cloud: KDTree(cloud).query(points)[0]}
dropout = {"data": rng.normal(size=(3, 4)), "p": 0.3}

EXAMPLES = {
    "nearest_distance": [nearest],
    "nearest_distance_py": [nearest],
    "dropout": [dropout],
    "dropout_py": [dropout],
}
