"""The simulator in a GPU's place, under the adapters' own code for a GPU.

The frameworks keep their arrays on the CPU, and the simulator runs the CUDA kernels on that memory.
"""

import contextlib
import ctypes
import functools
import subprocess

from helpers import CXX, NATIVE

from opbook._base import cache, driver
from opbook._devices.sim.device import SIM


class Simulated:
    kind, survives_fork = "sim", True
    mode, print, report, stream = SIM.mode, SIM.print, SIM.report, SIM.stream
    dlpack = property(lambda self: SIM.dlpack, lambda self, value: None)

    def current(self):
        return contextlib.nullcontext()

    def is_capturing(self):
        return SIM.is_capturing()


def for_torch(patch):
    from opbook._hosts.torch import arrays

    memory = arrays.NativeCudaMemory(arrays.CPU_DEVICE)
    memory.device = type("Gpu", (Simulated, arrays.TorchGpu), {})(arrays.CPU_DEVICE)
    patch.setattr(arrays, "memory_of", lambda call, _: arrays.HOST if call.runs_python else memory)
    patch.setattr(arrays, "PLAIN", ())  # It would take the tensors to the CPU's kernels.


@functools.cache
def _xla_shim():
    import jax

    from opbook._hosts.jax import custom_call

    source = NATIVE / "xla_as_gpu.cc"

    def fill(folder):
        flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-isystem", jax.ffi.include_dir()]
        subprocess.run([CXX, *flags, source, "-o", folder / "shim.so"], check=True)

    key = cache.digest([jax.__version__, cache.digest_files([source])])
    shim = ctypes.CDLL(str(cache.entry("tests", key, fill).folder / "shim.so"))
    shim.use_handler(custom_call.handlers().opbook_xla_cuda, ctypes.c_void_p(SIM.stream()))
    jax.ffi.register_ffi_target("as_gpu", jax.ffi.pycapsule(shim.handler), platform="cpu")
    return shim


def for_jax(patch):
    """Returns the library that counts what is allocated from XLA."""
    import jax

    from opbook._hosts.jax import custom_call, ffi, gpu

    shim = _xla_shim()
    jax.clear_caches()
    device = type("Gpu", (Simulated, gpu.XlaGpu), {"stream": gpu.XlaGpu.stream})
    patch.setattr(custom_call, "TARGET", "as_gpu")
    patch.setattr(custom_call, "XlaGpu", device)
    patch.setattr(ffi, "_is_on_a_gpu", lambda array: True)
    patch.setattr(driver, "copy", lambda to, source, size, stream: ctypes.memmove(to, source, size))
    patch.setattr(driver, "synchronize", lambda stream: None)
    return shim
