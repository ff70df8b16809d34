"""A quantiser with a running range, written for MXNet 1.x."""

import mxnet as mx


class Quantise(mx.operator.CustomOp):
    def __init__(self, bits):
        self.levels = 2 ** (bits - 1) - 1

    def forward(self, is_train, req, in_data, out_data, aux):
        x, limit = in_data[0], aux[0]
        if is_train:
            limit[:] = mx.nd.maximum(limit, mx.nd.max(mx.nd.abs(x)))
        step = max(limit.asscalar(), 1e-8) / self.levels
        rounded = mx.nd.clip(mx.nd.round(x / step), -self.levels, self.levels)
        self.assign(out_data[0], req[0], rounded * step)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * (mx.nd.abs(in_data[0]) <= aux[0]))


@mx.operator.register("quantise")
class QuantiseProp(mx.operator.CustomOpProp):
    def __init__(self, bits):
        super().__init__(need_top_grad=True)
        self.bits = int(bits)

    def list_auxiliary_states(self):
        return ["limit"]

    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]], [[1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Quantise(self.bits)
