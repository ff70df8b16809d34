import numpy as np
import odd_ops
import pytest
import tvm
from helpers import assert_close, howto, normal, raises
from routes import relax_module, run_relax
from tvm import relax

from opbook import register_op, to_tvm

N, M = (tvm.tirx.Var(name, "int64") for name in "nm")


def gradient_of(make, shape):
    return relax.transform.Gradient("main")(
        relax_module(lambda x: [relax.op.sum(make(x))], [(shape, "float64")])
    )


def test_it_is_a_relax_op_whose_type_is_inferred_with_symbolic_sizes(ops):
    def make(data, rois):
        return [to_tvm(ops.roi_align)(data, rois, pooled_size=(2, 3))]

    module = relax_module(make, [((1, M, 8, 8), "float32"), ((N, 5), "float32")])
    assert (
        "opbook.roi_align" in module.script()
        and str(module["main"].ret_ty) == 'R.Tensor((n, m, 2, 3), dtype="float32")'
    )
    data, rois = normal((1, 4, 8, 8), np.float32), np.abs(normal((7, 5), np.float32))
    rois[:, 0] = 0
    assert_close(
        run_relax(module, "main", data, rois)[0], ops.roi_align(data, rois, pooled_size=(2, 3))
    )


def test_gradients_with_symbolic_sizes(ops):
    concat, x = to_tvm(howto("concat_rows")), normal((3, 2))
    module = gradient_of(lambda x: to_tvm(ops.quadratic_py)(concat(x, x), a=1), (N, 2))
    assert_close(run_relax(module, "main_adjoint", x)[1], 4 * x)


def test_arithmetic_in_a_shape_pattern_stays_symbolic():
    builder = register_op("every_other").set_attr("FInputShapes", ["(n, 2 * d)"])
    builder.set_attr("FOutputShapes", ["(n / 2, d)"])
    builder.set_attr("FCompute", lambda attrs, ctx, x, req, y: np.copyto(y[0], x[0][1::2, ::2]))
    module = relax_module(lambda x: [to_tvm(builder.op)(x)], [((N, M), "float64")])
    for x in (normal((7, 4)), normal((4, 6))):
        assert_close(run_relax(module, "main", x)[0], x[1::2, ::2])


def test_a_loss_is_scaled():
    module = gradient_of(lambda x: to_tvm(odd_ops.loss())(x) * relax.const(3.0, "float64"), (4,))
    assert_close(run_relax(module, "main_adjoint", normal(4))[1], 3 * normal(4))


def test_a_key_is_an_argument(ops):
    module = relax_module(
        lambda x, key: [to_tvm(ops.dropout)(x, key=key, train=True)],
        [((50,), "float32"), ((), "int64")],
    )
    ones = np.ones(50, np.float32)
    assert_close(
        run_relax(module, "main", ones, np.array(9))[0], ops.dropout(ones, key=9, train=True)
    )


def second_gradient(op):
    first = gradient_of(op, (3,))["main_adjoint"]
    blocks = relax.BlockBuilder()
    (block,) = first.body.blocks
    with blocks.function("main", list(first.params)):
        with blocks.dataflow():
            for binding in block.bindings:
                blocks.emit_normalized(binding)
            total = blocks.emit_output(relax.op.sum(block.bindings[-1].var))
        blocks.emit_func_output(total)
    return run_relax(relax.transform.Gradient("main")(blocks.get()), "main_adjoint", normal(3))[1]


def test_a_second_gradient_is_right_or_refused(ops):
    assert_close(second_gradient(lambda x: to_tvm(ops.quadratic)(x, a=3)), np.full(3, 6))
    for op in (odd_ops.through_state(), odd_ops.through_hidden()):
        with raises(RuntimeError, "cannot be differentiated"):
            second_gradient(to_tvm(op))


@pytest.mark.parametrize(
    ("make", "shape", "error", "words"),
    [
        (
            lambda ops, x: to_tvm(ops.swiglu)(x, relax.op.permute_dims(x)),
            (2, 3),
            ValueError,
            "swiglu: up must have shape (2, 3)",
        ),
        (
            lambda ops, x: to_tvm(ops.dropout)(x),
            (2,),
            TypeError,
            "dropout: is random, so it needs key=",
        ),
        (
            lambda ops, x: to_tvm(ops.quadratic)(np.ones(2)),
            (2,),
            TypeError,
            "data must be a Relax expression",
        ),
        (
            lambda ops, x: to_tvm(howto("nms"))(x, relax.op.sum(x, 1)),
            (2, 4),
            RuntimeError,
            "depends on the data",
        ),
        (
            lambda ops, x: to_tvm(odd_ops.resized(lambda n: min(n, 100)))(x),
            (N,),
            RuntimeError,
            "must be a number",
        ),
        (
            lambda ops, x: to_tvm(odd_ops.through_state().instance())(x),
            (2,),
            NotImplementedError,
            "an instance with state",
        ),
    ],
)
def test_refusals(ops, make, shape, error, words):
    with raises(error, words):
        relax_module(lambda x: [make(ops, x)], [(shape, "float32")])
