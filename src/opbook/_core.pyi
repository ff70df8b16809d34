"""The compiled runtime; see src/bindings. In inference, Ellipsis marks an absent array."""

from collections.abc import Callable as Function
from collections.abc import Sequence
from typing import Any, Self

class Param:
    name: str
    keyword: str
    doc: str
    type: int
    flags: int
    choices: list[str]
    default: Any
    expected: str
    sample: Any

class Library:
    name: str
    is_native: bool
    ops: dict[str, Definition]

class Definition:
    name: str
    doc: str
    library: Library
    params: list[Param]
    takes_list: bool
    has_state: bool
    attributes: list[tuple[str, str, Any]]

class Argument:
    name: str
    keyword: str
    optional: bool
    ignored: bool
    aux: bool
    initial_value: float
    pattern: str
    dtypes: list[str]

class Signature:
    inputs: list[Argument]
    outputs: list[Argument]
    num_visible: int
    list_start: int
    inplace: list[tuple[int, int]]
    scratch: bool
    random: bool
    handles_req: bool
    is_backward: bool
    is_loss: bool
    state_is_cache: bool

class Node:
    op: Definition
    wraps_backward: bool
    def backward(self) -> Node | None: ...
    def signature(self) -> Signature: ...
    def values(self) -> list[Any]: ...
    def texts(self) -> list[str]: ...
    def infer_shapes(self, shapes: list[Any]) -> list[Any]: ...
    def infer_dtypes(self, dtypes: list[Any]) -> list[Any]: ...
    def gradient(
        self, has_input: Sequence[bool], has_grad: Sequence[bool]
    ) -> tuple[list[tuple[Node, list[int], int]], list[int], int]: ...

class Callable:
    def __new__(cls, definition: Definition, instance: Node | None = None, /) -> Self: ...
    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any: ...
    def _parse(self, params: dict[str, Any], num_inputs: int, /) -> Node: ...

class State:
    def __init__(self, node: Node, /) -> None: ...

class Visit:
    train: bool
    key: int | None
    def __init__(self, train: bool, key: int | None, state: State | None, /) -> None: ...

class Workspace:
    nbytes: int

class Watch:
    def __init__(self, arrays: list[Any], /) -> None: ...
    def changed(self) -> int: ...

class Context:
    def fill_random(self, array: Any, normal: bool, stream: int, /) -> None: ...
    def scratch(self, nbytes: int, /) -> Any: ...
    def allocate_output(self, index: int, shape: Sequence[int], /) -> Any: ...

def load_library(path: bytes, name: str, shown: bytes, /) -> Library: ...
def builtin_library(folder: bytes, /) -> Library: ...
def find_op(name: str, /) -> Definition: ...
def define_op(
    module: str, name: str, doc: str, params: list[Any], attributes: dict[str, Any], /
) -> Definition: ...
def parsed_object(node: Node, /) -> Any: ...
def cpu_isa() -> str: ...
def best_build_of(path: bytes, /) -> bytes: ...
def as_shape(shape: Any, what: str, /) -> Any: ...
def as_dtype(dtype: Any, what: str, /) -> Any: ...
def call(node: Node, inputs: list[Any], out: Any, req: Any, visit: Visit, /) -> Any: ...
def invoke(
    node: Node,
    inputs: list[Any],
    outs: list[Any] | None,
    req: list[int] | None,
    visit: Visit,
    workspace: Workspace | None,
    /,
) -> list[Any]: ...
def default_train() -> bool: ...
def set_default_train(train: bool, /) -> bool: ...
def set_dispatch(function: Function[..., Any], /) -> None: ...
def set_tracer(trace: object, /) -> object: ...
def seed(seed: int, /) -> None: ...
def num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
