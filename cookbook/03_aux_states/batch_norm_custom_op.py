"""batch_norm as a Python CustomOp."""

from typing import Annotated, Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


class BatchNorm(opbook.CustomOp):
    def __init__(self, eps: float, momentum: float, axis: int) -> None:
        self.eps, self.momentum, self.axis = eps, momentum, axis

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        x, (gamma, beta) = self.by_channel(in_data[0]), in_data[1:]
        mean, var = (moving.astype(np.float64) for moving in aux)
        if is_train and x.size:
            batch = x.mean(axis=self.others(x)), x.var(axis=self.others(x))
            for moving, old, new in zip(aux, (mean, var), batch, strict=True):
                moving[...] = self.momentum * old + (1 - self.momentum) * new
            mean, var = batch
        inv_std = 1 / np.sqrt(var + self.eps)
        y = (x - mean) * inv_std * gamma + beta
        results = np.moveaxis(y, -1, self.axis), mean, inv_std, is_train
        for output, mode, result in zip(out_data, req, results, strict=True):
            self.assign(output, mode, result)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        _, mean, inv_std, was_training = out_data
        dy, normal = self.by_channel(out_grad[0]), (self.by_channel(in_data[0]) - mean) * inv_std
        d_beta, d_gamma = dy.sum(axis=self.others(dy)), (dy * normal).sum(axis=self.others(dy))
        if was_training and dy.size:
            dy = dy - (d_beta + normal * d_gamma) * mean.size / dy.size
        results = np.moveaxis(dy * in_data[1] * inv_std, -1, self.axis), d_gamma, d_beta
        for grad, mode, result in zip(in_grad, req, results, strict=True):
            self.assign(grad, mode, result)

    def by_channel(self, array: np.ndarray) -> np.ndarray:
        """With the channels last, where vectors broadcast against them."""
        return np.moveaxis(array, self.axis, -1).astype(np.float64)

    def others(self, array: np.ndarray) -> tuple[int, ...]:
        return tuple(range(array.ndim - 1))


@opbook.register("batch_norm_py")
class BatchNormProp(opbook.CustomOpProp):
    """Normalises each channel: by the batch in training, else by moving averages. In Python."""

    dtypes = ("float16", "bfloat16", "float32", "float64")
    state_is_cache = True  # Nothing on `self` changes.

    def __init__(
        self,
        eps: Annotated[float, opbook.Field(lower=0)] = 1e-3,
        momentum: Annotated[float, opbook.Field(lower=0, upper=1)] = 0.9,
        axis: int = 1,
    ) -> None:
        super().__init__()
        self.eps, self.momentum, self.axis = eps, momentum, axis

    def list_arguments(self) -> list[str]:
        return ["data", "gamma", "beta"]

    def list_auxiliary_states(self) -> list[str]:
        return ["moving_mean", "moving_var"]

    def initial_auxiliary_values(self) -> list[float]:
        return [0, 1]

    def list_outputs(self) -> list[str]:
        return ["output", "mean", "inv_std", "was_training"]

    def num_visible_outputs(self) -> int:
        return 1

    def infer_shape(self, in_shape: list[Any]) -> tuple[list[Any], ...]:
        data = in_shape[0]
        if not -len(data) <= self.axis < len(data):
            raise ValueError(f"batch_norm_py: axis {self.axis} is out of range for {tuple(data)}")
        vectors = [[data[self.axis]]] * 2
        return [data, *vectors], [data, *vectors, []], vectors

    def infer_type(self, in_type: list[Any]) -> tuple[list[Any], ...]:
        data = in_type[0]
        is_like_data = data == np.float64 or any(t is not None and t == data for t in in_type[1:])
        vectors = [data if is_like_data else np.float32] * 2
        return [data, *vectors], [data, np.float64, np.float64, np.bool_], vectors

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return out_grad + in_data[:2] + out_data[1:]

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> BatchNorm:
        return BatchNorm(self.eps, self.momentum, self.axis)
