"""opbook.build."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from opbook._build import cache
from opbook._build.project import SOURCE_SUFFIXES, Project, from_folder, from_settings
from opbook._errors import BuildError, LoadError
from opbook._library import Library, check_name, load_in_place

StrPath = str | os.PathLike[str]


def _read_sources(paths: Sequence[str]) -> Project:
    project = Project()
    for path in paths:
        try:
            project += from_folder(Path(path)) if os.path.isdir(path) else Project((path,))
        except (TypeError, ValueError) as error:
            raise BuildError(str(error)) from None
    for source in project.sources:
        if not os.path.isfile(source):
            raise BuildError(f"there is no file {source[:300]}")
        if not source.endswith(SOURCE_SUFFIXES):
            raise BuildError(f"{source} is not a source: expected {', '.join(SOURCE_SUFFIXES)}")
        with open(source, "rb") as file:
            if file.read(2) in (b"\xff\xfe", b"\xfe\xff"):
                raise BuildError(f"{source} is saved as UTF-16; save it as UTF-8")
    return dataclasses.replace(project, sources=tuple(dict.fromkeys(project.sources)))


def build(
    *sources: StrPath | Sequence[StrPath],
    name: str | None = None,
    include_dirs: Sequence[StrPath] = (),
    libraries: Sequence[StrPath] = (),
    library_dirs: Sequence[StrPath] = (),
    flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
    verbose: bool = False,
) -> Library:
    """Compile C++ or C sources into an op library, and load it.

    The result is cached. After an edit to a source, or to a header that it includes, the next call
    builds again and returns the new code; op objects made earlier keep running the old.

    Parameters
    ----------
    sources
        Files, or a project's folder. A folder stands for what ``[tool.opbook]`` in its
        ``pyproject.toml`` lists, or else for its own sources, less ``bindings.cc``.
    name
        The library's name. The default is the folder's name or the first file's stem.
    include_dirs
        Where outside headers are.
    library_dirs
        Where outside libraries are, when linking and when loading.
    libraries
        Outside libraries to link, by name (``"openblas"``) or by path.
    flags
        More options for the compiler and the linker, one word in each item.
    link_flags
        More options for the linker alone.
    verbose
        Print each command that is run.
    """
    # Imported here to keep `import opbook` quick.
    from opbook._build.link import make_library
    from opbook._build.toolchain import find_toolchain

    check_name("build", name)
    flat = [p for item in sources for p in (item if isinstance(item, list | tuple) else [item])]
    if not flat:
        raise TypeError("build: expected at least one source file or folder")
    settings = {
        "sources": flat,
        "include_dirs": include_dirs,
        "libraries": libraries,
        "library_dirs": library_dirs,
        "flags": flags,
        "link_flags": link_flags,
    }
    given = from_settings(settings, Path(), "build")
    first = Path(given.sources[0])
    try:
        project = _read_sources(given.sources) + dataclasses.replace(given, sources=())
        name = name or (first.name if first.is_dir() else first.stem)
        toolchain = find_toolchain(verbose)
        path = make_library(project, name, toolchain)
        try:
            library = load_in_place(path, name, first)
        except LoadError:
            cache.discard(path.parent)  # It may be the cached file that is damaged.
            path = make_library(project, name, toolchain)
            library = load_in_place(path, name, first)
    except LoadError as error:
        raise BuildError(str(error)) from None
    except OSError as error:
        in_cache = str(cache.root().parent) in str(error)
        advice = ". Set OPBOOK_CACHE_DIR to a folder that you can write to" if in_cache else ""
        raise BuildError(f"{error}{advice}") from error
    cache.prune()
    library._path = path
    return library
