"""Forward mode in PyTorch and JAX, against the same functions written in each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_close, blend_reference, howto, normal, python_scale, raises
from torch.autograd import forward_ad

import opbook

ARRAYS = normal((2, 3)), normal(3, seed=1), normal((2, 1), seed=2)


def transforms(lib):
    every = (0, 1, 2)
    return {
        "jacfwd": lambda f: lib.jacfwd(f, every),
        "hessian": lambda f: lib.hessian(lambda *xs: (f(*xs) ** 2).sum(), every),
        "forward over forward": lambda f: lib.jacfwd(lib.jacfwd(f, 1), every),
        "reverse over forward": lambda f: lib.jacrev(lib.jacfwd(f, 2), every),
        "reverse over reverse": lambda f: lib.jacrev(lib.jacrev(f, 1), every),
    }


def assert_trees_close(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_close(a, b, 1e-10)


@pytest.mark.parametrize("name", transforms(None))
def test_a_ufunc_in_torch(declared, name):
    transform, tensors = transforms(torch.func)[name], list(map(torch.tensor, ARRAYS))
    expected = transform(lambda *xs: blend_reference(*xs, torch.exp))(*tensors)
    assert_trees_close(transform(declared.blend)(*tensors), expected)


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", transforms(None))
def test_a_ufunc_in_jax(declared, name, outer, x64):
    transform, arrays = transforms(jax)[name], list(map(jnp.asarray, ARRAYS))
    expected = transform(lambda *xs: blend_reference(*xs, jnp.exp))(*arrays)
    assert_trees_close(outer(transform(opbook.to_jax(declared.blend)))(*arrays), expected)


def test_dual_tensors_and_vectorized_jacobians(declared):
    x, weight = map(torch.tensor, ARRAYS[:2])
    inputs = x.clone().requires_grad_(), weight.clone().requires_grad_()
    for op in (declared.scale, declared.blend):
        f = lambda x, w, op=op: op(x, w, w) if op is declared.blend else op(x, w)
        batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
        assert torch.autograd.gradcheck(f, inputs, check_forward_ad=True, **batched)
    with forward_ad.dual_level():
        y = opbook.ops.tanh(forward_ad.make_dual(x, x))
        assert_close(forward_ad.unpack_dual(y).tangent, x / x.cosh() ** 2)


def test_an_fjvp_under_compile_scan_and_linearize(x64):
    rope, x, table = howto("rope"), normal((3, 4)), normal((3, 2), seed=1)
    expected = rope(x, table, table)
    tensor, angles = torch.tensor(x), torch.tensor(table)
    f = lambda x: opbook.to_torch(rope)(x, angles, angles)
    assert_close(torch.func.jvp(f, (2 * tensor,), (tensor,))[1], expected)
    g = lambda x: opbook.to_jax(rope)(x, table, table)
    scanned = lambda x: jax.lax.scan(lambda y, _: (jax.checkpoint(g)(y), None), x, length=2)[0]
    assert_close(jax.linearize(scanned, 2 * x)[1](x), rope(expected, table, table))


def test_what_has_no_tangent_is_refused(declared):
    x, rope = np.ones((3, 2), np.float32), howto("rope")
    for jvp, array in [(torch.func.jvp, torch.tensor), (jax.jvp, jnp.asarray)]:
        with raises(NotImplementedError, "straight_through: has no forward-mode"):
            jvp(declared.straight_through, (array(x),), (array(x),))
        with raises(NotImplementedError, "rope: has no gradient for cos"):
            jvp(
                lambda c, make=array: rope(make(x), c, make(x[:, :1])),
                (array(x[:, :1]),),
                (array(x[:, :1]),),
            )


def by_dual_numbers(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x))).tangent


@pytest.mark.parametrize("jvp", [by_dual_numbers, lambda f, x: torch.func.jvp(f, (x,), (x,))[1]])
def test_inside_torch_compile(jvp):
    x, tanh = torch.tensor(ARRAYS[0]), opbook.to_torch(opbook.ops.tanh)
    compiled = torch.compile(lambda x: jvp(lambda x: tanh(x) + x, x), backend="aot_eager")
    assert_close(compiled(x), jvp(lambda x: x.tanh() + x, x), 1e-10)


def test_export_refuses_a_transform_by_name():
    class Mapped(torch.nn.Module):
        def forward(self, x):
            return torch.vmap(opbook.to_torch(opbook.ops.tanh))(x)

    with raises(NotImplementedError, "tanh: torch.export cannot record an op inside vmap"):
        torch.export.export(Mapped(), (torch.ones(2, 3),))


def test_torch_func_refuses_an_input_that_has_no_gradient():
    op, _ = python_scale(list_no_grad_arguments=lambda self: ["weight"])
    x = torch.ones(3)
    assert_close(torch.func.grad(lambda x: op(x, 2 * x.detach()).sum())(x), 2 * x)
    with raises(NotImplementedError, "has no gradient for weight"):
        torch.func.grad(lambda weight: op(x, weight).sum())(x)


def test_a_rerun_may_round_otherwise_in_another_batch():
    def forward(self, is_train, req, in_data, out_data, aux):
        x, weight = in_data
        self.assign(out_data[0], req[0], x * weight * (1 + 2e-7 * x.ndim))

    op, x = python_scale(forward=forward)[0], torch.tensor(normal((2, 3))).float()
    each = torch.vmap(torch.func.grad(lambda weight, x: op(x, weight).sum()), (None, 0))
    assert_close(each(torch.ones(3), x), x)


def test_forward_over_reverse_inside_torch_compile(chapter):
    def second(f):
        gradient = torch.func.grad(lambda x: f(x).sin().sum())
        return lambda x: torch.func.jvp(gradient, (x,), (x.cos(),))[1]

    swiglu, x = opbook.to_torch(chapter.swiglu), torch.tensor(normal(5))
    compiled = torch.compile(second(lambda x: swiglu(x, x)), backend="aot_eager")
    assert_close(compiled(x), second(lambda x: x * x * x.sigmoid())(x), 1e-10)
