"""Compiling one source, unless neither it nor a header that it includes has changed."""

import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from opbook._build import cache
from opbook._build.project import Project
from opbook._build.support import Support, installation_digest
from opbook._build.toolchain import Toolchain
from opbook._errors import BuildError
from opbook._paths import get_include

_ATTEMPTS = 3
_DIRECTIVE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*(include|define|undef)\b[ \t]*(\S*)", re.M)


def _can_start_with_op_h(source: str, text: bytes) -> bool:
    """True if the source includes op.h, or may through its own header, before any macro."""
    if not source.endswith(".c"):
        for directive, argument in _DIRECTIVE.findall(text):
            if directive != b"include":
                return False
            if b"opbook/op.h" in argument or argument.startswith(b'"'):
                return True
    return False


def _read_dependencies(file: Path) -> list[str]:
    """The files in a rule as make writes them, less those of the cache and of opbook."""
    rule = os.fsdecode(file.read_bytes()).replace("\\\n", " ").partition(":")[2]
    words = re.findall(r"(?:\\[ #]|[^ \n])+", rule)
    paths = [os.path.abspath(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words]
    ours = (str(cache.root()) + os.sep, get_include() + os.sep)
    return [path for path in paths if not path.startswith(ours)]


def _cached(slot: Path) -> Path | None:
    try:
        files = json.loads((slot / "files.json").read_text())
    except (OSError, ValueError):
        return None
    output = slot / f"{cache.digest([*files, cache.digest_files(files)])}.o"
    return output if output.exists() else None


def compile_source(source: str, project: Project, toolchain: Toolchain, support: Support, extra: Sequence[str]) -> Path:
    """The object file. Its path changes whenever anything that went into it does."""
    includes = [f"-I{folder}" for folder in (get_include(), *project.include_dirs)]
    flags = [*toolchain.compile_flags(source), *includes, *project.flags, *extra]
    for _ in range(_ATTEMPTS):
        started = time.time_ns()
        text = Path(source).read_bytes()
        contents = cache.digest_files([source])
        key = cache.digest([*toolchain.identity(flags), installation_digest(), source, contents])
        slot = cache.root() / "objects" / key
        if cache.find("objects", key) and (output := _cached(slot)):
            return output
        header = support.header_flags() if _can_start_with_op_h(source, text) and "-O0" not in extra else []
        with cache.staging("objects", key) as work:
            if output := _cached(slot):
                return output
            rule = ["-MMD", "-MT", "object", "-MF", work / "rule"]
            arguments = [*header, *flags, *rule, "-c", source, "-o", work / "object"]
            toolchain.run(arguments, f"compiling {source}")
            files = _read_dependencies(work / "rule")
            output = slot / f"{cache.digest([*files, cache.digest_files(files)])}.o"
            # A file that was saved meanwhile would put old code under the new contents' hash.
            changed = (started < os.stat(f).st_ctime_ns <= time.time_ns() for f in files)
            if any(changed) or cache.digest_files([source]) != contents:
                continue
            (work / "files.json").write_text(json.dumps(files))
            slot.mkdir(exist_ok=True)
            (work / "object").replace(output)
            (work / "files.json").replace(slot / "files.json")
            return output
    raise BuildError(f"{source}, or a header that it includes, kept changing while it was compiled")
