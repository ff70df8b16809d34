"""Write a tensor operator, build it in seconds, and prove it right."""

from opbook import _dispatch, cuda, ops, sim  # noqa: F401  (_dispatch hooks itself into the core)
from opbook._attrs import NodeAttrs
from opbook._build.build import build
from opbook._check.check import check
from opbook._check.report import CheckError, CheckReport
from opbook._custom.params import Field
from opbook._custom.protocol import CustomOp, CustomOpProp
from opbook._custom.register import register
from opbook._errors import BuildError, LoadError, PassError
from opbook._graph.executor import Executor
from opbook._graph.memory_plan import MemoryPlan
from opbook._graph.symbol import Symbol, Variable, group, load_graph
from opbook._graph.vjp import grad, vjp
from opbook._hosts.api import to_jax, to_torch, to_tvm, torch_module
from opbook._library import Library, get_op, load
from opbook._op import Instance, Op
from opbook._passes.editable import Graph, GraphNode
from opbook._passes.registry import Partitioner, register_partitioner, register_pass
from opbook._paths import get_cmake_dir, get_include, get_runtime_library
from opbook._random import seed
from opbook._registry.builder import OpBuilder, register_op, register_op_attr, unregister_op
from opbook._registry.functions import register_function
from opbook._registry.kernels import OpContext
from opbook._registry.relations import TensorType
from opbook._trace import Trace, trace

__version__ = "0.1.0"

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
    "to_torch",
    "to_tvm",
    "torch_module",
    "trace",
    "unregister_op",
    "vjp",
]
