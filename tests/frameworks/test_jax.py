import jax
import jax.numpy as jnp
import numpy as np
import odd_ops
import pytest
from helpers import NATIVE, assert_close, howto, normal, python_op, raises, run_python, simple_op

import opbook
from opbook import to_jax

X = jnp.asarray(normal((4, 3), np.float32))


def summed(f):
    return jax.grad(lambda x: f(x).sum())


def test_a_native_op_is_one_custom_call(ops):
    text = jax.jit(ops.softmax).lower(X).as_text()
    assert text.count("custom_call @opbook_run") == 1 and "callback" not in text


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_dtypes_numbers_and_empty_arrays(ops, wrap, dtype):
    for x in (X.astype(dtype), X[:0].astype(dtype), X[0, 0].astype(dtype)):
        y, dx = (
            wrap(lambda x: ops.quadratic(x, a=1))(x),
            wrap(summed(lambda x: ops.quadratic(x, a=1)))(x),
        )
        assert isinstance(y, jax.Array) and y.dtype == dx.dtype == dtype
        assert_close(y, x * x, 1e-2), assert_close(dx, 2 * x)
    assert_close(wrap(ops.swiglu)(x, 2.0), 2 * jax.nn.silu(x), 2e-2)


@pytest.mark.parametrize("name", ["batch_norm", "batch_norm_py"])
def test_hidden_outputs_of_64_bits_survive_with_x64_off(ops, name):
    norm, ones = to_jax(getattr(ops, name)), jnp.ones(3)

    def ours(x):
        y, *aux = norm(x, ones, ones, 0 * ones, ones, eps=1e-5, train=True)
        return jnp.sin(y).sum(), aux

    expected = summed(lambda x: jnp.sin((x - x.mean(0)) / jnp.sqrt(x.var(0) + 1e-5) + 1))(X)
    for f in (jax.grad(ours, has_aux=True), jax.jit(jax.grad(ours, has_aux=True))):
        dx, (mean, _) = f(X)
        assert_close(dx, expected, 1e-5), assert_close(mean, 0.1 * X.mean(0), 1e-6)
    distance = jax.jit(jax.vmap(summed(lambda x: ops.nearest_distance(x, X[:1]))))(X[1:, None])
    assert_close(
        distance[:, 0], (X[1:] - X[0]) / jnp.linalg.norm(X[1:] - X[0], axis=1, keepdims=True), 1e-6
    )


def test_keys(ops):
    dropout, ones = to_jax(ops.dropout), jnp.ones(99)
    f = jax.jit(lambda key: dropout(ones, key=key, train=True))
    first, second = jax.vmap(f)(jax.random.split(jax.random.key(0)))
    assert (first != second).any() and (f(jax.random.PRNGKey(1)) == f(jax.random.key(1))).all()
    assert_close(
        dropout(ones, key=2**64 - 1, train=True),
        ops.dropout(np.ones(99), key=2**64 - 1, train=True),
    )
    with raises(TypeError, "dropout: is random, so it needs key=", "got None"):
        dropout(ones, train=True)


def test_scan_lists_optional_inputs_several_outputs_and_old_mxnet_ops(ops, arrays):
    total, _ = jax.lax.scan(
        lambda total, row: (total + summed(lambda x: ops.softmax(x)[0])(row), None), X[0] * 0, X
    )
    assert_close(total, summed(lambda x: jax.nn.softmax(x)[:, 0])(X).sum(0), 1e-6)
    assert_close(
        jax.jit(summed(lambda x: howto("concat_rows")(x, x[:1], x)))(X),
        np.array([[3], [2], [2], [2]]) + 0 * X,
    )
    norm = howto("rms_norm")
    assert_close(
        jax.jit(summed(lambda x: norm(x, X[0])))(X),
        opbook.grad(norm)(np.asarray(X), np.asarray(X[0])),
        1e-6,
    )
    with jax.enable_x64(True):
        assert_close(jax.jit(summed(lambda x: arrays.three(x)[1]))(X.astype(float)), 0 * X + 3)
    assert_close(jax.jit(summed(lambda x: odd_ops.from_mxnet()(x, by=3)))(X), 0 * X + 3)


def test_a_loss_is_scaled_and_state_is_made_again():
    assert_close(jax.jit(summed(lambda x: 0.5 * odd_ops.loss()(x)))(X), 0.5 * X)
    op = to_jax(odd_ops.counting_in_forward())
    assert_close(jax.jit(summed(lambda x: op(*op(x, jnp.float32(2)))[0]))(X), 0 * X + 6)


def test_what_cannot_be_right_is_refused(ops, stateful):
    with raises(TypeError, "forward-mode"):
        jax.jvp(ops.softmax, (X,), (X,))
    for op in (odd_ops.through_state(), odd_ops.through_hidden()):
        with raises(NotImplementedError, "cannot be differentiated"):
            summed(summed(op))(X)
    with raises(NotImplementedError, "counter: an instance with state"):
        stateful.counter.instance()(X)
    with raises(NotImplementedError, "nms: the size of kept depends on the data"):
        jax.jit(howto("nms"))(X.T, X[0])
    with raises(TypeError, "quadratic: out and req cannot be given in JAX"):
        ops.quadratic(X, out=X)
    with raises(ValueError, "swiglu: up must have shape (4, 3)"):
        jax.jit(ops.swiglu)(X, X[0])
    for op, words in [
        (
            lambda x: to_jax(odd_ops.counting_in_backward())(x, x[0, 0] * 0)[0],
            "backward changes the aux array",
        ),
        (odd_ops.secretly_random(), "gave other values"),
        (simple_op(np.exp, lambda x, dy: 1 // 0), "ZeroDivisionError"),
    ]:
        with raises(jax.errors.JaxRuntimeError, words):
            jax.jit(summed(op))(X).block_until_ready()
    assert howto("nms")(jnp.array([[0.0, 0, 1, 1]] * 2), jnp.array([1.0, 2])).tolist() == [1]


def test_a_python_op_may_keep_its_arrays_and_a_kernel_may_call_python(x64):
    kept = []
    op = python_op(
        "keeps", lambda self, train, req, data, out, aux: kept.append(data[0]) or out[0].fill(0)
    )
    f = jax.jit(lambda x: op(x + 1).sum())
    for i in range(3):
        f(jnp.full(500_000, float(i))).block_until_ready()
    assert [x[-1] for x in kept] == [1, 2, 3]
    twice = opbook.build(NATIVE / "callers.cc").twice
    assert_close(
        jax.jit(lambda x: to_jax(twice)(x, callee="opbook::exp", key=0))(X), np.exp(np.exp(X)), 1e-5
    )


def test_a_change_to_an_op_takes_effect():
    op = simple_op(np.square, lambda x, dy: 2 * x * dy)
    assert_close(jax.jit(summed(op))(X), 2 * X)
    opbook.register_op_attr(op, "FGradient", lambda node, grads: [7 * grads[0]], 11)
    assert_close(jax.jit(summed(op))(X), 0 * X + 7)


def test_with_no_compiler_it_is_a_callback(tmp_path):
    code = """
    import jax
    f = jax.jit(jax.vmap(jax.grad(lambda x: opbook.ops.sum(opbook.ops.exp(x)))))
    print(f(np.zeros((2, 1), "f4")).tolist(), "callback" in f.lower(np.zeros((2, 1), "f4")).as_text())
    """
    assert (
        run_python(code, CXX="no-such-compiler", OPBOOK_CACHE_DIR=str(tmp_path))
        == "[[1.0], [1.0]] True"
    )
