"""The call path: layouts, dtypes, out and req, and the ways of passing inputs."""

import ml_dtypes
import numpy as np
import pytest
from helpers import FLOATS, assert_close, normal, raises
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opbook

pytestmark = pytest.mark.asan

P = {"a": 2.0, "b": -1.0, "c": 0.5}
ALL_DTYPES = [np.bool_, *map(np.dtype, "bhilqBHILQ"), *FLOATS]


def reference(x):
    return (2.0 * x - 1.0) * x + 0.5


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, np.uint8).data, offset=1)
    moved[...] = x
    return moved


def packed_field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


WRITABLE = {
    "transposed": lambda x: x.T.copy().T,
    "sliced": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "subclass": lambda x: x.copy().view(np.recarray),
}
UNWRITABLE = {
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": read_only,
    "big-endian": lambda x: x.astype(">f8"),
    "packed field": packed_field,
}


@pytest.mark.parametrize("layout", WRITABLE | UNWRITABLE)
def test_any_input_layout_gives_the_result_of_a_clean_copy(quadratic, layout):
    x = (WRITABLE | UNWRITABLE)[layout](normal((3, 4)))
    clean = np.array(x, float)
    np.testing.assert_array_equal(quadratic(x, **P), quadratic(clean, **P), strict=True)
    y, pullback = opbook.vjp(lambda x: quadratic(x, **P), x)
    assert_close(y, reference(clean))
    assert_close(pullback(x)[0], clean * (4 * clean - 1))
    executor = quadratic(opbook.Variable("x"), **P).bind({"x": x})
    executor.forward(train=True)
    executor.backward(x)
    assert_close(executor.grads["x"], clean * (4 * clean - 1))


@pytest.mark.parametrize("req", ["write", "add", "null"])
@pytest.mark.parametrize("layout", ["plain", *WRITABLE])
def test_req_on_any_writable_layout(quadratic, layout, req):
    x, old = normal((3, 4)), normal((3, 4), seed=1)
    out = WRITABLE.get(layout, np.copy)(old)
    assert quadratic(x, **P, out=out, req=req) is out
    assert_close(out, {"write": reference(x), "add": old + reference(x), "null": old}[req])


@pytest.mark.parametrize("layout", UNWRITABLE)
def test_an_out_that_cannot_be_written_is_refused(quadratic, layout):
    with raises(ValueError, "out is written"):
        quadratic(normal((3, 4)), out=UNWRITABLE[layout](normal((3, 4))))


def test_a_wrong_out_or_req_is_refused(quadratic):
    x = np.ones(3)
    with raises(ValueError, "out must have shape (3,); got (1, 3)"):
        quadratic(x, out=np.ones((1, 3)))
    with raises(TypeError, "out must have dtype float64; got float32"):
        quadratic(x, out=np.ones(3, np.float32))
    with raises(TypeError, "out must be a NumPy array; got float"):
        quadratic(x, out=1.0)
    with raises(ValueError, "each element needs memory of its own"):
        quadratic(x, out=np.lib.stride_tricks.as_strided(np.ones(3), strides=(0,)))
    with raises(ValueError, "req must be 'write', 'add' or 'null'; got 'plus'"):
        quadratic(x, out=x, req="plus")
    for req in ("add", "null"):
        with raises(ValueError, f"req='{req}' needs an array in out="):
            quadratic(x, req=req)


@pytest.mark.parametrize("req", ["write", "add", "null"])
@pytest.mark.parametrize("shift", [0, 1, -3])
def test_out_may_overlap_an_input(quadratic, shift, req):
    memory = normal(70_000)
    x, out = memory[5:-5], memory[5 + shift : shift - 5]
    expected = {"write": reference(x), "add": out + reference(x), "null": out.copy()}[req]
    assert_close(quadratic(x, **P, out=out, req=req), expected)


@given(data=st.data(), dtype=st.sampled_from(ALL_DTYPES), req=st.sampled_from(["write", "add"]))
def test_any_two_views_of_one_array_act_as_separate_arrays(arrays, data, dtype, req):
    memory = (np.arange(6**3) % 101).astype(dtype).reshape(6, 6, 6)
    shape = data.draw(hnp.array_shapes(min_dims=3, max_dims=3, min_side=0, max_side=3))

    def view():
        index = []
        for _ in shape:
            step = data.draw(st.sampled_from([1, 2, -1, -2]))
            index.append(slice(None, None, step))
        whole = memory.transpose(data.draw(st.permutations(range(3))))[tuple(index)]
        starts = [
            data.draw(st.integers(0, n - size)) for n, size in zip(whole.shape, shape, strict=True)
        ]
        return whole[tuple(slice(s, s + size) for s, size in zip(starts, shape, strict=True))]

    x, out = view(), view()
    expected = x.ravel()[::-1].reshape(shape).copy()
    expected = expected + out if req == "add" else expected
    np.testing.assert_array_equal(arrays.reverse(x, out=out, req=req), expected, strict=True)


def test_the_kernel_sees_the_req_that_it_can_handle(chapter):
    x, y = np.ones(4), np.ones(4)
    calls = [
        {},
        {"out": x},
        {"out": y, "req": "add"},
        {"out": y, "req": "null"},
        {"out": x, "req": "add"},
    ]
    for op, expected in [
        (chapter.quadratic_full, ["kWriteTo", "kWriteInplace", "kAddTo", "kNullOp", "kWriteTo"]),
        (chapter.quadratic_fb, ["kWriteTo", "kWriteTo", "kWriteTo", "kNullOp", "kWriteTo"]),
    ]:
        with opbook.trace() as trace:
            for keywords in calls:
                op(x, **keywords)
        assert [call.outputs[0].req for call in trace.calls] == expected
        assert all(call.inputs[0].address == x.ctypes.data for call in trace.calls)
    assert not {call.outputs[0].address for call in trace.calls} & {x.ctypes.data, y.ctypes.data}
    chapter.quadratic(x)
    assert len(trace.calls) == len(calls)


@pytest.mark.parametrize(
    "dtype",
    ["int32", "bool", "complex64", "object", "U1", "longdouble", "M8[s]", ml_dtypes.float8_e4m3fn],
)
def test_a_dtype_that_the_op_lacks_is_not_cast(quadratic, dtype):
    x = np.zeros(2, dtype)
    with raises(
        TypeError, "data must have dtype float16, bfloat16, float32 or float64", f"got {x.dtype}"
    ):
        quadratic(x)


def test_inputs_must_agree(chapter):
    with raises(TypeError, "swiglu: up must have dtype float32, as gate does; got float64"):
        chapter.swiglu(np.ones(2, np.float32), np.ones(2))
    with raises(ValueError, "swiglu: up must have shape (2,), given gate (2,); got (3,)"):
        chapter.swiglu(np.ones(2), np.ones(3))


def test_what_is_no_array_is_refused(chapter):
    for value, text in [
        ([1.0], "list. Convert it"),
        ("1", "str"),
        (object(), "object"),
        (1j, "complex"),
    ]:
        with raises(TypeError, f"quadratic: data must be a NumPy array; got {text}"):
            chapter.quadratic(value)
    with raises(TypeError, "data must not be a masked array"):
        chapter.quadratic(np.ma.ones(2))
    with raises(TypeError, "swiglu: missing input 'up'. Inputs: gate, up"):
        chapter.swiglu(np.ones(2))
    with raises(ValueError, "at most 32 axes; got 33"):
        chapter.quadratic(np.ones((1,) * 33))
    for keyword, error in [
        ("train", TypeError),
        ("key", TypeError),
        ("name", TypeError),
        ("device", ValueError),
    ]:
        with raises(error, f"quadratic: {keyword} must be", "got 2.5"):
            chapter.quadratic(np.ones(1), **{keyword: 2.5})


def test_scalars_take_the_dtype_of_their_neighbours(chapter):
    assert chapter.quadratic(3, a=1.0) == np.float64(9)
    assert chapter.quadratic(np.float32(3), a=1.0).dtype == np.float32
    assert opbook.ops.add(np.float16([1]), 2).dtype == np.float16
    with raises(TypeError, "add: rhs must fit in dtype int32; got 0.5"):
        opbook.ops.add(np.int32([1]), 0.5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_optional_input(arrays, dtype):
    x, bias, weight = (np.array(values, dtype) for values in ([[1, 2]], [10, 20], [3, 4]))
    assert_close(arrays.affine(x, bias, weight), [[13, 28]])
    assert_close(arrays.affine(x, None, weight), [[3, 8]])
    assert_close(arrays.affine(weight=weight, data=x), [[3, 8]])
    with raises(TypeError, "input 'data' was given twice"):
        arrays.affine(x, data=x)
    with raises(TypeError, "unknown parameter 'wieght'. Did you mean 'weight'?"):
        arrays.affine(x, wieght=weight)


def test_list_input(arrays):
    a, b, two = np.array([1.0]), np.array([10.0]), np.array(2.0)
    op = arrays.weighted_sum
    assert (
        op(two, a, b)
        == op(two, [a, b])
        == op(two, items=(a, b))
        == op(items=[a, b], scale=2.0)
        == 42
    )
    assert op(two, a) == 2
    assert op(two, [a] * 1000) == 1000 * 1001
    with raises(ValueError, "items must hold from 1 to 65536 arrays; got 0"):
        op(two, [])
    with raises(ValueError, "items must hold from 1 to 65536 arrays; got 70000"):
        op(two, [a] * 70_000)
    with raises(ValueError, "items[1] must have shape (1,)"):
        op(two, a, np.ones(2))


def test_several_outputs(arrays):
    x = np.array([-1.0, 2.0])
    square, triple, positive = arrays.three(x)
    assert (square.tolist(), triple.tolist(), positive.dtype) == ([1, 4], [-3, 6], np.int32)
    pair = np.ones((2, 2))
    results = arrays.three(x, out=(pair[:, 0], pair[:, 1], None), req=("add", "write", "write"))
    assert pair.tolist() == [[2, -3], [5, 6]] and results[2].tolist() == [0, 1]
    with raises(ValueError, "square and triple are both written, so they must not share memory"):
        arrays.three(x, out=(square, square, None))
    with raises(TypeError, "out must have one item for each of the op's 3 outputs; got one array"):
        arrays.three(x, out=square)


def test_parameters_set_the_number_of_arrays(arrays):
    xs = [np.full(1, float(i)) for i in range(20)]
    assert [y[0] for y in arrays.rotate(*xs, count=20)] == [*range(1, 20), 0]
    assert arrays.rotate(x0=xs[3], count=1) == 3
    arrays.rotate(xs[0], xs[1], out=(xs[0], xs[1]))
    assert (xs[0], xs[1]) == (1, 0)


def test_a_kernel_refuses_an_index_out_of_range(arrays):
    assert arrays.take(np.array([5.0, 6.0]), np.int32([[1]])) == 6
    with raises(ValueError, "take: index must be below 2; got 2"):
        arrays.take(np.ones(2), np.int64([2]))


@pytest.mark.unemulated("it would take minutes")
def test_more_than_two_to_the_31_elements(chapter):
    # Pages of zeros that are only read take no memory, so this needs just the 4 GiB of one result.
    x = np.zeros(2**31 + 70_001, np.float16)
    x[-1] = 3
    y = chapter.quadratic_fb(x, a=1.0, c=1.0)
    assert (y[0], y[2**31], y[-1]) == (1, 1, 10)
    chapter.quadratic(x, a=2.0, c=2.0, out=y)
    assert (y[0], y[2**31], y[-1]) == (2, 2, 20)
    dx = chapter["_backward_quadratic"](x, y, a=1.0, b=1.0, out=y)
    assert (dx[0], dx[2**31], dx[-1]) == (2, 2, 140)
