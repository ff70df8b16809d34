"""spmm as a Python CustomOp. It runs on whichever kind of array it is given."""

from typing import Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


def widen(x: np.ndarray) -> np.ndarray:
    """Half precision is for storage. Compute in float32."""
    return x.astype(np.float32) if x.itemsize == 2 else x


def rows_of(indices: np.ndarray, indptr: np.ndarray, columns: int) -> np.ndarray:
    """Check the pattern, and return the row of each entry."""
    if ((indices < 0) | (indices >= columns)).any():  # NumPy would take -1 for the last.
        got = f"{indices.min()} to {indices.max()}"
        raise ValueError(f"indices must be at least 0 and less than {columns}; got {got}")
    if indptr[0] != 0 or indptr[-1] != len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"indptr must go from 0 to {len(indices)}, and never fall; got {indptr}")
    entries = np.cumsum(np.ones_like(indices)) - 1
    rows: np.ndarray = np.searchsorted(indptr, entries, side="right") - 1
    return rows


class Spmm(opbook.CustomOp):
    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        values, dense, indices, indptr = map(widen, in_data)
        rows, output = rows_of(indices, indptr, len(dense)), np.zeros_like(widen(out_data[0]))
        np.add.at(output, rows, values[:, None] * dense[indices])
        self.assign(out_data[0], req[0], output)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        values, dense, indices, indptr = map(widen, in_data)
        dy = widen(out_grad[0])[rows_of(indices, indptr, len(dense))]  # a row for each entry
        d_dense = np.zeros_like(dense)
        np.add.at(d_dense, indices, values[:, None] * dy)
        self.assign(in_grad[0], req[0], (dy * dense[indices]).sum(axis=1))
        self.assign(in_grad[1], req[1], d_dense)


@opbook.register("spmm_py")
class SpmmProp(opbook.CustomOpProp):
    """A CSR matrix times a dense one. In Python."""

    dtypes = ("float16", "bfloat16", "float32", "float64")
    state_is_cache = True  # Nothing on `self` changes.

    def list_arguments(self) -> list[str]:
        return ["values", "dense", "indices", "indptr"]

    def list_shape_patterns(self) -> dict[str, str]:
        return {
            "values": "(nnz)",
            "dense": "(columns, width)",
            "indices": "(nnz)",
            "indptr": "(rows + 1)",
            "output": "(rows, width)",
        }

    def infer_type(self, in_type: list[Any]) -> tuple[list[Any], ...]:
        index = np.int32 if in_type[-1] == np.int32 else np.int64
        return [in_type[0], in_type[0], index, index], in_type[:1]

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return out_grad + in_data

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> Spmm:
        return Spmm()
