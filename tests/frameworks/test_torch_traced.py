"""Ops under torch.compile, torch.export and torch.func."""

import numpy as np
import odd_ops
import pytest
import torch
from helpers import CHAPTER_01, assert_close, formula_source, howto, raises, run_python, simple_op
from test_torch_eager import tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import opbook
from opbook import to_torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def traced(f, **options):
    return torch.compile(f, **{"fullgraph": True, "backend": "aot_eager"} | options)


def test_a_model_through_inductor(ops):
    norm, swiglu, dropout = (
        opbook.torch_module(ops.batch_norm, eps=1e-5),
        to_torch(ops.swiglu),
        to_torch(ops.dropout),
    )

    def model(x, gamma, beta):
        y = swiglu(norm(x, gamma, beta).T, x.T.cos())
        return y, dropout(y), dropout(y)

    inputs, f = (
        (tensor(30, 3), tensor(3, seed=1), tensor(3, seed=2)),
        traced(model, backend="inductor"),
    )
    torch.manual_seed(0)
    y, first, second = f(*inputs)
    expected = (
        functional.silu(functional.batch_norm(inputs[0], None, None, *inputs[1:], True)).T
        * inputs[0].T.cos()
    )
    torch.testing.assert_close(y, expected)
    assert not first.equal(second), "two random calls were merged"
    assert_close(norm.moving_mean, 0.1 * inputs[0].mean(0).detach())
    kept = torch.autograd.grad((expected * 2 * (first != 0)).sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), inputs), kept)


@pytest.mark.parametrize(
    "name",
    ["swiglu", "softmax_py", "nearest_distance_py", "batch_norm", "roi_align", "concat_rows"],
)
def test_twenty_lengths_compile_once(ops, name):
    op = howto(name) if name == "concat_rows" else getattr(ops, name)
    arguments = {
        "swiglu": lambda x: (x, x.sin()),
        "softmax_py": lambda x: (x.T,),
        "nearest_distance_py": lambda x: (x, x[1:] + 1),
        "batch_norm": lambda x: (x, x[0], x[1], x.new_zeros(5), x.new_ones(5)),
        "roi_align": lambda x: (x[None, None], x.detach().abs() * torch.arange(5).sign()),
        "concat_rows": lambda x: ([x, x[1:], x],),
    }[name]
    params = {"pooled_size": (2, 3), "spatial_scale": 0.5} if name == "roi_align" else {}
    function, counter = to_torch(op), CompileCounterWithBackend("aot_eager")
    f = traced(lambda x: function(*arguments(x), **params).sin(), backend=counter, dynamic=True)
    for length in range(6, 26):
        x = tensor(length, 5)
        got, expected = f(x), op(*arguments(x), **params).sin()
        torch.testing.assert_close(
            (got, torch.autograd.grad(got.sum(), x)),
            (expected, torch.autograd.grad(expected.sum(), x)),
        )
    assert counter.frame_count <= 1 + (name == "roi_align")  # Dynamo starts again for a float.


@pytest.mark.parametrize(
    "size", [lambda n: n // 2, lambda n: min(n, 7), lambda n: n * n, lambda n: 2 * n - 1]
)
def test_a_size_that_is_no_straight_line_is_still_right(size):
    op = to_torch(odd_ops.resized(size))
    f = traced(lambda x: torch.ones(op(x).shape), dynamic=True)
    assert [len(f(torch.ones(n))) for n in (4, 5, 9, 12)] == [size(n) for n in (4, 5, 9, 12)]


def test_optional_inputs_data_sizes_no_inputs_and_old_mxnet_ops():
    nms, norm, old = map(to_torch, (howto("nms"), howto("rms_norm"), odd_ops.from_mxnet()))
    seven = (
        opbook.register_op("seven_again")
        .set_num_inputs(0)
        .add_type_rel(lambda *_: opbook.TensorType((2,)))
    )
    seven = to_torch(seven.set_attr("FCompute", lambda a, c, i, r, o: o[0].fill(7)).op)
    f = traced(
        lambda boxes, scores: (
            nms(boxes, scores) + 1,
            norm(scores, weight=scores),
            old(scores, by=2),
            seven(),
        )
    )
    boxes, scores = torch.tensor([[0.0, 0, 1, 1]] * 2), torch.ones(2).cumsum(0)
    expected = (
        torch.tensor([2]),
        functional.rms_norm(scores, [2], scores),
        2 * scores,
        torch.full([2], 7.0),
    )
    torch.testing.assert_close(f(boxes, scores), expected)


def test_state_is_made_again_for_backward_from_the_old_aux():
    op, x, count = to_torch(odd_ops.counting_in_forward()), tensor(3), torch.tensor(2.0).double()
    traced(lambda x: op(op(x, count), count))(x).sum().backward()
    assert x.grad.tolist() == [6] * 3 and count == 4
    assert torch.func.grad(lambda x: op(x, count).sum())(x).tolist() == [4] * 3 and count == 5


def test_what_cannot_be_traced_is_refused_or_left_outside_the_graph(stateful):
    x, layer = tensor(3), to_torch(stateful.counter.instance())
    with raises(Exception, "instance with state"):
        traced(lambda x: layer(x))(x)
    with raises(NotImplementedError, "counter: an instance with state"):
        torch.vmap(layer)(x)
    assert (
        traced(lambda x: layer(x) + layer(x), fullgraph=False)(0 * x.detach()).tolist() == [3] * 3
    )
    for op, rest, words in [
        (
            odd_ops.counting_in_backward(),
            [torch.zeros(()).double()],
            "backward changes the aux array count",
        ),
        (odd_ops.secretly_random(), [], "this time it gave other values"),
    ]:
        with raises(RuntimeError, words):
            traced(lambda x, f=to_torch(op), rest=rest: f(x, *rest))(x).sum().backward()  # noqa: B008


def test_a_direct_call_is_right_even_if_the_first_is_inside_a_compiled_function():
    code = """
    import torch, quadratic_custom_op
    op, x = opbook.get_op("quadratic_py"), torch.tensor(1.0, requires_grad=True)
    f = torch.compile(lambda x: op(opbook.ops.exp(x.sin()), b=2).cos(), backend="aot_eager")
    print([torch.allclose(*(torch.autograd.grad(y, x)[0] for y in (f(x), (2 * x.sin().exp()).cos()))) for _ in range(2)])
    """
    assert run_python(code, PYTHONPATH=str(CHAPTER_01)) == "[True, True]"


def test_losses_autocast_checkpointing_and_func_inside_compile(ops):
    loss, swiglu, x = (
        to_torch(odd_ops.loss()),
        to_torch(ops.swiglu),
        tensor(3, 3, dtype=torch.float32),
    )

    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = checkpoint(swiglu, x @ x, x, use_reentrant=False)
        return 3 * loss(y).sum(), torch.vmap(torch.func.grad(lambda row: swiglu(row, row).sum()))(
            x.detach()
        )

    got, expected = traced(f)(x), f(x)
    torch.testing.assert_close(
        (got, torch.autograd.grad(got[0], x)),
        (expected, torch.autograd.grad(expected[0], x)),
        rtol=0.02,
        atol=0.02,
    )


def test_vmap(ops):
    x = tensor(4, 2, 3)
    torch.testing.assert_close(torch.vmap(ops.softmax, 2, 2)(x), x.softmax(1))
    torch.testing.assert_close(
        torch.vmap(ops.swiglu, (None, 1))(x[:, 0], x), functional.silu(x[:, 0]) * x.transpose(0, 1)
    )
    torch.testing.assert_close(
        torch.func.jacrev(ops.softmax)(x[0, 0]), torch.func.jacrev(lambda x: x.softmax(0))(x[0, 0])
    )
    assert torch.vmap(ops.softmax)(x[:0]).shape == (0, 2, 3)

    ones = torch.ones(2, 99)
    with raises(RuntimeError, "randomness"):
        torch.vmap(ops.dropout)(ones, train=True)
    assert [
        torch.equal(*torch.vmap(ops.dropout, randomness=mode)(ones, train=True))
        for mode in ("same", "different")
    ] == [True, False]

    gamma, means, variances = (
        x[0, 0].detach(),
        torch.zeros(4, 3).double(),
        torch.ones(4, 3).double(),
    )
    with raises(NotImplementedError, "batch_norm: under vmap each example would change"):
        torch.vmap(lambda x: ops.batch_norm(x, gamma, gamma, means[0], variances[0], train=True))(x)
    torch.vmap(lambda x, *aux: ops.batch_norm(x, gamma, gamma, *aux, train=True))(
        x, means, variances
    )
    torch.testing.assert_close(means, 0.1 * x.mean(1))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_has_dynamic_sizes_and_loads_elsewhere(ops, tmp_path, strict):
    model = torch.nn.Sequential(opbook.torch_module(ops.quadratic, a=2, c=1), torch.nn.Tanh())
    program = torch.export.export(
        model, (torch.ones(3),), dynamic_shapes=[{0: torch.export.Dim("n")}], strict=strict
    )
    torch.export.save(program, tmp_path / "model.pt2")
    code = f"""
    import torch
    opbook.to_torch(opbook.build({str(CHAPTER_01)!r}).quadratic)
    print(torch.export.load({str(tmp_path / "model.pt2")!r}).module()(torch.full([5], 0.5)).sum().item())
    """
    assert_close(float(run_python(code)), 5 * np.tanh(1.5), 1e-6)


def test_a_change_to_an_op_takes_effect():
    op, x = simple_op(np.square, lambda x, dy: 2 * x * dy), tensor(3)
    function = to_torch(op)
    f = traced(lambda x: function(x))
    assert torch.autograd.grad(f(x).sum(), x)[0].equal(2 * x)
    opbook.register_op_attr(op, "FGradient", lambda node, grads: [7 * grads[0]], 11)
    assert torch.autograd.grad(f(x).sum(), x)[0].tolist() == [7] * 3


def test_an_edit_takes_effect_with_a_warm_cache(tmp_path):
    code = f"""
    import torch
    op, x = opbook.to_torch(opbook.build({str(tmp_path / "edited.cc")!r}).edited), torch.tensor([3.0], requires_grad=True)
    y = torch.compile(lambda x: op(x), fullgraph=True)(x)
    print(y.item(), torch.autograd.grad(y, x)[0].item())
    """
    for body, expected in [("x * x", "9.0 6.0"), ("x * x * x", "27.0 27.0")]:
        (tmp_path / "edited.cc").write_text(formula_source("edited", body))
        assert run_python(code, 300) == expected
