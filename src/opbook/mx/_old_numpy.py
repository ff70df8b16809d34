"""What files of MXNet's time expect of NumPy, and NumPy has since dropped."""

import math
import sys
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

#: True while the code of an MXNet op runs, that of the modules which it calls included.
is_in_op = ContextVar("is_in_op", default=False)

_NAMES = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, object, str)},
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], math.inf),
    "NINF": -math.inf,
    "NaN": math.nan,
    "NAN": math.nan,
    "long": int,
    "unicode": str,
    "float_": np.float64,
    "string_": np.bytes_,
    "math": math,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "round_": np.round,
    "alltrue": np.all,
    "sometrue": np.any,
    "mat": np.asmatrix,
    "row_stack": np.vstack,
    "asscalar": lambda array: array.item(),
    "asfarray": lambda array, dtype=np.float64: np.asarray(array, dtype),
    "in1d": lambda first, *rest, **options: np.isin(np.ravel(first), *rest, **options),
}


def _is_from_mx(value: object) -> bool:
    name = (
        value.__name__
        if isinstance(value, ModuleType)
        else value.__module__
        if isinstance(value, type)
        else ""
    )
    return str(name).startswith("opbook.mx")


def restore() -> None:
    """np.float and its kin come back for a module that imports MXNet, and for no other."""
    refuse = vars(np)["__getattr__"]

    def find(name: str) -> Any:
        if name in _NAMES and (
            is_in_op.get() or any(map(_is_from_mx, list(sys._getframe(1).f_globals.values())))
        ):
            return _NAMES[name]
        return refuse(name)

    vars(np)["__getattr__"] = find


class HostArray(np.ndarray[Any, Any]):
    """What asnumpy gives. With one element it converts to a number, as every array once did."""

    def __float__(self) -> float:
        return float(self._only())

    def __int__(self) -> int:
        return int(self._only())

    def _only(self) -> Any:
        if self.size != 1:
            raise TypeError("only size-1 arrays can be converted to Python scalars")
        return self.item()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else array.view(HostArray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
