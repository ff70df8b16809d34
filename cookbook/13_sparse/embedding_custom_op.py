"""embedding as a Python CustomOp. It runs on whichever kind of array it is given."""

from typing import Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


class Embedding(opbook.CustomOp):
    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        weight, ids = in_data
        if ((ids < 0) | (ids >= len(weight))).any():  # NumPy would take -1 for the last.
            got = f"{ids.min()} to {ids.max()}"
            raise ValueError(f"ids must be at least 0 and less than {len(weight)}; got {got}")
        self.assign(out_data[0], req[0], weight[ids])

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        dy, ids = out_grad[0], in_data[1]
        d_weight = np.zeros_like(in_grad[0], np.float32 if dy.itemsize == 2 else dy.dtype)
        np.add.at(d_weight, ids, dy.astype(d_weight.dtype))
        self.assign(in_grad[0], req[0], d_weight)


@opbook.register("embedding_py")
class EmbeddingProp(opbook.CustomOpProp):
    """The row of the weight that each id names. In Python."""

    dtypes = ("float16", "bfloat16", "float32", "float64")
    state_is_cache = True  # Nothing on `self` changes.

    def list_arguments(self) -> list[str]:
        return ["weight", "ids"]

    def list_shape_patterns(self) -> dict[str, str]:
        return {"weight": "(count, width)", "ids": "(...)", "output": "(..., width)"}

    def infer_type(self, in_type: list[Any]) -> tuple[list[Any], ...]:
        index = np.int32 if in_type[-1] == np.int32 else np.int64
        return [in_type[0], index], in_type[:1]

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return out_grad + in_data[1:]

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> Embedding:
        return Embedding()
