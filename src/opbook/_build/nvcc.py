"""This module finds nvcc, and compiles a source with it."""

import functools
import itertools
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opbook._base import cache
from opbook._base.errors import BuildError
from opbook._base.jobs import in_parallel, run
from opbook._build import host_calls, inputs, progress
from opbook._build.diagnose import explain
from opbook._build.objects import homes_of, relative_file_macro
from opbook._build.project import Project
from opbook._build.scan import Scan
from opbook._build.toolchain import Toolchain

HOW_TO_GET = (
    "Install the CUDA toolkit, or pip install 'cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.*'"
)
REPORT = "resources.txt"
HOME = "home.txt"

# Without the -Werror, device code that calls a host function compiles, and stores nothing.
_FLAGS = ["--extended-lambda", "-Werror", "cross-execution-space-call"]
# So does a call of a constexpr one, such as floor of an integer, unless that is allowed.
_FLAGS += ["--expt-relaxed-constexpr"]
LIBRARY_FLAGS = ("-fPIC", "-fvisibility=hidden")


def _find_packaged_nvcc() -> str | None:
    """Look in PyPI's packages, conda's environment and CUDA_HOME."""
    from cuda.pathfinder import find_nvidia_binary_utility  # With nvcc on PATH, it may be missing.

    return find_nvidia_binary_utility("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def find_nvcc() -> str | None:
    chosen = os.environ.get("OPBOOK_NVCC")
    if not chosen:
        return shutil.which("nvcc") or _find_packaged_nvcc()
    if chosen != "none" and not shutil.which(chosen):
        raise BuildError(f"OPBOOK_NVCC must be the path of nvcc, or 'none'; got {chosen!r}")
    return None if chosen == "none" else os.path.abspath(str(shutil.which(chosen)))


@functools.cache
def known_architectures(path: str) -> list[int]:
    listed = run([path, "--list-gpu-arch"]).stdout
    return [int(number) for number in re.findall(r"compute_(\d+)", listed)]


def code_flags(names: Sequence[str]) -> list[str]:
    """Ask for machine code for each architecture, and for the last one's PTX."""
    code = [f"-gencode=arch=compute_{name},code=sm_{name}" for name in names]
    return [*code, f"-gencode=arch=compute_{names[-1]},code=compute_{names[-1]}"]


@functools.cache
def _describe(path: str, modified: float) -> tuple[str, list[str]]:
    """The version, and the toolkit's library folders."""
    version = run([path, "--version"])
    if version.returncode != 0:
        raise BuildError(f"{path} is not a working nvcc\n\n{version.stdout}")
    top = re.search(r"(?m)^#\$ TOP=(.*)", run([path, "--dryrun", "-E", "a.cu"]).stdout)
    folders = [p for name in ("lib64", "lib") if top and (p := Path(top[1], name)).is_dir()]
    return version.stdout, [os.path.realpath(folder) for folder in folders]


def _unoptimised(flags: list[str]) -> list[str]:
    """Change a compilation's flags to give unoptimised PTX, for its latest architecture alone."""
    latest = [flag for flag in flags if flag.startswith("-gencode=")][-1:]
    others = ("-gencode=", "-cubin", "--keep", "-lineinfo")
    return [*(flag for flag in flags if not flag.startswith(others)), *latest, *host_calls.FLAGS]


def _response_file(words: list[str]) -> bytes:
    return os.fsencode("\n".join(re.sub(r"""([\s'"\\])""", r"\\\1", word) for word in words))


@dataclass(frozen=True)
class Nvcc:
    """This is one nvcc, with the C++ compiler that it uses for host code."""

    path: str
    host: Toolchain
    flags: Sequence[str]  # for nvcc itself
    host_flags: Sequence[str] = LIBRARY_FLAGS

    def link_arguments(self, project: Project) -> list[str]:
        """The runtime is linked statically, so the library loads where there is no CUDA at all."""
        _, folders = _describe(self.path, os.stat(self.path).st_mtime)
        names = [name if "/" in name else f"-l{name}" for name in project.cuda_libraries]
        arguments = [*names, "-lcudart_static", "-ldl", "-lrt", "-lpthread"]
        for folder in folders:
            arguments += [
                f"-L{folder}",
                *(["-Xlinker", "-rpath", "-Xlinker", folder] * bool(names)),
            ]
        return arguments

    def compile(self, source: Scan, project: Project, suffix: str = ".cu") -> Path:
        """Return the object file. With another ``suffix``, the source is plain C or C++.

        Beside the object, ``REPORT`` says what each kernel uses, and ``HOME`` where the source was.
        """
        if re.search(r'["\n]', source.path):
            raise BuildError(
                f"nvcc cannot compile a file with a quote in its path: {source.path!r}"
            )
        compiler, *options = self.host.command
        while options and not options[0].startswith(("-", "@")):  # A launcher, such as ccache.
            compiler, *options = options
        includes = [f"-I{folder}" for folder in project.include_dirs]
        ours = [flag for flag in project.flags if not flag.startswith(("-std=", "-fsanitize"))]
        unique = ["-fno-gnu-unique"] * self.host.is_gcc
        host = _absolute([*options, *unique, *includes, *ours, *self.host_flags])
        standard = [flag.replace("gnu", "c") for flag in project.flags if flag.startswith("-std=")]
        standard = [] if suffix == ".c" else standard[-1:] or ["-std=c++17"]
        flags = [*standard, *_FLAGS, *self.flags, *project.cuda_flags]
        version, _ = _describe(self.path, os.stat(self.path).st_mtime)
        own = homes_of(source.path, [*project.flags, *project.cuda_flags])
        homes = [*own, os.path.dirname(self.path)]
        variables = [os.environ.get(f"NVCC_{side}_FLAGS", "") for side in ("PREPEND", "APPEND")]
        words = cache.portable([*host, *flags, source.path, suffix], homes)
        key = cache.digest(
            [version, *variables, *self.host.identity(words), cache.digest_files([source.path])]
        )
        unit = f"unit{suffix}"

        def fill(folder: Path) -> list[str]:
            # nvcc hands its arguments to a shell, so paths and macros reach it only in files.
            (folder / unit).write_bytes(os.fsencode(f'#include "{source.path}"\n'))
            (folder / "host.txt").write_bytes(_response_file([*host, *relative_file_macro(own)]))
            start = [self.path, "-ccbin", compiler, "-Xcompiler", "@host.txt"]
            command = [*start, *flags, "--resource-usage", "-MD", "-MF", "rule", unit]
            command += ["-o", "unit.o", *([] if "-cubin" in flags else ["-c"])]
            commands = [command]
            if suffix == ".cu" and source.may_call_constexpr:
                commands.append([*start, *_unoptimised(flags), unit, "-o", "unoptimised.ptx"])
            if self.host.verbose:
                print(f"{shlex.join(command)}  # {source.path}", file=sys.stderr)
            with progress.step(doing := f"compiling {source.path} with nvcc"):
                done, *_ = in_parallel(functools.partial(run, each, folder) for each in commands)
            report = "".join(re.findall(_REPORT_LINE, done.stdout))
            done.stdout = re.sub(_REPORT_LINE, "", done.stdout)
            if done.returncode != 0:
                raise BuildError(explain(done, doing))
            if (unoptimised := folder / "unoptimised.ptx").exists():
                host_calls.refuse_host_calls(os.fsdecode(unoptimised.read_bytes()), source.path)
                unoptimised.unlink()
            if done.stdout.strip():
                print(done.stdout.rstrip(), file=sys.stderr)
            (folder / REPORT).write_text(report)
            (folder / HOME).write_bytes(os.fsencode(os.path.dirname(source.path)))
            # nvcc's list misspells a path that has odd characters, and the scan's does not.
            listed = [file.strip() for file in inputs.read_rule(folder / "rule")]
            read = [
                *source.files,
                *(file for file in listed if os.path.isabs(file) and os.path.isfile(file)),
            ]
            system = [*self.host.system_include_dirs(), homes[-1]]
            return inputs.of_compiler(read, [*host, *flags], system)

        return cache.entry("cuda", key, fill, homes).folder / "unit.o"


def resources(reports: Sequence[Path]) -> list[tuple[str, str, str]]:
    """List each kernel's symbol, its architecture, and what ptxas said of it."""
    text = "".join(report.read_text() for report in reports)
    pattern = r"Compiling entry function '([\w$]+)' for '(\w+)'(.*?Used \d+ reg[^\n]*)"
    return re.findall(pattern, text, re.S)


_REPORT_LINE = r"(?m)^(?:ptxas info|\s+\d+ bytes stack frame).*\n"


def _absolute(flags: list[str]) -> list[str]:
    """nvcc runs in another folder, where a relative -I would lead nowhere."""
    found = []
    for before, flag in itertools.pairwise(["", *flags]):
        if flag.startswith("-I") and flag != "-I":
            found.append(f"-I{os.path.abspath(flag[2:])}")
        else:
            found.append(os.path.abspath(flag) if before in ("-I", "-isystem", "-iquote") else flag)
    return found
