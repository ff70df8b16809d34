"""Loads the library that is its argument into MXNet 2, and prints a result and a gradient."""

import sys

import mxnet as mx

mx.library.load(sys.argv[1], verbose=False)

x = mx.nd.array([1, 2, 3])
x.attach_grad(grad_req="add")
for _ in range(2):
    with mx.autograd.record():
        y = mx.nd.book_quadratic(x, a=2, b=1)
    y.backward()
print((y.asnumpy().tolist(), x.grad.asnumpy().tolist()))
