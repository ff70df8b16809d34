"""Chapter 13's ops, beside the quicker of SciPy and PyTorch."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from common import CHAPTERS
from timing import Comparison
from torch_peers import Step, against_quickest, training

import opbook

NODES, WIDTH = 100_000, 64


def graph() -> Any:
    """A million entries, in rows whose lengths fall off as a power law."""
    rng, weights = np.random.default_rng(0), np.arange(1, NODES + 1) ** -0.7
    rows = rng.choice(NODES, 10**6, p=rng.permutation(weights / weights.sum()))
    places = rows.astype(np.int32), rng.integers(NODES, size=10**6, dtype=np.int32)
    return scipy.sparse.csr_array((rng.normal(size=10**6).astype("f"), places), (NODES, NODES))


def spmm(ops: Any) -> Iterator[Comparison]:
    a, (x, dy) = graph(), torch.randn(2, NODES, WIDTH)
    # With int32 indices, PyTorch 2.13's own gradient of x is wrong at this size.
    parts = map(torch.tensor, (a.indptr.astype(int), a.indices.astype(int), a.data))
    tensor, rows = torch.sparse_csr_tensor(*parts, a.shape, check_invariants=True), a.tocoo().row
    peers: dict[str, Step] = {"SciPy": lambda: [a @ x.numpy()], "PyTorch": lambda: [tensor @ x]}
    yield against_quickest("spmm, forward", lambda: [ops.matmul(tensor, x)], peers, 0.7)

    def in_torch(matmul: Any) -> Step:
        step = training(matmul, [tensor, x], dy)
        return lambda: [each.values() if each.is_sparse_csr else each for each in step()]

    def in_scipy() -> list[Any]:
        d_values = np.einsum("ij,ij->i", dy.numpy()[rows], x.numpy()[a.indices])
        return [a @ x.numpy(), d_values, a.T @ dy.numpy()]

    # Without `reduce`, PyTorch's backward makes the dense gradient, which here is 40 GB.
    peers = {"SciPy": in_scipy, "PyTorch": in_torch(lambda a, x: torch.sparse.mm(a, x, "sum"))}
    yield against_quickest("spmm", in_torch(ops.matmul), peers, 0.7)


def embedding(ops: Any) -> Iterator[Comparison]:
    ids, dy = (torch.rand(2**14) ** 4 * 10**6).long(), torch.randn(2**14, WIDTH)
    table = torch.nn.Embedding(10**6, WIDTH, sparse=True)
    weight, history = table.weight.detach().clone().requires_grad_(), torch.zeros(10**6, WIDTH)
    optimizer = torch.optim.Adagrad(table.parameters())

    def ours() -> list[Any]:
        (grad,) = torch.autograd.grad(ops.sparse_embedding(weight, ids), weight, dy)
        ops.adagrad_step(weight, history, grad)
        return [weight.detach()]

    def theirs() -> list[Any]:
        (table.weight.grad,) = torch.autograd.grad(table(ids), table.weight, dy)
        optimizer.step()
        return [table.weight.detach()]

    yield against_quickest("embedding and Adagrad, 16K of 1M rows", ours, {"PyTorch": theirs}, 0.7)


def run() -> Iterator[Comparison]:
    sys.path.append(str(CHAPTERS[13]))
    ops = importlib.import_module("sparse_types").SparseOps(opbook.build(CHAPTERS[13]))
    yield from spmm(ops)
    yield from embedding(ops)
