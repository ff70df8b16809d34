"""Ops on tensors, with nothing tracing."""

import contextlib
import copy
import gc
import pickle
import tracemalloc
import types

import numpy as np
import odd_ops
import pytest
import torch
from cookbook_cases import OPS, cases
from helpers import NATIVE, assert_close, howto, normal, raises, simple_op
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import opbook


def tensor(*shape, seed=0, dtype=torch.float64):
    return torch.tensor(normal(shape, seed=seed)).to(dtype).requires_grad_()


@pytest.mark.parametrize("name", OPS)
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck itself reads one, in 2.16.
def test_pytorchs_own_checkers_pass(name):
    case = cases()[name]
    op, aux = opbook.to_torch(case.op), [torch.tensor(x) for x in case.rest]
    inputs = [
        torch.tensor(x, requires_grad=not (i and "roi" in name)) for i, x in enumerate(case.inputs)
    ]
    is_derivative = torch.autograd.gradcheck(
        lambda *xs: op(*xs, *aux, **case.keywords), inputs, raise_exception=False
    )
    assert is_derivative == (not name.startswith("fake_quantize"))
    assert set(torch.library.opcheck(op, (*inputs, *aux), case.keywords).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_dtypes_layouts_and_lazy_tensors(ops, dtype):
    base = tensor(4, 6, dtype=dtype).detach()
    for x in [
        base.T,
        base[1:, ::2],
        base[0, 0],
        base[:0],
        base[0].expand(2, 6),
        base._neg_view(),
        torch._efficientzerotensor(3, dtype=dtype),
    ]:
        for given in (x, x.detach().requires_grad_()):
            y = ops.quadratic(given, a=1, b=1)
            torch.testing.assert_close(y, (x.float() ** 2 + x.float()).to(dtype))
        y.mul_(1).sum().backward()  # That gradient has stride 0.
        torch.testing.assert_close(given.grad, (2 * x.float() + 1).to(dtype))


def test_numbers_optional_inputs_lists_and_outputs_that_the_data_sizes(ops, arrays):
    x = tensor(2, 3)
    assert_close(ops.swiglu(x[0, 0], 2).detach(), 2 * functional.silu(x[0, 0]).item())
    assert torch.autograd.gradcheck(howto("rms_norm"), [x, tensor(3)])
    assert torch.autograd.gradcheck(lambda a, b: howto("concat_rows")([a, b, a]), [x, tensor(1, 3)])
    assert torch.autograd.gradcheck(lambda x: arrays.three(x)[:2], [x])
    assert howto("nms")(torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([1.0, 2])).tolist() == [1]
    assert odd_ops.from_mxnet()(data=x, by=3).equal(3 * x)


def test_bad_input_is_named(ops):
    x = torch.ones(2)
    for error, words, call in [
        (TypeError, "swiglu: up must be a tensor", lambda: ops.swiglu(x, np.ones(2))),
        (TypeError, "swiglu: up must have dtype float32", lambda: ops.swiglu(x, x.double())),
        (TypeError, "quadratic: data must have dtype", lambda: ops.quadratic(x.cfloat())),
        (TypeError, "quadratic: data must be a dense tensor", lambda: ops.quadratic(x.to_sparse())),
        (
            ValueError,
            "swiglu: up must be on the same device as gate",
            lambda: ops.swiglu(x, x.to("meta")),
        ),
        (
            TypeError,
            "quadratic: out and req cannot be given while autograd records",
            lambda: ops.quadratic(tensor(2), out=x.double()),
        ),
        (
            ValueError,
            "batch_norm: moving_mean is changed in place",
            lambda: ops.batch_norm(tensor(3, 2), *[tensor(2)] * 4),
        ),
        (TypeError, "to_torch: op must be an Op", lambda: opbook.to_torch("quadratic")),
    ]:
        with raises(error, words):
            call()
    assert ops.swiglu(x.to("meta"), x.to("meta")).is_meta


def test_out_writes_in_place_and_autograd_notices(ops):
    x, total = tensor(3), torch.ones(3, dtype=torch.float64)
    y = (x * total).sum()
    assert ops.quadratic(x.detach(), b=2, out=total, req="add") is total and total.equal(1 + 2 * x)
    with raises(RuntimeError, "modified by an inplace operation"):
        y.backward()


def test_it_trains_while_pytorch_records_and_follows_manual_seed(ops):
    x, draws = tensor(200), []
    assert ops.dropout(x.detach()).equal(x)
    with torch.no_grad():
        assert ops.dropout(x).equal(x)
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws += [[ops.dropout(x).tolist(), ops.dropout(x).tolist()]]
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]


def test_forward_mode_and_second_gradients_are_never_silently_zero(ops):
    x = tensor(3)
    with forward_ad.dual_level(), raises(NotImplementedError, "softmax: has no forward-mode"):
        ops.softmax(forward_ad.make_dual(x.detach(), x.detach()))
    with raises(NotImplementedError, "softmax: has no forward-mode"):
        torch.func.jvp(ops.softmax, (x,), (x,))
    assert torch.autograd.gradgradcheck(ops.swiglu, [x, tensor(3, seed=1)])
    for op in (odd_ops.through_state(), odd_ops.through_hidden()):
        (dx,) = torch.autograd.grad(op(x).sum(), x, create_graph=True)
        assert dx.equal(2 * x)
        with raises(NotImplementedError, "cannot be differentiated"):
            (dx.sum() + x.sum()).backward()
        with raises(NotImplementedError, "cannot be differentiated"):
            torch.func.grad(lambda x, op=op: torch.func.grad(lambda x: op(x).sum())(x).sum())(x)


def test_a_loss_is_scaled_by_the_mean_of_the_incoming_gradient():
    x = tensor(4, dtype=torch.float32)
    scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.SGD([x], 0)
    scaler.scale(0.5 * odd_ops.loss()(x).sum()).backward()
    scaler.unscale_(optimizer)
    torch.testing.assert_close(x.grad, 0.5 * x)


def test_state_and_aux_are_carried(stateful):
    layer, x, count = stateful.counter.instance(), tensor(), torch.zeros((), dtype=torch.float64)
    assert [layer(x * 0).item() for _ in range(3)] == [1, 2, 3]
    odd_ops.counting_in_backward()(x, count).backward()
    assert count == 1
    square = odd_ops.through_state().instance()
    first, _ = square(x), square(2 * x)
    with raises(RuntimeError, "forward has run on that state again"):
        first.backward()


def test_autocast(ops):
    layer, x = torch.nn.Linear(4, 4), tensor(2, 4, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        half = layer(x)
        results = (
            ops.swiglu(half, half),
            ops.swiglu(half, x),
            ops.nearest_distance(half, half + 1),
            odd_ops.from_mxnet()(half, by=2),
        )
    assert [y.dtype for y in results] == [torch.bfloat16] + [torch.float32] * 3
    torch.testing.assert_close(results[1], functional.silu(half.float()) * x)
    sum(y.sum() for y in results).backward()
    assert layer.weight.grad.dtype == torch.float32 and layer.weight.grad.any()


@pytest.mark.parametrize("outer", [None, False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient_no_mask_and_no_aux(ops, reentrant, outer):
    op, results = odd_ops.counting_in_forward(), []

    def block(x, count):
        return op(ops.dropout(op(x, count)).sin(), count).sin()

    def checkpointed(x, count):
        return checkpoint(lambda x: block(x, count), x, use_reentrant=reentrant)

    def nested(x, count):
        return checkpoint(lambda x: checkpointed(x, count), x, use_reentrant=outer)

    for f in (block, checkpointed if outer is None else nested):
        torch.manual_seed(0)
        x, count = tensor(20), torch.ones((), dtype=torch.float64)
        y = f(f(x, count), count).sum()
        y.backward(retain_graph=True)
        y.backward()
        results.append((y, x.grad, count))
    torch.testing.assert_close(*results)
    with raises(
        NotImplementedError, "an instance with state cannot be used under activation checkpointing"
    ):
        checkpoint(odd_ops.through_state().instance(), tensor(2), use_reentrant=reentrant)


@pytest.mark.parametrize("name", ["batch_norm", "batch_norm_py"])
def test_a_module_keeps_buffers_as_pytorchs_own_does(ops, name):
    x, gamma, beta = tensor(50, 3), tensor(3, seed=1), tensor(3, seed=2)
    module = opbook.torch_module(getattr(ops, name), eps=1e-3)
    assert "eps=0.001" in repr(module)
    with torch.inference_mode():
        module.eval()(x, gamma, beta)
    assert_close(
        module.train()(x, gamma, beta).detach(),
        functional.batch_norm(x, None, None, gamma, beta, True, eps=1e-3).detach(),
    )
    assert_close(module.moving_mean, 0.1 * x.mean(0).detach())
    expected = functional.batch_norm(
        x, module.moving_mean, module.moving_var, gamma, beta, eps=1e-3
    )

    loaded = opbook.torch_module(getattr(ops, name), eps=1e-3)
    loaded.load_state_dict(module.state_dict())
    for twin in (loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(twin.eval()(x, gamma, beta), expected)
        assert not twin.train()(x, gamma, beta).equal(expected) and not twin.moving_mean.equal(
            module.moving_mean
        )
    moved = opbook.torch_module(getattr(ops, name)).float()
    moved.load_state_dict(module.state_dict())
    assert moved.moving_var.dtype == torch.float32


def test_memory_is_flat_when_a_parameter_changes_at_every_call(ops):
    x, sizes = tensor(3), []
    tracemalloc.start()
    for round_ in range(3):
        for i in range(500):
            ops.quadratic(x, a=round_ + i / 500).sum().backward()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 50_000


def test_an_exception_arrives_intact():
    with raises(ZeroDivisionError):
        simple_op(np.exp, lambda x, dy: 1 // 0)(tensor(2)).sum().backward()


def test_the_device_for_cuda_tensors_uses_the_current_stream(tmp_path, monkeypatch):
    """With no GPU: the tensors are the CPU's, and the "CUDA" kernel is plain C++ that checks its stream."""
    from opbook._hosts.torch import arrays

    source = (
        (NATIVE / "fake_ops.cc")
        .read_text()
        .replace('"fake")', '"cu" "da")')
        .replace('#include "fake_memory.h"', "#define Real(pointer) (pointer)")
    )
    (tmp_path / "pretended.cc").write_text(source)
    op, memory = (
        opbook.build(tmp_path / "pretended.cc").fake_square,
        arrays.NativeCudaMemory(torch.device("cpu")),
    )
    monkeypatch.setattr(arrays, "memory_of", lambda site, device: memory)
    monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=77)
    )
    x, total = tensor(9, dtype=torch.float32), torch.zeros(8)
    op(x[1::2], total[::2]).sum().backward()
    assert x.grad[1::2].equal(2 * x[1::2]) and total[::2].equal(x[1::2])
    assert op(x.detach(), x.detach().clone(), out=torch.ones(9), req="add").equal(1 + x * x)


@pytest.mark.parametrize("swapped", [0, 1])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_saved_tensor_that_is_given_another_shape_is_refused(declared, swapped, create_graph):
    leaves = [torch.ones(shape).double().requires_grad_() for shape in [(64, 1024), (1024,)]]
    y = declared.scale(*leaves)
    leaves[swapped].data = torch.ones([(2, 1024), (4,)][swapped]).double()
    with raises(ValueError, "scale: ", "must have shape"):
        torch.autograd.grad(y.sum(), leaves, create_graph=create_graph)
