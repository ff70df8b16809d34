"""Ops with the properties that hosts get wrong."""

import numpy as np
from helpers import python_op, simple_op

import opbook


def loss():
    """Its gradient is x, whatever comes in."""

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][...] = in_data[0]

    forward = lambda self, train, req, data, out, aux: self.assign(out[0], req[0], data[0] ** 2 / 2)
    return python_op("loss", forward, backward, need_top_grad_=False, __init__=lambda self: None)


def with_aux(forward, backward):
    return python_op(
        "with_aux",
        forward,
        backward,
        list_auxiliary_states=lambda self: ["count"],
        infer_shape=lambda self, shapes: (shapes, shapes, [[]]),
    )


def counting_in_forward():
    """x times the number of calls before this one. The factor reaches backward on self."""

    def forward(self, train, req, data, out, aux):
        self.factor = float(aux[0])
        out[0][...] = self.factor * data[0]
        aux[0] += 1

    return with_aux(
        forward,
        lambda self, req, dy, x, y, dx, aux: self.assign(dx[0], req[0], self.factor * dy[0]),
    )


def counting_in_backward():
    def backward(self, req, dy, x, y, dx, aux):
        dx[0][...] = dy[0]
        aux[0] += 1

    return with_aux(
        lambda self, train, req, data, out, aux: self.assign(out[0], req[0], data[0]), backward
    )


def secretly_random():
    return simple_op(lambda x: x * np.random.default_rng().random(x.shape), lambda x, dy: dy)


def through_state():
    """x squared. Backward declares no need of x, and finds it on self."""

    def forward(self, train, req, data, out, aux):
        self.x = data[0]
        out[0][...] = data[0] ** 2

    backward = lambda self, req, dy, x, y, dx, aux: self.assign(dx[0], req[0], 2 * self.x * dy[0])
    return python_op(
        "through_state", forward, backward, declare_backward_dependency=lambda self, dy, x, y: dy
    )


def through_hidden():
    """x squared. Backward reads only a hidden float64 copy of x."""

    def forward(self, train, req, data, out, aux):
        out[0][...], out[1][...] = data[0] ** 2, data[0]

    return python_op(
        "through_hidden",
        forward,
        lambda self, req, dy, x, y, dx, aux: self.assign(dx[0], req[0], 2 * y[1] * dy[0]),
        list_outputs=lambda self: ["y", "copy"],
        num_visible_outputs=lambda self: 1,
        infer_type=lambda self, types: (types, [types[0], np.float64]),
        declare_backward_dependency=lambda self, dy, x, y: [*dy, y[1]],
        state_is_cache=True,
    )


def resized(size):
    """The first size(n) of n numbers."""
    forward = lambda self, train, req, data, out, aux: self.assign(
        out[0], req[0], np.resize(data[0], len(out[0]))
    )
    return python_op(
        "resized", forward, infer_shape=lambda self, shapes: (shapes, [[size(*shapes[0])]])
    )


def from_mxnet():
    import opbook.mx as mx

    class Scale(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] * self.by)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.by)

    @mx.operator.register("old_scale")
    class Prop(mx.operator.CustomOpProp):
        def __init__(self, **given):
            super().__init__()
            self.by = float(given["by"])

        def create_operator(self, *_):
            op = Scale()
            op.by = self.by
            return op

    return opbook.get_op("old_scale")
