"""How MXNet chooses a kernel by its inputs' storage types, in small. "csr" is SciPy's here."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from scipy import sparse
from sparse_types import SparseOps


# [dispatch]
class Op(NamedTuple):
    #: FInferStorageType: from the inputs' storage types, the output's and the dispatch mode.
    infer_storage_type: Callable[..., tuple[str, str]]
    #: FCompute, on dense arrays.
    compute: Callable[..., Any]
    #: FComputeEx, on the arrays as they are stored.
    compute_ex: Callable[..., Any]


def storage_type(x: Any) -> str:
    return x.format if sparse.issparse(x) else "default"


def invoke(op: Op, *inputs: Any, **params: float) -> Any:
    stypes = [storage_type(x) for x in inputs]
    stype, mode = op.infer_storage_type(*stypes, **params)
    if mode == "fallback":
        warnings.warn(f"storage type fallback: {stypes} were made dense", stacklevel=2)
        inputs = tuple(x.toarray() if sparse.issparse(x) else x for x in inputs)
    output = (op.compute_ex if mode == "compute_ex" else op.compute)(*inputs, **params)
    assert storage_type(output) == stype
    return output


# [/dispatch]


# [quadratic]
def quadratic_storage(stype: str, a: float = 0, b: float = 0, c: float = 0) -> tuple[str, str]:
    if stype == "default":
        return "default", "compute"
    return ("csr", "compute_ex") if stype == "csr" and c == 0 else ("default", "fallback")


def quadratic_dense(x: Any, a: float = 0, b: float = 0, c: float = 0) -> Any:
    return a * x**2 + b * x + c


def quadratic_csr(x: Any, **params: float) -> Any:
    y = x.copy()
    y.sum_duplicates()  # The square of a sum is not the sum of the squares.
    y.data = quadratic_dense(y.data, **params)
    return y


quadratic = Op(quadratic_storage, quadratic_dense, quadratic_csr)
# [/quadratic]


def dot_storage(left: str, right: str) -> tuple[str, str]:
    known = {
        ("default", "default"): ("default", "compute"),
        ("csr", "default"): ("default", "compute_ex"),
        ("default", "csr"): ("csr", "compute_ex"),
    }
    return known.get((left, right), ("default", "fallback"))


def dot(ops: SparseOps) -> Op:
    def compute_ex(left: Any, right: Any) -> Any:
        if sparse.issparse(left):
            return ops.matmul(left, right)
        return sparse.csr_array(ops.matmul(right.T.tocsr(), left.T).T)

    return Op(dot_storage, lambda left, right: left @ right, compute_ex)
