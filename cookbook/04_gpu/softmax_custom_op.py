"""softmax as a Python CustomOp. It runs on whichever kind of array it is given."""

from typing import Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


class Softmax(opbook.CustomOp):
    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        x = widen(in_data[0])
        if x.size:  # An empty row has no maximum.
            powers = np.exp(x - x.max(axis=-1, keepdims=True))
            self.assign(out_data[0], req[0], powers / powers.sum(axis=-1, keepdims=True))

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        y, dy = widen(out_data[0]), widen(out_grad[0])
        self.assign(in_grad[0], req[0], y * (dy - (y * dy).sum(axis=-1, keepdims=True)))


def widen(x: np.ndarray) -> np.ndarray:
    """Half precision is for storage. Compute in float32."""
    return x.astype(np.float32) if x.itemsize == 2 else x


@opbook.register("softmax_py")
class SoftmaxProp(opbook.CustomOpProp):
    """exp(data), scaled so that it sums to 1 along the last axis. In Python."""

    dtypes = ("float16", "bfloat16", "float32", "float64")

    def infer_shape(self, in_shape: list[Any]) -> tuple[list[Any], ...]:
        if not in_shape[0]:
            raise ValueError("softmax_py: data must have at least one axis; got shape ()")
        return in_shape, in_shape

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return out_grad + out_data

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> Softmax:
        return Softmax()
