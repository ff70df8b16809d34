"""bias_relu as a Python CustomOp."""

from typing import Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


class BiasRelu(opbook.CustomOp):
    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        self.assign(out_data[0], req[0], np.maximum(in_data[0] + in_data[1], 0))

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        dx = np.where(out_data[0] <= 0, 0, out_grad[0])
        self.assign(in_grad[0], req[0], dx)
        self.assign(in_grad[1], req[1], dx.sum(axis=tuple(range(dx.ndim - 1))))


@opbook.register("bias_relu_py")
class BiasReluProp(opbook.CustomOpProp):
    """max(data + bias, 0), with one bias for each place along the last axis. In Python."""

    dtypes = ("float32", "float64")
    state_is_cache = True  # It keeps nothing, so a later pass may move or drop it.

    def list_arguments(self) -> list[str]:
        return ["data", "bias"]

    def infer_shape(self, in_shape: list[Any]) -> tuple[list[Any], ...]:
        if not in_shape[0]:
            raise ValueError("bias_relu_py: data must have at least one axis; got shape ()")
        return [in_shape[0], in_shape[0][-1:]], [in_shape[0]]

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return out_grad + out_data

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> BiasRelu:
        return BiasRelu()
