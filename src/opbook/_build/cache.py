"""The build cache: folders named by a hash of all that went into them.

An entry appears by one rename, so it is whole or absent. Locks are the operating system's, which
drops them when a process dies.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

KEEP_SECONDS = 30 * 24 * 3600


def root() -> Path:
    import platformdirs

    chosen = os.environ.get("OPBOOK_CACHE_DIR")
    # The folder's name is the version of the layout below it.
    return Path(chosen or platformdirs.user_cache_dir("opbook")).absolute() / "builds-1"


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:24]


def digest_files(paths: Iterable[str | Path]) -> str:
    def one(path: str | Path) -> str:
        try:
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
        except OSError:
            return "missing"

    return digest(map(one, paths))


def find(kind: str, key: str) -> Path | None:
    """The entry, if it exists. It is marked as used."""
    folder = root() / kind / key
    if not folder.is_dir():
        return None
    with suppress(OSError):
        os.utime(folder)
    return folder


@contextmanager
def staging(kind: str, key: str) -> Iterator[Path]:
    """Hold the lock of an entry, and give an empty folder from which to move things into place."""
    import filelock

    parent = root() / kind
    parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(parent / f"{key}.lock"):
        folder = Path(tempfile.mkdtemp(prefix=f"{key}.tmp", dir=parent))
        try:
            folder.chmod(parent.stat().st_mode & 0o777)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def entry(kind: str, key: str, fill: Callable[[Path], object]) -> Path:
    """The entry's folder. If there is none, ``fill`` is called with an empty one."""
    if folder := find(kind, key):
        return folder
    folder = root() / kind / key
    with staging(kind, key) as fresh:
        if not folder.is_dir():
            fill(fresh)
            fresh.rename(folder)
    return folder


def discard(folder: Path) -> None:
    """Remove an entry, so that no other process sees a part of it."""
    with suppress(OSError), staging(folder.parent.name, folder.name) as bin_:
        folder.rename(bin_ / "old")


def prune() -> None:
    """Once a day, remove what has not been used for 30 days, a killed build's leavings included."""
    marker = root() / "pruned"
    with suppress(OSError):
        if marker.exists() and time.time() - marker.stat().st_mtime < 24 * 3600:
            return
        marker.touch()
        for path in list(root().glob("*/*")):
            if path.is_dir() and time.time() - path.stat().st_mtime > KEEP_SECONDS:
                discard(path)
        for lock in list(root().glob("*/*.lock")):
            is_old = time.time() - lock.stat().st_mtime > 24 * 3600
            if is_old and not lock.with_suffix("").exists():
                lock.unlink()
