"""Arrays that share memory, and values that change while something still needs them."""

import numpy as np
import pytest
from helpers import PLACES, assert_close, normal, raises
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import opbook
from opbook import Variable, ops

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

X = normal((2, 3))
LAYOUTS = st.tuples(st.integers(0, 6), st.tuples(st.integers(0, 7), st.integers(0, 7)))


def strided(memory, layout, shape=(2, 3)):
    start, steps = layout
    return as_strided(memory[start:], shape, [step * memory.itemsize for step in steps])


def places(layout):
    return strided(np.arange(40), layout).ravel().tolist()


@given(LAYOUTS)
def test_an_out_is_refused_just_when_two_of_its_elements_are_one(layout):
    out = strided(np.zeros(40), layout)
    if len(set(places(layout))) == out.size:
        assert_close(ops.identity(X, out=out), X)
    else:
        with raises(ValueError, "each element needs memory of its own"):
            ops.identity(X, out=out)


@given(LAYOUTS, LAYOUTS)
def test_two_written_arrays_are_refused_just_when_they_share_an_element(stateful, first, second):
    memory = np.zeros(40)
    aux, out = strided(memory, first), strided(memory, second)
    if len({*places(first), *places(second)}) == 2 * X.size:
        stateful.accumulate(X, aux, out=out, train=True)
        assert_close(aux, X)
    else:
        with pytest.raises(ValueError):
            stateful.accumulate(X, aux, out=out, train=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3,), (64, 3), (64, 785), (24, 24, 3), (700, 701)])
@pytest.mark.parametrize("layout", [lambda x: x, np.transpose, lambda x: x[::-2]])
def test_any_change_between_forward_and_backward_is_noticed(shape, dtype, layout):
    rng = np.random.default_rng(0)
    data = layout(rng.uniform(1, 2, shape).astype(dtype))
    executor = ops.exp(Variable("x")).bind({"x": data})

    def nudge(flat):
        index = np.unravel_index(flat, data.shape)
        return lambda: data.__setitem__(index, np.nextafter(data[index], dtype(9)))

    nudges = map(nudge, [0, data.size - 1, *rng.integers(data.size, size=5)])
    for change in [
        *nudges,
        lambda: np.negative(data, out=data),
        lambda: np.copyto(data, data[::-1]),
    ]:
        executor.forward(train=True)
        executor.backward()
        change()
        with raises(RuntimeError, "'x' has changed since forward"):
            executor.backward()


def test_a_constant_is_what_it_was_when_the_node_was_made():
    def f(x):
        c = np.empty(1)
        for value in (1, 2, 3):
            c[:] = value
            x = x * c + c
        return x

    executor = f(Variable("x")).bind({"x": np.ones(1)})
    assert executor.forward(train=True) == f(np.ones(1)) == 21
    executor.backward()
    assert executor.grads["x"] == 6


def test_an_array_that_an_op_changes_is_no_constant_to_its_readers(stateful):
    def f(x, total):
        return stateful.accumulate(x, total, train=True) + total[::-1]

    ours, theirs = np.ones_like(X), np.ones_like(X)
    executor = f(Variable("x"), ours).bind({"x": X})
    for _ in range(2):
        assert_close(executor.forward(), f(X, theirs))
    assert_close(ours, theirs)


@pytest.mark.parametrize("place", PLACES)
def test_an_argument_may_be_a_gradient_of_the_same_executor(place):
    executor = (Variable("x") * Variable("w")).bind({"x": place(X), "w": place(X)})
    for name, other in ("xw", "wx"):
        executor.grads[name][...] = place(3 * X)
        executor.forward(train=True, **{name: executor.grads[name], other: place(X)})
        executor.backward()
        assert_close(opbook.sim.asnumpy(executor.grads[name]), X)
        assert_close(opbook.sim.asnumpy(executor.grads[other]), 3 * X)


def test_an_argument_that_shares_memory_with_an_aux_array_has_no_backward(stateful):
    memory = np.ones((3, 3))
    y = stateful.accumulate(ops.exp(Variable("x")), Variable("total"))
    executor = y.bind({"x": memory[:2], "total": memory[1:]})
    executor.forward(train=True)
    with raises(NotImplementedError, "'x', which shares memory with an aux array"):
        executor.backward()


@pytest.mark.parametrize("req", ["write", "add"])
def test_gradients_may_share_memory_only_if_they_are_added(req):
    executor = (Variable("a") * Variable("b")).bind({"a": X, "b": X}, req)
    executor.grads["b"] = executor.grads["a"]
    executor.forward(train=True)
    if req == "add":
        executor.backward()
        assert_close(executor.grads["a"], 2 * X)
    else:
        with raises(ValueError, "grads['b'] shares memory with grads['a']"):
            executor.backward()


def test_gradients_may_be_columns_of_one_array():
    executor, both = (Variable("a") * Variable("b")).bind({"a": X[0], "b": X[1]}), np.zeros((3, 2))
    executor.grads.update(a=both[:, 0], b=both[:, 1])
    executor.forward(train=True)
    executor.backward()
    assert_close(both.T, X[::-1])


@pytest.mark.parametrize("other", [0, 0.5, True, X, np.float64(0)], ids=repr)
def test_a_comparison_is_never_taken_for_a_bool(other):
    for compare in (lambda x: bool(x == other), lambda x: bool(other != x)):
        for trace in (lambda f: opbook.vjp(f, X), lambda f: f(Variable("x"))):
            with raises(TypeError, "cannot be turned into an array or a number"):
                trace(compare)
    with raises(TypeError, "cannot be turned into"):
        opbook.vjp(lambda x, y: bool(x == y), X, X)
    with raises(TypeError, "equal: rhs must be an array or a number; got list"):
        opbook.vjp(lambda x: x == [0], X)


def test_symbols_of_a_graph_can_be_told_apart():
    x, y = Variable("x"), Variable("y")
    assert x in [None, "x", y, x] and x != y and {x: 1, y: 2}[y] == 2
