"""JAX on a GPU, and with the simulator in its place; and functions that are exported."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stand_in_gpu
from cookbook_cases import cases, cosines
from helpers import CHAPTER_01, assert_close, howto, normal, require_gpu, run_python

import opbook
from opbook import to_jax

UNSTABLE = [jax.export.DisabledSafetyCheck.custom_call("opbook_run")]


@pytest.fixture(params=["sim", "cuda"])
def on(request, monkeypatch):
    if request.param == "cuda":
        require_gpu(jax.default_backend() == "gpu", "JAX")
        yield
        return
    shim = stand_in_gpu.for_jax(monkeypatch)
    with jax.default_device(jax.devices("cpu")[0]):
        yield
    assert len({ctypes.c_int.in_dll(shim, name).value for name in ("allocations", "frees")}) == 1
    jax.clear_caches()


def step_of(case):
    def forward(*inputs):
        results = to_jax(case.op)(*inputs, *case.rest, **case.keywords)
        return (results[0], results[1:]) if case.aux else (results, ())

    def step(*inputs):
        y, pullback, aux = jax.vjp(forward, *inputs, has_aux=True)
        return [y, *pullback(jnp.asarray(cosines(y), y.dtype)), *aux]

    return step


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_every_op_agrees_with_numpy(on, wrap, x64):
    for case in cases().values():
        expected = case.on_numpy()
        with opbook.trace() as trace:
            results = jax.block_until_ready(wrap(step_of(case))(*map(jnp.asarray, case.inputs)))
        assert trace.calls  # On the CPU, XLA's calls of a native op would not pass through Python.
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want, 1e-10)


def test_hidden_outputs_of_64_bits_and_vmap(on, ops):
    x, ones = jnp.asarray(normal((2, 6, 3), np.float32)), jnp.ones(3)

    def gradient(norm):
        return jax.jit(jax.vmap(jax.grad(lambda x: jnp.sin(norm(x)).sum())))(x)

    ours = gradient(lambda x: to_jax(ops.batch_norm)(x, *[ones] * 4, eps=1e-5, train=True)[0])
    assert_close(ours, gradient(lambda x: (x - x.mean(0)) / jnp.sqrt(x.var(0) + 1e-5) + 1), 1e-4)


@pytest.mark.filterwarnings("ignore:.*runs on the CPU, with copies")
def test_an_op_with_no_cuda_kernel_still_runs(on):
    x = jnp.asarray(normal((2, 3), np.float32))
    assert_close(jax.jit(howto("concat_rows"))(x, x), np.r_[x, x])
    assert howto("nms")(jnp.array([[0.0, 0, 1, 1]] * 2), jnp.array([1.0, 2])).tolist() == [1]


def test_a_function_lowered_for_cuda_has_no_callback(ops):
    traced = jax.jit(ops.softmax).trace(jnp.ones((2, 3)))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "custom_call @opbook_run" in text and "callback" not in text


def test_an_exported_gradient_runs_in_another_process(ops, tmp_path):
    def gradient(x):
        return jax.grad(lambda x: (ops.quadratic(x, a=2) + ops.quadratic_py(x, a=1)).sum())(x)

    exported = jax.export.export(jax.jit(gradient), disabled_checks=UNSTABLE)(jnp.ones(2))
    (tmp_path / "f").write_bytes(exported.serialize())
    code = f"""
    import jax, quadratic_custom_op
    opbook.to_jax(opbook.build({str(CHAPTER_01)!r}).quadratic)
    exported = jax.export.deserialize(bytearray(open({str(tmp_path / "f")!r}, "rb").read()))
    print(exported.call(jax.numpy.array([1.0, 2])).tolist())
    """
    assert run_python(code, PYTHONPATH=str(CHAPTER_01)) == "[6.0, 12.0]"
