"""One PyTorch operator, ``torch.ops.opbook.run``, stands for any host call in a graph."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from opbook._hosts import host_call
from opbook._hosts.host_call import HostCall, is_concrete
from opbook._hosts.names import call_named, text_of
from opbook._hosts.shapes import Sizes, result_shapes
from opbook._hosts.torch import arrays, checkpoint, internals
from opbook._hosts.torch.arrays import TORCH_DTYPES

LIBRARY = torch.library.Library("opbook", "FRAGMENT")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
#: The second is the same operator, for a call that torch.compile must keep out of CUDA graphs.
OPERATORS = {"run": _TAGS, "run_uncaptured": (*_TAGS, torch.Tag.cudagraph_unsafe)}


class TorchSizes(Sizes):
    """These are PyTorch's SymInts."""

    host = "PyTorch"

    def key(self, size: Any) -> Hashable:
        return str(size.node.expr)

    def example(self, size: Any) -> int:
        return super().example(size) if size.node.hint is None else int(size.node.hint)

    def tie(self, first: Any, second: Any) -> None:
        internals.check_sizes(first == second)

    def fix(self, size: Any, op: str) -> int:
        return int(size)  # The graph is made again for another size.

    def unknown(self, op: str, output: str) -> Any:
        return torch.library.get_ctx().new_dynamic_size()


SIZES = TorchSizes()


def pack(operands: Sequence[Any], device: Any) -> list[Any]:
    """Return the operator's tensors. If a device is given, one more tensor shows it."""
    tensors = host_call.pack(
        operands, lambda x, shape: torch.empty(shape, dtype=TORCH_DTYPES[x.dtype], device=x.device)
    )
    return tensors if device is None else [*tensors, torch.empty(0, device=device)]


def unpack(call: HostCall, tensors: Sequence[Any]) -> tuple[list[Any], Any]:
    remaining = iter(tensors)
    return call.unpack(remaining, arrays.abstract_of), next((x.device for x in remaining), None)


def filled(results: Sequence[Any]) -> list[Any]:
    return [torch.empty(0) if result is None else result for result in results]


def empty_results(call: HostCall, operands: Sequence[Any], device: Any) -> list[Any]:
    device = device or arrays.device_among(operands)
    abstracts = [arrays.abstract_of(x) if is_concrete(x) else x for x in operands]
    return [
        abstract and torch.empty(abstract.shape, dtype=TORCH_DTYPES[abstract.dtype], device=device)
        for abstract in result_shapes(call, abstracts, SIZES)
    ]


def call_for(text: str) -> HostCall:
    """Find the call that the operator is about to run."""
    call = call_named(text)
    if not call.gradient_step:
        changes = call.train or bool(call.signature.written)
        checkpoint.warn_if_run_again(call, changes, "keep it out of checkpoints that are compiled")
    return call


def _run(text: str, tensors: Sequence[Any]) -> list[Any]:
    call = call_for(text)
    operands, device = unpack(call, tensors)
    return filled(arrays.run(call, operands, None, device))


def _fake(text: str, tensors: Sequence[Any]) -> list[Any]:
    call = call_named(text)
    return filled(empty_results(call, *unpack(call, tensors)))


def _can_be_replayed(call: HostCall) -> bool:
    """Say whether a CUDA graph of the call's launches would do all that the call does."""
    compares_aux = call.is_frozen and bool(call.aux)
    return not (call.has_key or call.runs_python or call.origin.signature.has_state or compares_aux)


def run(call: HostCall, operands: Sequence[Any], device: Any) -> list[Any]:
    """Through PyTorch's dispatcher, where whatever is tracing can see it."""
    operator = torch.ops.opbook.run if _can_be_replayed(call) else torch.ops.opbook.run_uncaptured
    results = operator.default(text_of(call), pack(operands, device))
    return [x if is_given else None for x, is_given in zip(results, call.has_result, strict=True)]


for _name, _tags in OPERATORS.items():
    LIBRARY.define(f"{_name}(str site, Tensor[] operands) -> Tensor[]", tags=_tags)
    LIBRARY.impl(_name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"opbook::{_name}", _fake, lib=LIBRARY)


# ---- An op that writes into its arguments ----
#
# As a pure function it would copy each of them, such as a whole key-value cache, at every call. So
# it is an operator that mutates. PyTorch lets such a one return no list, so it is given its
# outputs.


def _write(text: str, tensors: Sequence[Any], changed: Sequence[Any]) -> None:
    call, remaining = call_for(text), iter(changed)
    given = list(tensors)
    for i in call.aux:
        if call.present[i]:
            given.insert(sum(call.present[:i]), next(remaining))
    operands, _ = unpack(call, given)
    results = arrays.run(call, operands, None, in_place=True)
    for target, result in zip(remaining, results, strict=False):
        target.detach().copy_(result)
    torch.autograd.graph.increment_version(changed)


def write(call: HostCall, operands: Sequence[Any]) -> list[Any]:
    """Run a call that changes its operands in place, and return its outputs."""
    outputs = empty_results(call, operands, None)[: len(call.gives)]
    changed = [operands[i] for i in call.aux if call.present[i]]
    read = [None if i in call.aux else x for i, x in enumerate(operands)]
    operator = (
        torch.ops.opbook.write if _can_be_replayed(call) else torch.ops.opbook.write_uncaptured
    )
    operator.default(text_of(call), pack(read, None), [*changed, *outputs])
    return outputs


for _name, _tags in OPERATORS.items():
    _name = _name.replace("run", "write")
    LIBRARY.define(f"{_name}(str site, Tensor[] operands, Tensor(a!)[] changed) -> ()", tags=_tags)
    LIBRARY.impl(_name, _write, "CompositeExplicitAutograd")
    torch.library.register_fake(f"opbook::{_name}", lambda *arguments: None, lib=LIBRARY)
