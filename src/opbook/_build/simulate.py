"""This module compiles CUDA as C++: for the simulator, or so that the CPU's build links."""

import os
import re
import warnings
from pathlib import Path

from opbook._base import cache
from opbook._base.errors import BuildError
from opbook._build.objects import relative_file_macro
from opbook._build.project import Project
from opbook._build.scan import Scan
from opbook._build.support import Support
from opbook._build.toolchain import Toolchain
from opbook._build.translate import translate

_LACKS = {
    r"cublas\w*\.h": "cuBLAS",
    r"cudnn\w*\.h": "cuDNN",
    r"curand\w*\.h": "cuRAND (use ctx.Random())",
    r"cufft\w*\.h": "cuFFT",
    r"cusparse\w*\.h": "cuSPARSE",
    r"cusolver\w*\.h": "cuSOLVER",
    r"nccl\.h": "NCCL",
    r"thrust/.*": "Thrust",
    r"cub/.*": "CUB",
    r"cut(lass|e)/.*": "CUTLASS",
    r"cooperative_groups(\.h|/.*)": "cooperative groups",
    r"mma\.h": "tensor cores (mma.h)",
    r"cuda/(std/.*|atomic|barrier|pipeline)": "libcu++",
    r"cuda_(fp8|pipeline)\w*\.h": "this part of CUDA",
}
_ADVICE = (
    ". With nvcc the simulator runs PTX, and takes all but NVIDIA's closed libraries. Or put the "
    "code "
    "that needs it under #ifndef OPBOOK_SIMULATOR"
)
_MISSING = re.compile(r"fatal error: '?([^':\s]+)'?(?:: No such file| file not found)")
_UNDECLARED = re.compile(
    r"error: (?:[‘'](\w+)[’'] (?:was not declared|does not name|has not been declared)"  # noqa: RUF001
    r"|there are no arguments to [‘'](\w+)"  # noqa: RUF001
    r"|(?:use of undeclared identifier|unknown type name) '(\w+))"
)
_PROPERTY = re.compile(
    r"DeviceProp.{0,40} has no member named '(\w+)|named '(\w+)' in "
    r".*DeviceProp"
)
_CUDA_NAME = re.compile(
    r"cuda[A-Z]|cu[A-Z]|cublas|__[a-z]|tex\dD|surf\dD|atomic[A-Z]|erf\w*inv|clock64"
)


def refuse_header(name: str, place: str, advice: str = _ADVICE, verb: str = "includes") -> None:
    for pattern, library in _LACKS.items():
        if re.fullmatch(pattern, name):
            raise BuildError(f"the simulator lacks {library}, but {place} {verb} <{name}>{advice}")


def _explained(error: BuildError) -> BuildError:
    cause = str(error).partition("\n")[0]
    if missing := _MISSING.search(cause):
        refuse_header(missing[1], cause.partition(": fatal")[0])
    undeclared = _UNDECLARED.search(cause)
    name = next(filter(None, undeclared.groups())) if undeclared else ""
    if field := _PROPERTY.search(cause):
        return BuildError(
            f"the simulator lacks cudaDeviceProp::{field[1] or field[2]}, unless it has nvcc: "
            f"{error}"
        )
    return BuildError(f"the simulator lacks {name}: {error}") if _CUDA_NAME.match(name) else error


def _flags(project: Project, toolchain: Toolchain, support: Support, is_watched: bool) -> list[str]:
    # Warnings are left to nvcc, which sees the source as it was written.
    theirs = [*toolchain.compile_flags(".cc"), *project.flags]
    theirs += [flag for flag in project.cuda_flags if flag.startswith(("-D", "-U", "-I", "-std="))]
    flags = [f for f in theirs if not f.startswith("-W") or f == "-Werror=return-type"]
    flags += [support.include_flag, *(f"-I{folder}" for folder in project.include_dirs)]
    flags = [f"-I{support.stand_ins}", *flags, "-fno-strict-aliasing"]
    if not is_watched:
        return flags + ["-Qunused-arguments"] * (not toolchain.is_gcc)
    # Each access and each barrier of the source must stay one, and keep its line.
    plain = (
        ["-Og", "-fno-thread-jumps", "-ftrack-macro-expansion=0", "-Wno-tsan"]
        if toolchain.is_gcc
        else ["-O0", "-mllvm", "-tsan-instrument-read-before-write", "-Qunused-arguments"]
    )
    bounds = "bounds" if toolchain.is_gcc else "array-bounds"
    flags = [flag for flag in flags if not flag.startswith(("-fsanitize", "-flto", "-O", "-g"))]
    flags += [*plain, "-gdwarf-4", "-g1", "-U_FORTIFY_SOURCE"]
    flags += ["-fno-builtin-memcpy", "-fno-builtin-memset"]
    flags += ["-fno-sanitize=all", "-fsanitize-recover=all"]  # CXX may name one too.
    flags += [f"-fsanitize=thread,{bounds},integer-divide-by-zero"]
    return [*flags, "-DOPBOOK_SIMULATOR=1", "-DOPBOOK_DETAIL_DEVICE_ONLY"]


def compile_source(
    source: Scan, project: Project, toolchain: Toolchain, support: Support, is_watched: bool
) -> Path:
    """The object file. ``is_watched`` has it tell the simulator of every load and store."""
    flags = _flags(project, toolchain, support, is_watched)
    if is_watched and source.asks_for_architecture:
        warnings.warn(
            f"{source.path} tests __CUDA_ARCH__, which the simulator's source route does not "
            "define, "
            "so its kernels may take other branches than on a GPU. With nvcc, the PTX route does",
            RuntimeWarning,
            stacklevel=1,
        )
    doing = f"compiling {source.path} for the simulator"
    home = os.path.dirname(source.path).rstrip("/")
    homes = [] if "=" in home or home.startswith(str(support.sources)) else [home]
    contents = cache.digest_files([source.path, Path(__file__).with_name("translate.py")])
    key = cache.digest(
        [*toolchain.identity(cache.portable([*flags, source.path], homes)), contents]
    )
    cache.SOURCE_FOLDERS[f"/{key}"] = home

    def fill(folder: Path) -> list[str]:
        file = folder / "unit.ii"
        first = ["-include", support.stand_ins / "cuda_runtime.h", "-include", "opbook/cuda.h"]
        moved = [
            *relative_file_macro(homes),
            *(f"-fdebug-prefix-map={home}/=/{key}/" for home in homes),
        ]
        try:
            read = toolchain.compile(
                [*flags, *moved, *first, "-E", "-x", "c++", source.path, "-o", file], folder, doing
            )
            text = os.fsdecode(file.read_bytes())
            for header in re.findall(r'(?m)^# 1 ".*/include/(?:cccl/)?(.*)" 1', text):
                refuse_header(header, source.path)
            file.write_bytes(os.fsencode(translate(text)))
            toolchain.run([*flags, *moved, "-c", file, "-o", folder / "unit.o"], doing)
        except BuildError as error:
            raise _explained(error) from None
        file.unlink()
        return read

    return cache.entry("simulated", key, fill, homes).folder / "unit.o"
