"""The ops, on the sparse types of SciPy, CuPy and PyTorch. Each is imported only if used."""

import functools
import importlib
from typing import Any

import numpy as np

import opbook


def is_torch(x: Any) -> bool:
    return hasattr(x, "layout")


def format_of(x: Any) -> str:
    if is_torch(x):
        return str(x.layout).removeprefix("torch.").removeprefix("sparse_")
    return x.format if hasattr(x, "nnz") else type(x).__name__


def require(function: str, name: str, x: Any, expected: str, shape: tuple[Any, ...]) -> None:
    """Check a sparse matrix's format and shape, in which None stands for any size."""
    if format_of(x) != expected:
        raise TypeError(
            f"{function}: {name} must be sparse, in {expected} format; got {format_of(x)}"
        )
    if len(x.shape) != 2 or any(n not in (None, m) for n, m in zip(shape, x.shape, strict=True)):
        wanted = str(tuple(shape)).replace("None", "any")
        raise ValueError(f"{function}: {name} must have shape {wanted}; got {tuple(x.shape)}")


# [parts]
def parts_of(function: str, a: Any, dense: Any) -> tuple[Any, Any, Any]:
    """Return the values, indices and indptr of a CSR matrix. Nothing is copied."""
    if getattr(dense, "ndim", 0) != 2 or hasattr(dense, "nnz"):
        got = f"{format_of(dense)} of shape {tuple(np.shape(dense))}"
        raise TypeError(f"{function}: dense must be a dense matrix; got {got}")
    require(function, "a", a, "csr", (None, len(dense)))  # The op cannot know a's width.
    if is_torch(a):
        return a.values(), a.col_indices(), a.crow_indices()
    return a.data, a.indices, a.indptr


# [/parts]


def require_sorted(indices: Any, indptr: Any) -> None:
    """PyTorch's backward for a CSR tensor counts on this, and would mix up the gradient."""
    rises = indices.new_ones(len(indices) + 1, dtype=bool)
    rises[1:-1] = indices[1:] > indices[:-1]
    rises[indptr] = True  # A row may start anywhere.
    if not rises.all():
        raise ValueError(
            "matmul: a needs a gradient, so PyTorch must have each row's columns in rising order; "
            f"got entry {int(rises.int().argmin())} out of order. Call spmm on the three vectors"
        )


@functools.cache
def torch_lookup() -> Any:
    import torch

    # [lookup]
    class Lookup(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, weight: Any, ids: Any, ops: "SparseOps") -> Any:
            ctx.save_for_backward(ids)
            ctx.ops, ctx.count = ops, len(weight)
            return ops.library.embedding(weight, ids)

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            return ctx.ops.embedding_grad(dy, *ctx.saved_tensors, ctx.count), None, None

    # [/lookup]

    return Lookup


class SparseOps:
    """Each method takes sparse arrays apart, and calls the ops of this library on the parts."""

    def __init__(self, library: opbook.Library) -> None:
        self.library = library

    def matmul(self, a: Any, dense: Any) -> Any:
        """A CSR matrix times a dense one. In PyTorch both get a gradient, and a's is CSR too."""
        values, indices, indptr = parts_of("matmul", a, dense)
        output = self.library.spmm(values, dense, indices, indptr)
        if is_torch(a) and values.requires_grad:
            require_sorted(indices, indptr)
        return output

    def matmul_grads(self, a: Any, dense: Any, dy: Any) -> tuple[Any, Any]:
        """The gradients of a and of dense, for SciPy and CuPy, which have no autograd."""
        if is_torch(a):
            raise TypeError(
                "matmul_grads: a must be SciPy's or CuPy's; got a tensor. Use backward()"
            )
        values, indices, indptr = parts_of("matmul_grads", a, dense)
        spmm = functools.partial(self.library.spmm, indices=indices, indptr=indptr)
        d_values, d_dense = opbook.vjp(spmm, values, dense)[1](dy)
        return type(a)((d_values, indices.copy(), indptr.copy()), shape=a.shape), d_dense

    def sparse_embedding(self, weight: Any, ids: Any) -> Any:
        """The op `embedding`. In PyTorch, weight.grad will be what embedding_grad gives."""
        if is_torch(weight):
            return torch_lookup().apply(weight, ids, self)
        return self.library.embedding(weight, ids)

    def embedding_grad(self, dy: Any, ids: Any, count: int) -> Any:
        """The gradient of a weight of `count` rows, in COO format, with only the rows in ids."""
        sums, rows = self.library.coalesce(dy, ids)
        shape = (count, sums.shape[1])
        if len(rows) and not 0 <= rows[0] <= rows[-1] < count:
            got = f"{int(rows[0])} to {int(rows[-1])}"
            raise ValueError(
                f"embedding_grad: ids must be at least 0 and less than {count}; got {got}"
            )
        if is_torch(dy):
            import torch

            return torch.sparse_coo_tensor(
                rows[None], sums, shape, is_coalesced=True, check_invariants=False
            )
        places = np.repeat(rows, shape[1]), (np.cumsum(np.ones_like(sums, int), axis=1) - 1).ravel()
        if isinstance(dy, np.ndarray):
            return importlib.import_module("scipy.sparse").coo_array((sums.ravel(), places), shape)
        return importlib.import_module("cupyx.scipy.sparse").coo_matrix(
            (sums.ravel(), places), shape
        )

    def adagrad_step(self, weight: Any, history: Any, grad: Any, **params: float) -> None:
        """Update the weight and its history in place, only where a COO gradient has entries."""
        require("adagrad_step", "grad", grad, "coo", weight.shape)
        if is_torch(grad) != is_torch(weight):
            kinds = f"{type(weight).__name__} and {type(grad).__name__}"
            raise TypeError(f"adagrad_step: weight and grad must be of one library; got {kinds}")
        if history.shape != weight.shape:
            shapes = f"{tuple(weight.shape)}; got {tuple(history.shape)}"
            raise ValueError(f"adagrad_step: history must have shape {shapes}")
        if is_torch(grad):
            if grad.sparse_dim() != 1:
                raise ValueError(
                    "adagrad_step: grad must have whole rows, as from to_sparse(1); got elements"
                )
            weight, values, ids = weight.detach(), grad._values().detach(), grad._indices()[0]
        else:  # Its entries are single elements, so each is a row of a view with one column.
            if not (weight.flags.c_contiguous and history.flags.c_contiguous):
                raise ValueError(
                    "adagrad_step: weight and history must be contiguous; got a view that is not"
                )
            values, ids = grad.data[:, None], grad.row.astype(np.int64) * grad.shape[1] + grad.col
            weight, history = weight.reshape(-1, 1), history.reshape(-1, 1)
        self.library.adagrad_rows(weight, history, *self.library.coalesce(values, ids), **params)
