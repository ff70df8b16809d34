"""From sources to a shared object in the cache."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opbook._build import cache
from opbook._build.objects import compile_source
from opbook._build.project import Project
from opbook._build.support import Support
from opbook._build.toolchain import Toolchain


def _outside_libraries(project: Project) -> list[str]:
    """Stands for the files that ``libraries`` may mean, so that a new one is linked again."""
    files = [Path(name) for name in project.libraries if "/" in name]
    for folder in project.library_dirs:
        files += [Path(folder, f"lib{name}{end}") for name in project.libraries for end in (".a", ".so")]
    return [f"{file} {file.stat().st_mtime_ns}" for file in files if file.exists()]


def _link_arguments(project: Project) -> list[str]:
    arguments = [name if "/" in name else f"-l{name}" for name in project.libraries]
    for folder in project.library_dirs:
        arguments += [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", folder]
    return [*arguments, *project.flags, *project.link_flags]


def make_library(project: Project, name: str, toolchain: Toolchain) -> Path:
    support = Support(toolchain, project.flags)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # A library in plain C brings its own table, and needs none of our code.
        is_cxx = not all(source.endswith(".c") for source in project.sources)
        ours = pool.submit(support.objects if is_cxx else list)
        objects = list(pool.map(lambda s: compile_source(s, project, toolchain, support), project.sources))
        objects += ours.result()

    arguments = [*toolchain.link_flags(project.flags), *map(str, objects), *_link_arguments(project)]
    plain_name = re.sub(r"[^\w-]", "_", name)[:100]
    file = f"lib{plain_name}.so"
    key = cache.digest([*toolchain.identity(arguments), file, *_outside_libraries(project)])

    def link(folder: Path) -> None:
        toolchain.run([*arguments, "-o", folder / file], f"linking {name}")

    return cache.entry("libraries", key, link) / file
