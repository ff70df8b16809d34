"""This track has three exercises for each chapter on the operators of a language model."""

import itertools
from typing import Any

import numpy as np

from opbook._base.types import Array
from opbook._learn.functions import by_differences, by_values
from opbook._learn.kernels import Budget, Launch, Output, blocks_for, kernel_exercise
from opbook._learn.ops import normal
from opbook._learn.track_cuda import floats

_Case = tuple[list[Any], dict[str, Array]]
_LABELS = np.array([4, 0, 2, 2])
# For three queries: the first two keys' scores are far above the rest, far below, and near them.
_FAR_APART = np.repeat([[3000, 0], [0, 3000], [-3000, -3000]], [2, 5], axis=1)


def _log_softmax(x: Array) -> Any:
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def _rms_norm(x: Array, weight: Array) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * (1 + weight)


def _rope(x: Array, angles: Array) -> Any:
    return (x.view(complex) * np.exp(1j * angles)).view(float)


def _row_variance(rows: int, width: int) -> Launch:
    x = floats(rows, width) + 1000
    variances = x.astype(float).var(1).astype(np.float32)
    return Launch((rows,), (32,), [x, Output("variances", variances), width])


def _linear(x: Array, weight: Array, bias: Array) -> Any:
    return x @ weight.T + bias


def _matvec(rows: int, columns: int) -> Launch:
    a, x = floats(rows, columns), floats(columns)
    return Launch((rows,), (32,), [a, x, Output("y", a @ x), columns])


def _transposed_matmul(m: int, k: int, n: int) -> Launch:
    a, b, grid = floats(m, k), floats(n, k), (blocks_for(n, 16), blocks_for(m, 16))
    return Launch(grid, (16, 16), [a, b, Output("c", a @ b.T), m, k, n])


def _attention(q: Array, k: Array, v: Array, bias: Array) -> Any:
    return np.exp(_log_softmax(q @ k.T / np.sqrt(q.shape[1]) + bias)) @ v


def _merge(offset: Any) -> _Case:
    scores, values = normal(3, 7) + offset, normal(7, 4)

    def attend(keys: slice) -> list[Array]:
        part = scores[:, keys]
        return [np.exp(_log_softmax(part)) @ values[keys], np.logaddexp.reduce(part, 1)]

    out, lse = attend(slice(7))
    return [*attend(slice(2)), *attend(slice(2, 7))], {"out": out, "lse": lse}


def _window(n: int, m: int, window: int) -> _Case:
    mask = np.zeros((m, m), bool)
    for token in range(m):
        mask[token, : token + 1][-window:] = True
    return [n, m, window], {"mask": mask[-n:]}


def _smoothed_loss(logits: Array, labels: Array) -> Any:
    rows = zip(_log_softmax(logits), labels, strict=True)
    return -np.mean([0.9 * row[label] + 0.1 * row.mean() for row, label in rows if label != -100])


def _capped_loss(logits: Array, labels: Array) -> Any:
    return -_log_softmax(3 * np.tanh(logits / 3))[range(len(labels)), labels]


def _online_logsumexp(rows: int, width: int) -> Launch:
    x = floats(rows, width) + np.linspace(-200, 200, rows, dtype=np.float32)[:, None]
    results = np.logaddexp.reduce(x.astype(float), 1).astype(np.float32)
    return Launch((rows,), (32,), [x, Output("results", results), width])


def _two_steps() -> _Case:
    (a_1, a_2), (b_1, b_2) = normal(2, 3, 3), normal(2, 3)
    b, *columns = (a_2 @ (a_1 @ h + b_1) + b_2 for h in [np.zeros(3), *np.eye(3)])
    return [a_1, b_1, a_2, b_2], {"a": (columns - b).T, "b": b}


def _scan(a: Array, b: Array) -> Array:
    h = b.copy()
    for t in range(1, len(h)):
        h[t] += a[t] * h[t - 1]
    return h


def _average(gate: Array, x: Array) -> Array:
    return _scan(gate, (1 - gate) * x)


def _warp_scan(rows: int) -> Launch:
    a, b = np.tanh(floats(rows, 32) + 2), floats(rows, 32)
    return Launch((rows,), (32,), [a, b, Output("h", _scan(a.T, b.T).T.copy())])


def _levels(*shape: int) -> Array:
    return (1000 * normal(*shape)).astype(np.int64) % 16 - 8


def _bytes_of(levels: Array) -> Any:
    return (levels[..., ::2] % 16 + levels[..., 1::2] % 16 * 16).astype(np.uint8)


def _packing() -> _Case:
    levels = _levels(64)
    return [levels], {"packed": _bytes_of(levels)}


def _scaled_linear(x: Array, scales: Array, levels: Array) -> Any:
    return x @ (levels * np.repeat(scales, 4, axis=1)).T


def _int4_dot(rows: int, words: int) -> Launch:
    levels, scales, x = _levels(rows, 8 * words), floats(rows), floats(8 * words)
    y = Output("y", (scales * (levels @ x)).astype(np.float32))
    return Launch((rows,), (32,), [_bytes_of(levels).view("<i4"), scales, x, y, words])


def _coordinates(count: int, entries: int) -> _Case:
    values, (rows, columns) = normal(entries), _levels(2, entries) % (count - 1) // 2 * 2
    groups = [np.flatnonzero(rows == row) for row in range(count)]
    order, indptr = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    csr = {"values": values[order], "indices": columns[order], "indptr": indptr}
    return [values, rows, columns, count], csr


def _csr_product(values: Array, x: Array, indices: Array, indptr: Array) -> Any:
    return np.array([values[i:j] @ x[indices[i:j]] for i, j in itertools.pairwise(indptr)])


def _neighbor_mean(values: Array, x: Array, indices: Array, indptr: Array) -> Any:
    return _csr_product(values, x, indices, indptr) / np.maximum(np.diff(indptr), 1)[:, None]


def _spmv(*lengths: int) -> Launch:
    indptr = np.cumsum([0, *lengths]).astype(np.int32)
    values, x, indices = floats(indptr[-1]), floats(16), (_levels(indptr[-1]) + 8).astype(np.int32)
    y = Output("y", _csr_product(values, x, indices, indptr))
    return Launch((len(lengths),), (32,), [values, indices, indptr, x, y])


_ROWS = [[3, 1], [5, 45], [8, 256]]

EXERCISES = [
    by_differences("models/rms_norm_backward.py", _rms_norm, x=normal(2, 3, 4), weight=normal(4)),
    kernel_exercise("models/row_variance.cu", _row_variance, _ROWS, Budget(2.5)),
    by_differences("models/rope_backward.py", _rope, x=normal(3, 8), angles=normal(3, 4)),
    by_differences(
        "models/linear_backward.py", _linear, x=normal(2, 3, 4), weight=normal(5, 4), bias=normal(5)
    ),
    kernel_exercise("models/matvec.cu", _matvec, _ROWS, Budget(2.25, has_no_atomics=True)),
    kernel_exercise(
        "models/transposed_matmul.cu",
        _transposed_matmul,
        [[3, 5, 2], [20, 37, 45], [64, 64, 64]],
        Budget(3.5, has_no_conflicts=True),
    ),
    by_differences(
        "models/attention_backward.py",
        _attention,
        q=normal(3, 4),
        k=normal(5, 4),
        v=normal(5, 4),
        bias=normal(3, 5),
    ),
    by_values("models/merge_attention.py", _merge(0), _merge(_FAR_APART)),
    by_values("models/window_mask.py", _window(5, 5, 2), _window(3, 8, 4), _window(1, 3, 9)),
    by_differences(
        "models/smoothed_loss_backward.py",
        _smoothed_loss,
        logits=normal(5, 6) + 800,
        labels=np.insert(_LABELS, 1, -100),
    ),
    by_differences(
        "models/capped_loss_backward.py", _capped_loss, logits=3 * normal(4, 6), labels=_LABELS
    ),
    kernel_exercise("models/online_logsumexp.cu", _online_logsumexp, _ROWS, Budget(1.25)),
    by_values("models/compose_steps.py", _two_steps()),
    by_differences("models/average_backward.py", _average, gate=normal(5, 3), x=normal(5, 3)),
    kernel_exercise(
        "models/warp_scan.cu", _warp_scan, [[1], [4]], Budget(1.25, 0, instructions=160)
    ),
    by_values("models/pack_int4.py", _packing()),
    by_differences(
        "models/scales_backward.py",
        _scaled_linear,
        x=normal(2, 12),
        scales=normal(5, 3),
        levels=_levels(5, 12),
    ),
    kernel_exercise(
        "models/int4_dot.cu",
        _int4_dot,
        [*_ROWS[:2], [2, 64]],
        Budget(passes=0, has_no_atomics=True, idle=0.5),
    ),
    by_values("models/csr_from_coo.py", _coordinates(4, 5), _coordinates(8, 60)),
    by_differences(
        "models/neighbor_mean_backward.py",
        _neighbor_mean,
        values=normal(5),
        x=normal(4, 3),
        indices=np.array([3, 0, 1, 3, 1]),
        indptr=np.array([0, 2, 2, 5]),
    ),
    kernel_exercise(
        "models/spmv.cu",
        _spmv,
        [[2, 0, 45, 0], [256, 100, 300]],
        Budget(2, has_no_atomics=True, idle=0.5),
    ),
]
