"""Sparse operators. Each op is an attribute of this package, as is each method of SparseOps."""

import opbook

from . import embedding_custom_op, spmm_custom_op
from ._native import *  # noqa: F403
from ._native import library
from .sparse_types import SparseOps

spmm_py = opbook.get_op(f"{spmm_custom_op.__name__}::spmm_py")
embedding_py = opbook.get_op(f"{embedding_custom_op.__name__}::embedding_py")

_sparse = SparseOps(library)
matmul, matmul_grads = _sparse.matmul, _sparse.matmul_grads
sparse_embedding, embedding_grad = _sparse.sparse_embedding, _sparse.embedding_grad
adagrad_step = _sparse.adagrad_step
