"""This module has the private names of PyTorch's that the host uses. Check a new version here.

A name that has gone fails when this module is imported. The search for checkpoints could fail
silently, so it is tried on a small case before it is believed.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import torch
from torch._C import _functorch
from torch._C._dynamo import eval_frame
from torch._library.custom_ops import CustomOpDef
from torch.autograd import forward_ad
from torch.utils import checkpoint as checkpointing

is_transformed = torch._C._are_functorch_transforms_active
is_jit_tracing = torch._C._get_tracing_state
count_dispatch_modes = torch._C._len_torch_dispatch_stack
is_autocast_enabled = torch._C._is_any_autocast_enabled
is_zero_tensor = torch.Tensor._is_zerotensor
is_wrapped = _functorch.is_functorch_wrapped_tensor
without_transforms = torch._C._DisableFuncTorch
below_autograd = torch._C._AutoDispatchBelowAutograd
check_sizes = torch._check
#: The number of the backward pass that is running, or -1.
backward_pass_id = torch._C._current_graph_task_id
#: It is false inside the forward of an autograd Function, and in inference mode.
is_forward_grad_enabled = torch._C._is_fwd_grad_enabled
forward_grad_enabled = forward_ad._set_fwd_grad_enabled

_JVP = _functorch.TransformType.Jvp
_DIFFERENTIATING = (_functorch.TransformType.Grad, _JVP)
_top_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_Region = checkpointing._CheckpointFrame
_FIRST_RUN = checkpointing.CheckpointFunction.forward.__code__
_SECOND_RUN = checkpointing.CheckpointFunction.backward.__code__


def forward_level() -> int:
    level: int = forward_ad._current_level
    return level


def is_in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


@contextlib.contextmanager
def at_forward_level(level: int) -> Iterator[None]:
    """A graph from Dynamo enters forward mode in C++ alone, which leaves Python's level behind."""
    before, forward_ad._current_level = forward_ad._current_level, level
    try:
        yield
    finally:
        forward_ad._current_level = before


def in_forward_mode_if_under_jvp() -> contextlib.AbstractContextManager[None]:
    """A backward pass in such a graph is not at any level that Dynamo saw."""
    is_under = any(level.key() == _JVP for level in _functorch.get_interpreter_stack())
    return at_forward_level(0 if is_under else forward_level())


def is_transform_differentiating() -> bool:
    return any(level.key() in _DIFFERENTIATING for level in _functorch.get_interpreter_stack())


def unwrapped(tensor: Any) -> Any:
    """The tensor beneath all of torch.func's wrappers."""
    while is_wrapped(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def is_legacy_batched(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and _functorch.is_legacy_batchedtensor(value)


@contextlib.contextmanager
def outside_legacy_vmap() -> Iterator[tuple[Callable[..., Any], Callable[..., Any]]]:
    """Give functions that show the innermost batch as a tensor's first axis, and hide it again."""
    level = torch._C._vmapmode_decrement_nesting() + 1
    try:
        yield (
            lambda x: torch._remove_batch_dim(x, level, 1, 0),
            lambda x, axis: torch._add_batch_dim(x, axis, level),
        )
    finally:
        torch._C._vmapmode_increment_nesting()


def keep_from_dynamo(function: Callable[..., Any]) -> None:
    """Neither the function nor anything that it calls is compiled, and it runs no slower."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


class Checkable(CustomOpDef):
    """torch.library.opcheck takes this callable. It must have an ``overload``."""

    @property
    def _opoverload(self) -> Any:
        return self.overload


class HookedModule(torch.nn.Module):
    """This module hears of conversions, such as ``to``, and of saving and loading."""

    def converting(self, convert: Callable[[Any], Any]) -> None: ...
    def saved(self, state: dict[str, Any], prefix: str) -> None: ...
    def loading(self, state: dict[str, Any], prefix: str) -> None: ...

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Self:
        self.converting(fn)
        super()._apply(fn, recurse)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        self.saved(destination, prefix)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        self.loading(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class Checkpoint(NamedTuple):
    """This class stands for a checkpointed function that is running now."""

    token: Any  # the same object in both runs
    is_second_run: bool


def _regions_among(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, _Region)]


def _search_stack() -> Iterator[Checkpoint]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals is not vars(checkpointing):
            continue
        code, names = frame.f_code, frame.f_locals
        if code is _FIRST_RUN or (code is _SECOND_RUN and "outputs" not in names):
            yield Checkpoint(names[code.co_varnames[0]], code is _SECOND_RUN)
        # Without use_reentrant, the first run is inside a generator, and the second inside a hook.
        if code.co_name == "unpack_hook":
            yield from (Checkpoint(region, True) for region in _regions_among(names.values()))
        for value in names.values():
            if isinstance(value, types.GeneratorType) and value.gi_frame:
                regions = _regions_among(value.gi_frame.f_locals.values())
                yield from (Checkpoint(region, False) for region in regions)


def _search() -> list[Checkpoint]:
    found = list(_search_stack())
    # torch.distributed's composable checkpoint is not on the stack, but its hooks are in force.
    pack = (_top_saved_tensor_hooks(True) or [None])[0]
    if getattr(pack, "__module__", None) == checkpointing.__name__:
        hooked = _regions_among(cell.cell_contents for cell in pack.__closure__ or ())
        found[:0] = [Checkpoint(r, False) for r in hooked if Checkpoint(r, False) not in found]
    return found


def _sees_both_runs(reentrant: bool) -> bool:
    seen = []

    def function(x: Any) -> Any:
        seen.append(_search())
        return x.exp()

    x = torch.zeros((), device="cpu", requires_grad=True)
    checkpointing.checkpoint(
        function, x, use_reentrant=reentrant, preserve_rng_state=False
    ).backward()
    return bool(seen[0]) and seen == [[(seen[0][0].token, again)] for again in (False, True)]


@functools.cache
def _is_search_sound() -> bool:
    with ThreadPoolExecutor(1) as fresh_thread:  # It has none of the caller's modes and hooks.
        return all(fresh_thread.map(_sees_both_runs, (False, True)))


def open_checkpoints(op: str) -> list[Checkpoint]:
    """The checkpoints that the caller is in, innermost first. PyTorch offers no way to ask."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals is not vars(checkpointing):
        frame = frame.f_back
    if not frame and not _top_saved_tensor_hooks(True):
        return []
    if not _is_search_sound():
        raise RuntimeError(
            f"{op}: cannot run under activation checkpointing in PyTorch {torch.__version__}, "
            "whose two runs this opbook cannot tell apart. Upgrade opbook, or call the op outside"
        )
    return _search()
