"""An executor's weights and aux arrays, as safetensors."""

import importlib
import json
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from opbook._arrays import as_array
from opbook._devices.device import CPU
from opbook._devices.find import to_host
from opbook._errors import LoadError
from opbook._graph.arguments import Arguments, device_for, inferred
from opbook._graph.graph import check_names
from opbook._saving import files
from opbook._types import Array, Spec


def _checksum(array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _left_out(arguments: Arguments, exclude: Collection[str], caller: str) -> set[str]:
    if isinstance(exclude, str) or not isinstance(exclude, Collection):
        raise TypeError(f"{caller}: exclude must be a list of names; got {exclude!r}")
    check_names(exclude, arguments.names, f"{caller}: exclude")
    return arguments.fed | set(exclude)


def save(arguments: Arguments, path: object, exclude: Collection[str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    file = files.as_path(path, "save")
    left_out = _left_out(arguments, exclude, "save")
    tensors = {}
    for name, value in (arguments.args | arguments.aux).items():
        if name not in left_out:
            array = to_host(as_array(value, f"save: {name}"))
            # safetensors reads an array's memory as if it were compact.
            tensors[name] = np.asarray(array, Spec.of(array).dtype, order="C")
    if "__metadata__" in tensors:
        raise ValueError("save: safetensors reserves the name '__metadata__'; rename that variable")
    inferred(arguments.heads, tensors, "save")
    metadata = {
        "format": files.CHECKPOINT_FORMAT,
        "version": str(files.CHECKPOINT_VERSION),
        "crc32": json.dumps({name: _checksum(array) for name, array in tensors.items()}),
        "data": json.dumps(
            [n for n in arguments.names if n not in tensors and n in arguments.grad_req]
        ),
    }
    try:
        files.write_atomically(file, lambda temporary: save_file(tensors, temporary, metadata))
    except SafetensorError as error:
        raise OSError(f"save: cannot write {file}: {error}") from None


def _read(file: Path, names: Collection[str]) -> tuple[dict[str, Array], set[str] | None]:
    """The arrays, and the names that the writer called data; None if opbook did not write it."""
    from safetensors import SafetensorError, safe_open

    importlib.import_module("ml_dtypes")  # It teaches NumPy the name "bfloat16".
    try:
        with safe_open(file, "numpy") as stored:
            metadata = stored.metadata() or {}
            is_ours = metadata.get("format") == files.CHECKPOINT_FORMAT
            if is_ours:
                version = metadata.get("version", "")
                files.check_version(
                    file, int(version) if version.isdecimal() else version, files.CHECKPOINT_VERSION
                )
            if extra := [name for name in stored.keys() if name not in names]:  # noqa: SIM118
                raise LoadError(
                    f"{file} does not fit: the graph has no variable {extra[0][:100]!r}"
                )
            arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if not is_ours:
            return arrays, None
        checksums, data = json.loads(metadata["crc32"]), set(json.loads(metadata["data"]))
        for name in {*checksums, *arrays}:
            if name not in arrays or checksums.get(name) != _checksum(arrays[name]):
                raise LoadError(f"{file} is damaged: the checksum of {name!r} does not match")
        return arrays, data
    except (
        SafetensorError,
        OSError,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
    ) as error:
        raise LoadError(f"{file} is damaged, or is not a checkpoint: {error}") from None


def _is_another_batch(saved: Spec, bound: Spec) -> bool:
    if not saved.shape or not bound.shape or saved.dtype != bound.dtype:
        return False
    return saved.shape[0] != bound.shape[0] and saved.shape[1:] == bound.shape[1:]


def load(arguments: Arguments, path: object, exclude: Collection[str]) -> None:
    file = files.existing_file(path, "load")
    left_out = _left_out(arguments, exclude, "load")
    arrays, data = _read(file, dict.fromkeys(arguments.names))
    bound = {n: as_array(a, f"load: {n}") for n, a in (arguments.args | arguments.aux).items()}

    for name in arguments.names:
        is_callers = name in arguments.grad_req and name not in arguments.made
        is_data = is_callers if data is None else name in data and name not in arguments.made
        if name not in arrays and name not in left_out and not is_data:
            raise LoadError(
                f"{file} lacks {name!r}. To keep its present value, name it in exclude="
            )
        if name in left_out:
            arrays.pop(name, None)
        elif name in arrays and name in bound:
            saved, own = Spec.of(arrays[name]), Spec.of(bound[name])
            # Data that was bound, and never passed to forward, was saved along with the weights.
            if is_callers and name in arguments.batched and _is_another_batch(saved, own):
                del arrays[name]
            elif saved != own:
                raise LoadError(f"{file} does not fit: {name!r} is {saved} there, but {own} here")
    try:
        graph = inferred(arguments.heads, bound | arrays, "load")
    except (TypeError, ValueError) as error:
        raise LoadError(f"{file} does not fit the graph: {error}") from None

    device = device_for(bound, "load")
    for name, array in arrays.items():
        if name in bound and (device is not CPU or bound[name].flags.writeable):
            device.copy(device.put(array), bound[name])
        else:
            bound[name] = device.put(np.require(array, requirements="W"))
    arguments.store(arguments.completed(bound, graph, "load"))
