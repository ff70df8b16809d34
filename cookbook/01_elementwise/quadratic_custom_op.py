"""quadratic as a Python CustomOp."""

import numpy as np

import opbook

Arrays = list[np.ndarray]


class Quadratic(opbook.CustomOp):
    def __init__(self, a: float, b: float, c: float) -> None:
        self.a, self.b, self.c = a, b, c

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        x = widen(in_data[0])
        self.assign(out_data[0], req[0], (self.a * x + self.b) * x + self.c)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        x = widen(in_data[0])
        self.assign(in_grad[0], req[0], out_grad[0] * (2 * self.a * x + self.b))


def widen(x: np.ndarray) -> np.ndarray:
    """Half precision is for storage. Compute in float32."""
    return x.astype(np.float32) if x.itemsize == 2 else x


@opbook.register("quadratic_py")
class QuadraticProp(opbook.CustomOpProp):
    """a*x^2 + b*x + c, in Python."""

    dtypes = ("float16", "bfloat16", "float32", "float64")

    def __init__(self, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> None:
        super().__init__()
        self.a, self.b, self.c = a, b, c

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> Quadratic:
        return Quadratic(self.a, self.b, self.c)
