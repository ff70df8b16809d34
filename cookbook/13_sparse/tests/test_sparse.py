from types import SimpleNamespace

import examples
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sparse_types import SparseOps

import opbook
from opbook.testing import assert_right_in

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
rng = np.random.default_rng(0)


def product(lengths, columns, width, index_type):
    """Indices are drawn freely, so they are unsorted and repeat."""
    return {
        "values": rng.normal(size=sum(lengths)),
        "dense": rng.normal(size=(columns, width)),
        "indices": rng.integers(max(columns, 1), size=sum(lengths)).astype(index_type),
        "indptr": np.cumsum([0, *lengths]).astype(index_type),
        "reference": examples.spmm,
    }


PRODUCTS = [
    product([], 3, 2, np.int64),
    product([0, 0], 0, 2, np.int32),
    product([2, 1], 3, 0, np.int64),
    product([0, 0, 150, 1, 0, 0, 0, 2, 31, 32, 0], 9, 85, np.int32),
    product(rng.integers(3, size=90).tolist(), 200, 1, np.int64),
]
LOOKUPS = [
    {
        "weight": rng.normal(size=(7, 70)),
        "ids": rng.integers(7, size=shape),
        "reference": examples.embedding,
    }
    for shape in [(), (0,), (3, 50)]
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_on_the_cpu(ops, dtype):
    for suffix in ("", "_py"):
        assert_right_in(dtype, ops[f"spmm{suffix}"], PRODUCTS)
        assert_right_in(dtype, ops[f"embedding{suffix}"], LOOKUPS)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_cuda_rung(built, move, dtype):
    assert_right_in(
        dtype, built["spmm"], [x | {"rung": rung} for x in PRODUCTS for rung in (1, 2)], move
    )
    assert_right_in(dtype, built["embedding"], LOOKUPS, move)


@pytest.mark.parametrize(
    ("indices", "indptr", "message"),
    [
        ([0, 3], [0, 2], "indices.* less than 3; got"),
        ([-1, 0], [0, 2], "indices.* at least 0"),
        ([0, 2**40], [0, 2], "got.* 1099511627776"),
        *(
            ([0, 1], bad, "indptr must go from 0 to 2")
            for bad in ([1, 2], [0, 1], [0, 3], [0, 9, 2], [0, -1, 2], [0])
        ),
    ],
)
def test_a_bad_index_is_an_error(built, move, indices, indptr, message):
    arrays = np.ones(2), np.ones((3, 2)), np.array(indices), np.array(indptr)
    for name, place in [("spmm", np.asarray), ("spmm", move), ("spmm_py", np.asarray)]:
        with pytest.raises(ValueError, match=message):
            built[name](*map(place, arrays))


@pytest.mark.parametrize("rows", [[1, 1], [2, 1], [1, 3], [-1, 0]])
def test_a_refused_step_changes_nothing(built, move, rows):
    for place in (np.asarray, move):
        weight, history, grad = (
            place(np.ones((3, 2))),
            place(np.ones((3, 2))),
            place(np.ones((2, 2))),
        )
        with pytest.raises(ValueError, match="rows"):
            built["adagrad_rows"](weight, history, grad, place(np.array(rows)))
        assert (opbook.sim.asnumpy(weight) == 1).all()


@pytest.fixture(params=["scipy", "cupy"])
def kind(request):
    """A library's sparse module, and what makes its dense arrays."""
    if request.param == "scipy":
        return sparse, np.array
    if not opbook.cuda.is_available():
        pytest.skip("it needs a GPU, and CuPy")
    import cupy
    import cupyx.scipy.sparse

    return cupyx.scipy.sparse, cupy.array


def test_the_libraries_own_types(built, kind):
    (module, array), ops, host = kind, SparseOps(SimpleNamespace(**built)), opbook.sim.asnumpy
    call = PRODUCTS[3]
    parts = tuple(array(call[name]) for name in ("values", "indices", "indptr"))
    a, dense, dy = module.csr_matrix(parts, (11, 9)), call["dense"], rng.normal(size=(11, 85))
    whole = sparse.csr_array(tuple(map(host, parts)), (11, 9)).toarray()
    assert_allclose(host(ops.matmul(a, array(dense))), whole @ dense, 1e-10, equal_nan=False)
    da, d_dense = ops.matmul_grads(a, array(dense), array(dy))
    rows = np.repeat(range(11), np.diff(call["indptr"]))
    assert type(da) is type(a)
    assert_allclose(host(da.data), (dy @ dense.T)[rows, call["indices"]], 1e-10)
    assert_allclose(host(d_dense), whole.T @ dy, 1e-10)
    with pytest.raises(ValueError, match=r"a must have shape \(any, 11\); got \(11, 9\)"):
        ops.matmul(a, array(dy))
    with pytest.raises(TypeError, match="csr format; got csc"):
        ops.matmul(a.T, array(dy))

    ids = rng.integers(0, 5, 11) * 2
    grad, expected = ops.embedding_grad(array(dy), array(ids), 9), np.eye(9)[ids].T @ dy
    assert_allclose(host(grad.toarray()), expected, 1e-10)
    weight, history = array(dense), array(np.ones_like(dense))
    ops.adagrad_step(weight, history, grad, lr=0.5, eps=0)
    assert_allclose(host(weight), dense - 0.5 * expected / np.sqrt(1 + expected**2), 1e-10)
