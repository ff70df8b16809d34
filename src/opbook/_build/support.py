"""The parts of a build that are the same for every op, and so are compiled once."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opbook._build import cache
from opbook._build.toolchain import Toolchain
from opbook._paths import ROOT, get_include


@functools.cache
def installation_digest() -> str:
    """Stands for opbook's headers and support sources. Their times matter to a precompiled header."""
    files = sorted([*(ROOT / "include" / "opbook").iterdir(), *(ROOT / "support").rglob("*.*")])
    return cache.digest([cache.digest_files(files), *(str(f.stat().st_mtime) for f in files)])


def shared_flags(flags: Sequence[str]) -> list[str]:
    """The user's flags that can change our code: not their paths, warnings or own macros."""
    shared, words = [], iter(flags)
    for word in words:
        if word in ("-I", "-D", "-U", "-L", "-l", "-isystem", "-iquote", "-include"):
            word += next(words, "")
        is_own_macro = word.startswith(("-D", "-U")) and not word[2:].startswith(("_", "NDEBUG"))
        if not is_own_macro and not word.startswith(("-I", "-i", "-W", "-L", "-l")):
            shared.append(word)
    return shared


class Support:
    """The precompiled ``opbook/op.h``, and the object files of the headers' non-template half."""

    def __init__(self, toolchain: Toolchain, flags: Sequence[str]) -> None:
        self._toolchain = toolchain
        self._flags = [*toolchain.compile_flags(".cc"), f"-I{get_include()}", *shared_flags(flags)]
        self.key = cache.digest([*toolchain.identity(self._flags), installation_digest()])

    def header_flags(self) -> list[str]:
        def fill(folder: Path) -> None:
            # The compiler takes op.h.gch in place of this file, which is only the fallback.
            (folder / "op.h").write_text("#include <opbook/op.h>\n")
            header = Path(get_include()) / "opbook" / "op.h"
            arguments = [*self._flags, "-x", "c++-header", header, "-o", folder / "op.h.gch"]
            self._toolchain.run(arguments, "precompiling opbook/op.h")

        return ["-include", str(cache.entry("headers", self.key, fill) / "op.h")]

    def objects(self) -> list[Path]:
        return self._objects(ROOT / "support", [], self.header_flags)

    def simulator_objects(self, is_watched: bool) -> list[Path]:
        """What stands in for the CUDA runtime. ``is_watched`` adds the sanitizers' hooks."""
        return self._objects(ROOT / "support" / "sim", ["-DOPBOOK_DETAIL_DEVICE_ONLY"] * is_watched, list)

    def _objects(self, home: Path, macros: list[str], header: Callable[[], list[str]]) -> list[Path]:
        sources = sorted(home.glob("*.cc"))

        def fill(folder: Path) -> None:
            flags = [*self._flags, *macros, *header()]

            def compile_one(source: Path) -> None:
                arguments = [*flags, "-c", source, "-o", folder / f"{source.stem}.o"]
                self._toolchain.run(arguments, "compiling opbook's support code")

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(compile_one, sources))

        folder = cache.entry("support", cache.digest([self.key, home.name, *macros]), fill)
        return [folder / f"{source.stem}.o" for source in sources]
