"""The references, and example calls for `opbook check`: for each op, a list of its keywords."""

import numpy as np


def spmm(
    values: np.ndarray, dense: np.ndarray, indices: np.ndarray, indptr: np.ndarray
) -> np.ndarray:
    output = np.zeros((len(indptr) - 1, dense.shape[1]), dense.dtype)
    for row in range(len(output)):
        for entry in range(indptr[row], indptr[row + 1]):
            output[row] += values[entry] * dense[indices[entry]]
    return output


def embedding(weight: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return np.take(weight, ids, axis=0)


def coalesce(values: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, places = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(rows), values.shape[-1]), values.dtype)
    np.add.at(sums, places, values)
    return sums, rows.astype(np.int64)


def adagrad_rows(
    weight: np.ndarray,
    history: np.ndarray,
    grad: np.ndarray,
    rows: np.ndarray,
    lr: float = 0.01,
    eps: float = 1e-10,
) -> None:
    history[rows] += grad**2
    weight[rows] -= lr * grad / (np.sqrt(history[rows]) + eps)


normal, ids = np.random.default_rng(0).normal, np.array([[3, 0, 3], [1, 3, 0]])
# Row 0 is not sorted, row 1 is empty, and row 2 has a column twice.
indices = np.array([3, 0, 1, 3, 1, *range(8), *range(1, 9), *range(9)])
pattern = {"indices": indices, "indptr": np.array([0, 2, 2, 5, 13, 21, 30])}
product = {"values": normal(size=30), "dense": normal(size=(10, 3)), **pattern, "reference": spmm}
lookup = {"weight": normal(size=(5, 4)), "ids": ids, "reference": embedding}
table = {"weight": normal(size=(5, 4)), "history": normal(size=(5, 4)) ** 2, "lr": 0.5}
step = {"grad": normal(size=(2, 4)), "rows": np.array([1, 4]), "reference": adagrad_rows}

EXAMPLES = {
    "spmm": [product],
    "spmm_py": [product],
    "embedding": [lookup],
    "embedding_py": [lookup],
    "coalesce": [
        {"values": normal(size=(2, 3, 4)), "ids": ids, "reference": coalesce, "skip": "gradient"}
    ],
    "adagrad_rows": [table | step | {"skip": "gradient"}],
}
