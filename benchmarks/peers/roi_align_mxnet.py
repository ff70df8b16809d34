"""Runs in real MXNet. It saves one result, and then times a step for each line that it reads."""

import sys
import time

import mxnet as mx
import numpy as np

file, params = sys.argv[1], {"pooled_size": (7, 7), "spatial_scale": 1.0, "sample_ratio": 2}
with np.load(file) as arrays:
    data, rois, dy = (mx.nd.array(arrays[name]) for name in ("data", "rois", "dy"))
data.attach_grad()


def step() -> mx.nd.NDArray:
    with mx.autograd.record():
        y = mx.nd.contrib.ROIAlign(data, rois, **params)
    y.backward(dy)
    mx.nd.waitall()
    return y


np.savez(file, y=step().asnumpy(), dx=data.grad.asnumpy())
print("ready", flush=True)
for _ in sys.stdin:
    step()
    start = time.perf_counter()
    step()
    print(time.perf_counter() - start, flush=True)
