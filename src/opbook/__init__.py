"""opbook lets you write a tensor operator, build it in seconds, and prove it right."""

from opbook import _pickling, cuda, ops, sim  # noqa: F401  (_pickling registers with copyreg)
from opbook._base.errors import BuildError, LoadError, PassError
from opbook._base.paths import get_cmake_dir, get_include, get_runtime_library
from opbook._base.random import seed
from opbook._check.check import check
from opbook._check.report import CheckError, CheckReport
from opbook._custom.params import Field
from opbook._custom.protocol import CustomOp, CustomOpProp
from opbook._custom.register import register
from opbook._executor.executor import Executor
from opbook._executor.memory_report import MemoryPlan
from opbook._hosts.api import to_jax, to_tensorflow, to_torch, to_tvm, torch_module
from opbook._library.build import build
from opbook._library.library import Library, get_op, load
from opbook._op.attrs import NodeAttrs
from opbook._op.op import Instance, Op
from opbook._op.trace import Trace, trace
from opbook._passes.apply import load_graph
from opbook._passes.editable import Graph, GraphNode
from opbook._passes.registry import Partitioner, register_partitioner, register_pass
from opbook._registry.builder import OpBuilder, register_op, register_op_attr, unregister_op
from opbook._registry.functions import register_function
from opbook._registry.kernels import OpContext
from opbook._registry.relations import TensorType
from opbook._symbolic import dispatch as _dispatch  # noqa: F401  (it hooks itself into the core)
from opbook._symbolic.symbol import Symbol, Variable, group
from opbook._symbolic.vjp import grad, jvp, vjp

__version__ = "0.2.0"

__all__ = [
    "BuildError",
    "CheckError",
    "CheckReport",
    "CustomOp",
    "CustomOpProp",
    "Executor",
    "Field",
    "Graph",
    "GraphNode",
    "Instance",
    "Library",
    "LoadError",
    "MemoryPlan",
    "NodeAttrs",
    "Op",
    "OpBuilder",
    "OpContext",
    "Partitioner",
    "PassError",
    "Symbol",
    "TensorType",
    "Trace",
    "Variable",
    "build",
    "check",
    "cuda",
    "get_cmake_dir",
    "get_include",
    "get_op",
    "get_runtime_library",
    "grad",
    "group",
    "jvp",
    "load",
    "load_graph",
    "ops",
    "register",
    "register_function",
    "register_op",
    "register_op_attr",
    "register_partitioner",
    "register_pass",
    "seed",
    "sim",
    "to_jax",
    "to_tensorflow",
    "to_torch",
    "to_tvm",
    "torch_module",
    "trace",
    "unregister_op",
    "vjp",
]
