"""A text that changes whenever an op's code may have, for caches and for other processes."""

import os
from pathlib import Path

from opbook import _core
from opbook._build import cache
from opbook._devices.kernels import COMPOSED

_DIGESTS: dict[_core.Definition | _core.Library, str] = {}


def library_digest(library: _core.Library) -> str:
    if library not in _DIGESTS:
        file = Path(os.fsdecode(library.path))
        _DIGESTS[library] = cache.digest_files([file]) if file.exists() else os.urandom(12).hex()
    return _DIGESTS[library]


def is_purely_native(op: _core.Definition) -> bool:
    return op.library.is_native and op not in COMPOSED


def digest(op: _core.Definition) -> str:
    """Python code can depend on anything, so each definition of it counts as new."""
    if is_purely_native(op):
        return library_digest(op.library)
    return _DIGESTS.get(op) or _DIGESTS.setdefault(op, os.urandom(12).hex())
