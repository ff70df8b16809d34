"""This module views tensors as a device's arrays, and back, with no copy."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from opbook import _core
from opbook._base.abi import DTYPES, FLOAT8S
from opbook._base.types import Array, Shape, Spec
from opbook._devices.device import CPU, CudaDevice, Device
from opbook._devices.find import Placed
from opbook._devices.gpu import Gpu, gpu
from opbook._hosts.host_call import AbstractArray, HostCall, is_concrete
from opbook._hosts.torch import internals

# torch.from_numpy does not take these, so each passes as integers of its size.
_AS_BITS = {np.dtype(ml_dtypes.bfloat16): "int16"} | dict.fromkeys(map(np.dtype, FLOAT8S), "int8")
_CONTIGUOUS = torch.contiguous_format
PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
CPU_DEVICE = torch.device("cpu")
NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in DTYPES}
TORCH_DTYPES = {dtype: theirs for theirs, dtype in NUMPY_DTYPES.items()}


def abstract_of(tensor: Any) -> AbstractArray:
    return AbstractArray(tuple(tensor.shape), NUMPY_DTYPES[tensor.dtype], tensor.device)


def _view_detached(tensor: Any) -> Array:
    array: Array = _core.view(tensor.detach())
    return array


#: NumPy's view of a tensor. Without DLPack's C interface, one that requires grad is not given out.
view = _core.view if hasattr(torch.Tensor, "__dlpack_c_exchange_api__") else _view_detached


def plain_views(values: Sequence[Any]) -> list[Any] | None:
    """Return NumPy's views, if all are plain tensors on the CPU and no mode or transform is on."""
    if (
        internals.is_transformed()
        or internals.count_dispatch_modes()
        or internals.is_jit_tracing()
        or internals.is_autocast_enabled()
        or internals.is_in_forward_mode()
    ):
        return None
    views = []
    try:
        for x in values:
            if type(x) not in PLAIN or not x.is_cpu or x.is_neg() or internals.is_zero_tensor(x):
                return None
            views.append(view(x))
    except (TypeError, RuntimeError, BufferError):
        return None
    return views


def tensor_of(array: Array) -> Any:
    if array.dtype not in _AS_BITS:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(_AS_BITS[array.dtype]))
    return bits.view(TORCH_DTYPES[array.dtype]).detach()


def resolved(tensor: Any) -> Any:
    """A tensor may be lazily negated, or lazily zero, and its memory does not say so."""
    return tensor.clone() if tensor.is_neg() or internals.is_zero_tensor(tensor) else tensor


class CudaTensor(Placed):
    """This class describes a tensor as the runtime expects of a device's array."""

    def __init__(self, tensor: Any, place: CudaDevice) -> None:
        self.tensor, self.place = tensor, place
        self.shape, self.dtype = tuple(tensor.shape), NUMPY_DTYPES[tensor.dtype]
        self.strides = tuple(stride * self.dtype.itemsize for stride in tensor.stride())

    def fill(self, value: float) -> None:
        self.tensor.fill_(value)

    def copy(self) -> "CudaTensor":
        return CudaTensor(self.tensor.clone(), self.place)


class TorchGpu(CudaDevice):
    """This device is a GPU, with PyTorch's allocator and its current stream."""

    kind = "cuda"
    survives_fork = False

    def __init__(self, device: Any) -> None:
        self._device = device
        self.name = str(device)
        self.arrays = f"a tensor on {device}"
        self.dlpack = (2, device.index or 0)

    def current(self) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any] = torch.cuda.device(self._device)
        return scope

    def stream(self) -> int:
        return int(torch.cuda.current_stream(self._device).cuda_stream)

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def address(self, array: CudaTensor) -> int:
        return int(array.tensor.data_ptr())

    def empty(self, shape: Shape, dtype: Any) -> CudaTensor:
        return CudaTensor(
            torch.empty(shape, dtype=TORCH_DTYPES[np.dtype(dtype)], device=self._device), self
        )

    def full(self, spec: Spec, value: float) -> CudaTensor:
        assert spec.shape is not None
        array = self.empty(spec.shape, spec.dtype)
        array.fill(np.asarray(value).item())
        return array

    def put(self, array: Array) -> CudaTensor:
        return CudaTensor(tensor_of(np.array(array, order="C")).to(self._device), self)

    def get(self, array: CudaTensor) -> Array:
        return np.asarray(_core.view(array.tensor.cpu()))

    def copy(self, source: CudaTensor, target: CudaTensor) -> None:
        target.tensor.copy_(source.tensor)

    def add(self, source: CudaTensor, target: CudaTensor) -> None:
        target.tensor.add_(source.tensor)


class Memory:
    """This class shows the CPU's tensors to kernels. Its subclasses show a GPU's."""

    device: Device = CPU

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def array(self, tensor: Any) -> Any:
        return view(resolved(tensor))

    def tensor(self, array: Any) -> Any:
        return tensor_of(array)


class NativeCudaMemory(Memory):
    """A C++ op needs only the addresses of a GPU's tensors."""

    device: TorchGpu

    def __init__(self, device: Any) -> None:
        self.device = TorchGpu(device)

    def array(self, tensor: Any) -> CudaTensor:
        return CudaTensor(resolved(tensor).detach(), self.device)

    def tensor(self, array: CudaTensor) -> Any:
        return array.tensor


class CupyMemory(Memory):
    """A Python op needs arrays that NumPy's functions take. They work in PyTorch's stream."""

    device: Gpu

    def __init__(self, device: Any) -> None:
        self._host, self.device = TorchGpu(device), gpu(device.index)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.device.working_for(self._host)

    def array(self, tensor: Any) -> Any:
        described = CudaTensor(resolved(tensor).detach(), self._host)
        return self.device.view(self._host.address(described), described)

    def tensor(self, array: Any) -> Any:
        return torch.from_dlpack(array)


HOST = Memory()


@functools.cache
def _cuda_memory(device: Any, is_python: bool) -> Memory:
    return CupyMemory(device) if is_python else NativeCudaMemory(device)


def memory_of(call: HostCall, device: Any) -> Memory:
    if device is None or device == CPU_DEVICE or device.type == "cpu":  # The last is slow.
        return HOST
    if device.type != "cuda":
        raise NotImplementedError(
            f"{call.signature.name}: tensors must be on the CPU or on CUDA; got {device}"
        )
    return _cuda_memory(device, call.runs_python)


def device_among(operands: Sequence[Any]) -> Any:
    for x in operands:
        if x is not None:
            return x.device
    return None


# For each aux tensor, what Python ops are given in its place: the same one at every call.
_stand_ins = WeakIdKeyDictionary()


def _stand_in(aux: Any) -> Any:
    old = _stand_ins.get(aux)
    if old is None or abstract_of(old) != abstract_of(aux):
        with torch.inference_mode(False):
            old = _stand_ins[aux] = torch.empty(aux.shape, dtype=aux.dtype, device=aux.device)
    return old.copy_(aux.detach())


@contextlib.contextmanager
def lent(
    call: HostCall, tensors: Sequence[Any], outs: Sequence[Any] = (), in_place: bool = False
) -> Iterator[list[Any]]:
    """The tensors and then the outs, as the op may use them.

    A Python op may keep its arrays, and a tensor's memory can be freed while the tensor lives. So
    it gets copies, and those that it writes are copied back.
    """
    given = [*tensors, *outs]
    if not call.runs_python:
        yield given
        return
    aux = call.aux if call.is_carried or in_place else []
    own = given.copy()
    for i, x in enumerate(given):
        if isinstance(x, torch.Tensor):
            is_state = i in aux and i not in call.signature.written
            own[i] = _stand_in(x) if is_state else x.detach().clone(memory_format=_CONTIGUOUS)
    yield own
    for i in [*aux, *range(len(tensors), len(given))]:
        if given[i] is not None:
            given[i].data.copy_(own[i])


def run(
    call: HostCall,
    operands: Sequence[Any],
    context: _core.CallContext | None,
    device: Any = None,
    in_place: bool = False,
) -> list[Any]:
    """Run on tensors that have memory."""
    end = len(operands) - call.has_key
    memory = memory_of(call, device or device_among(operands[:end]))
    with memory.scope(), lent(call, operands[:end], (), in_place) as tensors:
        arrays = [memory.array(x) if is_concrete(x) else x for x in tensors]
        arrays += map(HOST.array, operands[end:])
        results = call.run(arrays, memory.device, context, in_place=in_place)
        return [None if array is None else memory.tensor(array) for array in results]
