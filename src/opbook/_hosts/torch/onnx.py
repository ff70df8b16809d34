"""Under torch.onnx.export, a call becomes a node that src/hosts/onnxruntime.cc can run."""

import sys
from typing import Any

import torch

from opbook._hosts.host_call import HostCall
from opbook._hosts.shapes import result_shapes
from opbook._hosts.torch import arrays, internals
from opbook._hosts.torch.library import TorchSizes
from opbook._library.identity import is_purely_native
from opbook._op.attrs import NodeAttrs

_FORMAT = 1


class _OnnxSizes(TorchSizes):
    """A size that depends on the data is None, until a node has been made to give it."""

    def unknown(self, op: str, output: str) -> Any:
        return None


def is_exporting() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()  # It is slow to import.


def _refuse_what_cannot_run(call: HostCall) -> None:
    op, problem = call.signature.op, None
    if internals.is_jit_tracing():
        problem = "is exported only by torch.onnx.export(dynamo=True)"
    elif internals.is_transformed():
        problem = "cannot be exported inside vmap or another transform of torch.func"
    elif not is_purely_native(op):
        problem = "is defined in Python, which ONNX Runtime does not have. Write it in C++"
    elif op.library.name == "opbook":
        problem = "is built in, so no library for ONNX Runtime has it. Use PyTorch's own op"
    elif call.train:
        problem = "is training, but is exported for inference only. Call model.eval() first"
    if problem:
        raise NotImplementedError(f"{op.name}: {problem}")


def _attributes(call: HostCall) -> dict[str, Any]:
    roles = [
        "-" if not is_there else "w" if i in call.signature.written else "r"
        for i, is_there in enumerate(call.present)
    ]
    params = zip(call.parsed.params().items(), NodeAttrs(call.parsed).dict.values(), strict=True)
    texts = {f"param_{name}": text for (name, value), text in params if value is not None}
    names = " ".join(call.parsed.params())
    return {"format": _FORMAT, "inputs": "".join(roles), "params": names, **texts}


def record(call: HostCall, tensors: list[Any], keys: list[Any]) -> list[Any]:
    """Return the visible outputs."""
    _refuse_what_cannot_run(call)
    signature, attributes = call.signature, _attributes(call)
    name = (
        f"opbook.{signature.op.library.name}::{signature.name}"  # a domain, and an operator in it
    )
    given = [x.detach() for x in tensors if x is not None] + keys

    def size_from_data(output: int, axis: int) -> Any:
        """The exporter removes this node, unless the model computes with the size."""
        which = attributes | {"size_of": output, "axis": axis}
        size = torch.onnx.ops.symbolic(name, given, which, dtype=torch.int64, shape=(), version=1)
        return size.item()

    abstracts = [None if x is None else arrays.abstract_of(x) for x in tensors]
    outputs: list[Any] = result_shapes(call, abstracts, _OnnxSizes())[: signature.num_visible]
    written = [tensors[i] for i in signature.written if call.present[i]]
    shapes = [
        [size_from_data(i, axis) if size is None else size for axis, size in enumerate(x.shape)]
        for i, x in enumerate(outputs)
    ]
    results = torch.onnx.ops.symbolic_multi_out(
        name,
        given,
        attributes,
        dtypes=[arrays.TORCH_DTYPES[x.dtype] for x in outputs] + [x.dtype for x in written],
        shapes=shapes + [list(x.shape) for x in written],
        version=1,
    )
    for tensor, new in zip(written, results[len(outputs) :], strict=True):
        tensor.copy_(new)
    return list(results[: len(outputs)])
