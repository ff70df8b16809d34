"""Export from PyTorch, and run in a process that can import neither PyTorch nor opbook."""

import functools
import pickle
import subprocess
import sys
import tempfile

import torch

RUN = """
import pickle, sys
sys.modules["torch"] = sys.modules["opbook"] = None
import onnxruntime
model, libraries, calls = pickle.load(sys.stdin.buffer)
options, results = onnxruntime.SessionOptions(), []
for library in libraries:
    options.register_custom_ops_library(library)
session = onnxruntime.InferenceSession(model, options)
for arrays in calls:
    try:
        results.append(session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)}))
    except Exception as error:
        results.append(str(error))
pickle.dump(results, sys.stdout.buffer)
"""


@functools.cache
def library_for(source, *options):
    command = ["opbook", "build", "--for=onnxruntime", source, *options, "-o", tempfile.mkdtemp()]
    return subprocess.check_output([sys.executable, "-m", *command], text=True).strip()


def export(function, *arrays, **options):
    """Every size that the function leaves free is dynamic."""

    class Model(torch.nn.Module):
        def forward(self, tensors):
            return function(*tensors)

    tensors = [torch.tensor(x) for x in arrays]
    shapes = ([[torch.export.Dim.AUTO] * x.ndim for x in arrays],)
    model = Model().eval()
    return torch.onnx.export(
        model, (tensors,), dynamic_shapes=shapes, verbose=False, **options
    ).model_proto


def run(model, libraries, *calls):
    """The outputs of each call, or its error message."""
    given = pickle.dumps((model.SerializeToString(), libraries, calls))
    done = subprocess.run(
        [sys.executable, "-c", RUN], input=given, capture_output=True, timeout=120
    )
    if done.returncode:
        assert done.returncode == 1, done.stderr.decode()
        raise RuntimeError(done.stderr.decode())
    return pickle.loads(done.stdout)
