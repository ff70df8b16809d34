"""This module is `opbook build`."""

import argparse
import shutil
from pathlib import Path

import opbook
from opbook._hosts.mxnet import build_for_mxnet
from opbook._hosts.onnxruntime import build_for_onnxruntime
from opbook._library.library import check_name


def _output_path(arguments: argparse.Namespace, name: str) -> Path:
    output: Path = (arguments.output or Path()).absolute()
    if output.is_dir():
        suffix = "" if arguments.host in ("cpu", "cuda") else f"_{arguments.host}"
        return output / f"lib{name}{suffix}.so"
    if output.suffix not in (".so", ".dylib"):
        raise ValueError(
            f"--output must be a folder that exists, or end in .so; got {arguments.output}"
        )
    return output


def build_library(arguments: argparse.Namespace) -> int:
    sources, host, verbose = arguments.sources, arguments.host, arguments.verbose
    first = sources[0].resolve()
    name = arguments.name or (first.name if first.is_dir() else first.stem)
    check_name("--name", name)
    output = _output_path(arguments, name)
    if host == "mxnet":
        files = {output.name: build_for_mxnet(sources, name, arguments.prefix, verbose)}
    elif arguments.prefix:
        raise ValueError("--prefix needs --for mxnet")
    elif host == "onnxruntime":
        files = build_for_onnxruntime(sources, name, output.name, verbose)
    else:
        files = {output.name: opbook.build(sources, name=name, device=host, verbose=verbose).path}
    for place, built in files.items():
        target = output.parent / place
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # Writing over a library would crash a process that has it.
        shutil.copy(built, target)
    print(output)
    return 0
