"""This module parses the command line."""

import argparse
import shlex
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import opbook
from opbook._cli import learn, sim
from opbook._cli.build import build_library
from opbook._cli.check_folder import CANNOT_RUN, check_folder
from opbook._cli.info import info
from opbook._cli.new import chapter_names, new_project
from opbook._devices.find import device_named


def _new(arguments: argparse.Namespace) -> int:
    package = new_project(arguments.folder, arguments.chapter, arguments.op)
    extras = "test" if arguments.op else "test,notebook"
    last = f"# then edit {arguments.op}.cc" if arguments.op else "jupyter lab notebook.ipynb"
    print(
        f"Made {arguments.folder}. Next:\n\n"
        f"  cd {shlex.quote(str(arguments.folder))}\n"
        f'  python -m pip install ".[{extras}]"  # then: import {package}\n'
        f"  python -m pytest\n  {last}"
    )
    return 0


def _check(arguments: argparse.Namespace) -> int:
    usage = arguments.parser.error
    if not arguments.folder.is_dir():
        usage(f"{arguments.folder} is not a folder")
    if arguments.seeds < 1:
        usage(f"--seeds must be at least 1; got {arguments.seeds}")
    try:
        device_named(arguments.device, "--device")
    except (ValueError, RuntimeError) as error:
        usage(str(error))
    return check_folder(arguments.folder, arguments.seeds, arguments.verbose, arguments.device)


def _info(arguments: argparse.Namespace) -> int:
    print(info())
    return 0


def make_parser() -> argparse.ArgumentParser:
    # No abbreviations, which a later option could make ambiguous.
    strict = partial(argparse.ArgumentParser, allow_abbrev=False)
    parser = strict(prog="opbook", description="Start, build and check tensor operators.")
    parser.add_argument("--version", action="version", version=f"opbook {opbook.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, parser_class=strict)  # type: ignore[call-overload]

    new = commands.add_parser("new", help="start a project: a blank one, or a copy of a chapter")
    new.set_defaults(run=_new)
    new.add_argument("folder", type=Path, help="a new folder, whose name the package takes")
    model = new.add_mutually_exclusive_group()
    model.add_argument("--op", help="make a blank project, with one op of this name")
    model.add_argument(
        "--from",
        dest="chapter",
        default="01_elementwise",
        help=f"one of {', '.join(chapter_names())}, or just its number (default: 01)",
    )

    build = commands.add_parser("build", help="compile an op library, and print its path")
    build.set_defaults(run=build_library)
    build.add_argument(
        "sources",
        type=Path,
        nargs="*",
        default=[Path()],
        help="files, or a project's folder (default: this one)",
    )
    build.add_argument("-o", "--output", type=Path, help="a file, or a folder (default: this one)")
    build.add_argument(
        "--for",
        dest="host",
        choices=["cpu", "cuda", "mxnet", "onnxruntime"],
        default="cpu",
        help="cuda adds the kernels for a GPU; mxnet makes a library for mx.library.load, and "
        "onnxruntime one for register_custom_ops_library",
    )
    build.add_argument("--name", help="the library's name (default: the folder's or the file's)")
    build.add_argument("--prefix", default="", help="for MXNet: what to put before each op's name")
    build.add_argument("-v", "--verbose", action="store_true", help="print each command")

    check = commands.add_parser(
        "check",
        help="build a folder's ops, and check each",
        epilog="Exit status: 0 all passed; 1 a check failed; 2 the folder could not be built or "
        "read; 3 nothing failed, but an op had no example, or no kernel for the device.",
    )
    check.set_defaults(run=_check, parser=check)
    check.add_argument("folder", type=Path, help="a project, with example calls in examples.py")
    check.add_argument("--seeds", type=int, default=1, help="how many seeds to try (default 1)")
    check.add_argument("--device", default="cpu", help="cpu (the default), sim, cuda or cuda:N")
    check.add_argument("-v", "--verbose", action="store_true", help="print each whole report")

    simulate = commands.add_parser("sim", help="run a CUDA program with no GPU, and check it")
    simulate.set_defaults(run=sim.simulate, parser=simulate)
    sim.add_arguments(simulate)

    learn.add_commands(commands.add_parser("learn", help="practice on graded exercises"))

    commands.add_parser(
        "info", help="show the compiler, CUDA and hosts that were found, and the installed ops"
    ).set_defaults(run=_info)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] != ["sim"]:
        return make_parser().parse_args(words)
    # argparse can neither hand on what follows --, nor keep a bare --json from taking a source.
    end = words.index("--") if "--" in words else len(words)
    own = ["--json=-" if word == "--json" else word for word in words[:end]]
    arguments, unknown = make_parser().parse_known_args(own)
    if unknown:
        arguments.parser.error(
            f"{unknown[0]} is no option here. nvcc's own go in NVCC_APPEND_FLAGS"
        )
    arguments.program_arguments = words[end + 1 :]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        return int(arguments.run(arguments))
    except (opbook.BuildError, opbook.LoadError, OSError, TypeError, ValueError) as error:
        print(f"opbook {arguments.command}: {error}", file=sys.stderr)
    except Exception:  # The folder's own Python failed.
        traceback.print_exc()
    return CANNOT_RUN
