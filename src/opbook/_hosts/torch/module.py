"""torch_module: an instance as an nn.Module."""

from collections.abc import Callable
from typing import Any, Self

import torch

from opbook._hosts.torch.arrays import NUMPY_DTYPES, TORCH_DTYPES
from opbook._hosts.torch.traceable import TARGETS, TorchOp
from opbook._op import Instance
from opbook._types import Spec

_STAND_IN = "_until_first_call"


def _first_aux(key: str, inputs: Any, named: dict[str, Any]) -> list[Any]:
    """The aux arrays that go with these inputs, at their initial values."""
    instance = TARGETS[key]
    assert isinstance(instance, Instance)
    facts, positional = instance._form.facts, iter(inputs)
    given = [None if a.aux else next(positional, named.get(a.keyword)) for a in facts.inputs]
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    is_autocast = torch._C._is_any_autocast_enabled()

    def spec(x: Any) -> Spec:
        dtype = (
            torch.float32 if is_autocast and x.dtype in (torch.float16, torch.bfloat16) else x.dtype
        )
        return Spec(tuple(map(int, x.shape)), NUMPY_DTYPES.get(dtype))

    known = [
        spec(x) if isinstance(x, torch.Tensor) else None if x is None and not a.aux else Spec()
        for x, a in zip(given, facts.inputs, strict=True)
    ]
    made = []
    for argument, found in zip(
        facts.inputs, instance._form.infer(known + [Spec()] * len(facts.outputs)), strict=False
    ):
        if not argument.aux:
            continue
        if found is None or found.dtype is None or not found.known:
            raise ValueError(
                f"{facts.name}: the shape and dtype of {argument.name} do not follow from the "
                f"inputs; got {found}. Set that buffer yourself"
            )
        # A buffer outlives the mode of the call that makes it.
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            made.append(
                torch.full(
                    found.shape,
                    argument.initial_value,
                    dtype=TORCH_DTYPES[found.dtype],
                    device=tensors[0].device if tensors else None,
                )
            )
    return made


_first_aux = torch.compiler.allow_in_graph(_first_aux)


class OpModule(torch.nn.Module):
    def __init__(self, instance: Instance) -> None:
        super().__init__()
        self._function = TorchOp(instance)
        # For each aux array, its keyword and the name of its buffer.
        self._aux: dict[str, str] = {}
        for argument in instance._form.facts.inputs:
            if argument.aux:
                name = argument.name.replace(".", "_")
                self._aux[argument.keyword] = name = name + "_" * hasattr(self, name)
                self.register_buffer(name, None)
        # DistributedDataParallel never shares buffers if the model had none when it was wrapped.
        if self._aux:
            self.register_buffer(_STAND_IN, torch.empty(0), persistent=False)
        # What `to` has done so far, for buffers that are yet to be loaded.
        self._moved: Any = None

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        if any(getattr(self, name) is None for name in self._aux.values()):
            for name, tensor in zip(
                self._aux.values(), _first_aux(self._function.key, inputs, keywords), strict=True
            ):
                if getattr(self, name) is None:
                    self._buffers[name] = tensor
            self._buffers[_STAND_IN] = None
        aux = {keyword: getattr(self, name) for keyword, name in self._aux.items()}
        return self._function(*inputs, **{"train": self.training, **keywords}, **aux)

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Self:
        probes = self._moved or {dtype: torch.empty(0, dtype=dtype) for dtype in NUMPY_DTYPES}
        self._moved = {dtype: fn(probe) for dtype, probe in probes.items()}
        super()._apply(fn, recurse)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in self._aux.values():
            saved = state_dict.get(prefix + name)
            if getattr(self, name) is None and isinstance(saved, torch.Tensor):
                self._buffers[name] = (
                    (self._moved or {}).get(saved.dtype, saved).new_empty(saved.shape)
                )
                self._buffers[_STAND_IN] = None
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def extra_repr(self) -> str:
        return repr(self._function._op).removeprefix("<instance of ").removesuffix(">")
