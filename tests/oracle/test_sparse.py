"""Chapter 13 against real MXNet and PyTorch. Run by `nox -s oracle`."""

import importlib
import itertools
import warnings

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_close, normal, raises
from scipy import sparse

import opbook

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
MATRIX = normal((6, 6)) * (normal((6, 6), seed=1) > 0.3)
STYPES = ["default", "csr"]
CALLS = [("quadratic", [stype], {"a": 1, "b": 2, "c": c}) for stype in STYPES for c in (0, 3)]
CALLS += [("dot", list(stypes), {}) for stypes in itertools.product(STYPES, STYPES)]


@pytest.fixture(scope="module")
def ops(cookbook):
    library = opbook.build(ROOT / "cookbook" / "13_sparse")
    return importlib.import_module("sparse_types").SparseOps(library)


def test_the_dispatch_is_mxnets(ops, in_mxnet, capfd):
    code = f"""
        import sys
        results = {{}}
        for i, (name, stypes, params) in enumerate({CALLS}):
            y = (nd.dot if name == "dot" else nd.contrib.quadratic)(*map(x.tostype, stypes), **params)
            results[str(i)] = y.tostype("default")
            nd.waitall()
            print(y.stype + "@", file=sys.stderr, flush=True)
    """
    results, storage = in_mxnet(code, x=MATRIX), importlib.import_module("storage")
    logs = capfd.readouterr().err.split("@")[:-1]
    for i, ((name, stypes, params), log) in enumerate(zip(CALLS, logs, strict=True)):
        inputs = [sparse.csr_array(MATRIX) if stype == "csr" else MATRIX for stype in stypes]
        with warnings.catch_warnings(record=True, action="always") as warned:
            y = storage.invoke(
                storage.dot(ops) if name == "dot" else storage.quadratic, *inputs, **params
            )
        assert storage.storage_type(y) == log.split()[-1]
        assert bool(warned) == ("fallback detected" in log)
        assert_close(sparse.csr_array(y).toarray(), results[str(i)])


def test_the_row_sparse_gradient_and_its_step_are_mxnets(cookbook, in_mxnet):
    weight, ids, dy = (
        normal((9, 4), np.float32),
        np.array([7, 2, 7, 0]),
        normal((4, 4), np.float32, 1),
    )
    code = """
        weight.attach_grad(stype="row_sparse")
        with autograd.record():
            y = nd.Embedding(ids, weight, input_dim=9, output_dim=4, sparse_grad=True)
        y.backward(dy)
        grad, history = weight.grad, nd.ones((9, 4))
        nd.sparse.adagrad_update(weight, grad, history, lr=0.5, epsilon=0, out=weight)
        results = {"y": y, "sums": grad.data, "rows": grad.indices, "weight": weight, "history": history}
    """
    theirs, history = in_mxnet(code, weight=weight, ids=ids, dy=dy), np.ones_like(weight)
    y, (sums, rows) = cookbook["embedding"](weight, ids), cookbook["coalesce"](dy, ids)
    cookbook["adagrad_rows"](weight, history, sums, rows, lr=0.5, eps=0)
    for name, got in {
        "y": y,
        "sums": sums,
        "rows": rows,
        "weight": weight,
        "history": history,
    }.items():
        assert_close(got, theirs[name], 1e-6)


def test_a_csr_tensor_gets_pytorchs_gradient(ops):
    def step(matmul):
        a, x = torch.tensor(MATRIX).to_sparse_csr().requires_grad_(), torch.tensor(normal((6, 3)))
        y = matmul(a, x.requires_grad_())
        y.square().sum().backward()
        assert a.grad.layout == torch.sparse_csr
        return y.detach(), a.grad.to_dense(), x.grad

    for got, expected in zip(step(ops.matmul), step(torch.sparse.mm), strict=True):
        assert_close(got, expected)
    with raises(TypeError, "matmul: a must be sparse, in csr format; got coo"):
        ops.matmul(torch.eye(2).to_sparse(), torch.eye(2))


@pytest.mark.parametrize("columns", [[1, 0, 1], [0, 0, 1]])
def test_a_tensor_whose_gradient_pytorch_would_mix_up_is_refused(ops, columns):
    a = torch.sparse_csr_tensor([0, 2, 3], columns, torch.ones(3), (2, 2), check_invariants=False)
    assert_close(ops.matmul(a, torch.ones(2, 1)), [[2], [1]])
    with raises(ValueError, "matmul: a needs a gradient", "entry 1"):
        ops.matmul(a.requires_grad_(), torch.ones(2, 1))


def test_steps_on_accumulated_gradients_are_pytorchs(ops):
    theirs = torch.nn.Embedding(20, 3, sparse=True, dtype=torch.float64)
    weight, history = theirs.weight.detach().clone().requires_grad_(), torch.zeros(20, 3).double()
    optimizer = torch.optim.Adagrad(theirs.parameters(), 0.1)
    for batches in torch.randint(20, (4, 2, 9), generator=torch.manual_seed(0)):
        for ids in batches:
            (ops.sparse_embedding(weight, ids).sin().sum() + theirs(ids).sin().sum()).backward()
        assert weight.grad.is_sparse
        ops.adagrad_step(weight, history, weight.grad, lr=0.1)
        optimizer.step()
        weight.grad = theirs.weight.grad = None
    assert_close(weight.detach(), theirs.weight.detach())
