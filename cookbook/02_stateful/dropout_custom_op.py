"""dropout as a Python CustomOp. With one key it drops the same elements as the C++ op."""

from typing import Annotated, Any

import numpy as np

import opbook

Arrays = list[np.ndarray]


class Dropout(opbook.CustomOp):
    def __init__(self, p: float) -> None:
        self.p = p

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        # Backward is not told the mode, so the mask holds the scale too.
        x, (y, mask) = in_data[0], out_data
        if is_train:
            kept = self.random_uniform(x.shape) >= np.float32(self.p)
            mask[...] = kept * (1 / (1 - self.p) if self.p < 1 else 0)
        else:
            mask[...] = 1
        self.assign(y, req[0], x * mask)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        self.assign(in_grad[0], req[0], out_grad[0] * out_data[1])


@opbook.register("dropout_py")
class DropoutProp(opbook.CustomOpProp):
    """In training, zeroes each element with chance p and scales up the rest. In Python."""

    dtypes = ("float16", "bfloat16", "float32", "float64")
    resources = ("random",)
    state_is_cache = True  # Nothing on `self` changes.

    def __init__(self, p: Annotated[float, opbook.Field(lower=0, upper=1)] = 0.5) -> None:
        super().__init__()
        self.p = p

    def list_outputs(self) -> list[str]:
        return ["output", "mask"]

    def num_visible_outputs(self) -> int:
        return 1

    def infer_type(self, in_type: list[Any]) -> tuple[list[Any], ...]:
        return in_type, [in_type[0], np.float64 if in_type[0] == np.float64 else np.float32]

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return [out_grad[0], out_data[1]]

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> Dropout:
        return Dropout(self.p)
