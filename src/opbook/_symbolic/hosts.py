"""This table is where hosts plug in. None is imported until one of its arrays is seen."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from opbook import _core


class Request(NamedTuple):
    """A request is a user's call, with its arguments sorted by src/bindings/callable.cc."""

    node: _core.Node
    inputs: list[Any]
    out: Any
    req: Any
    train: bool | None
    name: str | None
    key: Any
    state: _core.State | None
    device: Any

    def refuse_out(self, where: str, advice: str = "") -> None:
        is_write = self.req is None or (isinstance(self.req, str) and self.req == "write")
        if self.out is not None or not is_write:
            raise TypeError(
                f"{self.node.op.name}: out and req cannot be given {where}, where a call makes a "
                f"new value{advice}"
            )


#: A function that takes over a call.
Entry = Callable[[Request], Any]


class Host(NamedTuple):
    """A host is a framework that runs ops. Its adapter has ``as_function``, and maybe ``entry``."""

    adapter: str
    array_types: tuple[str, ...]  # A call on one of these classes of the package goes to ``entry``.


#: Each host, by the name of its package.
HOSTS = {
    "torch": Host("opbook._hosts.torch", ("Tensor",)),
    "jax": Host("opbook._hosts.jax", ("Array",)),
    "tvm": Host("opbook._hosts.tvm", ()),
    "tensorflow": Host("opbook._hosts.tensorflow", ("Tensor", "Variable")),
}

_entries: dict[type, Entry | None] = {}


def adapter(package: str) -> Any:
    return importlib.import_module(HOSTS[package].adapter)


def entry_for(value: object) -> Entry | None:
    """Return the entry of the host whose array this is, if any."""
    if type(value) not in _entries:
        entry = None
        for package, host in HOSTS.items():
            module = sys.modules.get(package)
            if module and any(isinstance(value, getattr(module, x)) for x in host.array_types):
                entry = adapter(package).entry
        _entries[type(value)] = entry
    return _entries[type(value)]
