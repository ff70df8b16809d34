"""A short batch norm for matrices, so that this chapter has something to fold."""

from typing import Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


class BatchNorm(opbook.CustomOp):
    def __init__(self, eps: float) -> None:
        self.eps = eps

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        x, gamma, beta = in_data
        self.trains = is_train and x.size > 0
        mean, var = (x.mean(axis=0), x.var(axis=0)) if self.trains else aux
        self.inv_std = 1 / np.sqrt(var + self.eps)
        self.normal = (x - mean) * self.inv_std
        self.assign(out_data[0], req[0], self.normal * gamma + beta)
        if self.trains:
            for moving, batch in zip(aux, (mean, var), strict=True):
                moving += 0.1 * (batch - moving)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        dy = out_grad[0]
        d_gamma, d_beta = (dy * self.normal).sum(axis=0), dy.sum(axis=0)
        if self.trains:
            dy = dy - (d_beta + self.normal * d_gamma) / len(dy)
        for grad, mode, value in zip(
            in_grad, req, (dy * in_data[1] * self.inv_std, d_gamma, d_beta), strict=True
        ):
            self.assign(grad, mode, value)


@opbook.register("plain_batch_norm_py")
class BatchNormProp(opbook.CustomOpProp):
    """Normalises each column: by the batch in training, else by moving averages."""

    dtypes = ("float32", "float64")

    def __init__(self, eps: float = 1e-3, axis: int = -1) -> None:
        super().__init__()
        if axis not in (1, -1):
            raise ValueError(f"plain_batch_norm_py: axis must be 1 or -1; got {axis}")
        self.eps = eps

    def list_arguments(self) -> list[str]:
        return ["data", "gamma", "beta"]

    def list_auxiliary_states(self) -> list[str]:
        return ["moving_mean", "moving_var"]

    def initial_auxiliary_values(self) -> list[float]:
        return [0, 1]

    def infer_shape(self, in_shape: list[Any]) -> tuple[list[Any], ...]:
        if len(data := in_shape[0]) != 2:
            raise ValueError(f"plain_batch_norm_py: data must be a matrix; got shape {data}")
        return [data, data[1:], data[1:]], [data], [data[1:], data[1:]]

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> BatchNorm:
        return BatchNorm(self.eps)
