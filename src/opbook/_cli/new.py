"""``opbook new`` makes a project: a renamed copy of a chapter, or a blank one."""

import keyword
import re
import shutil
import sys
from pathlib import Path

from opbook._base.paths import ROOT
from opbook._cli.notebooks import write_notebooks

_CHAPTERS = ROOT / "chapters"
_STARTER = ROOT / "starter"
_STARTER_OP = "blank_op"
# The blank project takes these from a chapter, since they are the same in all.
_SHARED = ("bindings.cc", "find_opbook.cmake")
_LONGEST_NAME = 64
# The chapters import these, so a package of the same name would take their place.
_NEEDED = """cloudpickle cupy filelock hypothesis jax jupyterlab jupytext matplotlib ml_dtypes numpy
keras onnxruntime opbook pip platformdirs pybind11 pygraphviz pytest safetensors scipy sklearn
tensorflow torch tvm"""
_IGNORED = "__pycache__/\n.hypothesis/\n.ipynb_checkpoints/\n.pytest_cache/\n/build/\n/dist/\n"


def chapter_names() -> list[str]:
    return sorted(page.parent.name for page in _CHAPTERS.glob("*/notebook.md"))


def _chapter(given: str) -> Path:
    """Find a chapter by its whole name, its number, or the rest of its name."""
    for name in chapter_names():
        if Path(given).name in (name, *name.split("_", 1), str(int(name[:2]))):
            return _CHAPTERS / name
    raise ValueError(f"--from must be one of {', '.join(chapter_names())}; got {given!r:.100}")


def _package_name(folder: Path, model: Path) -> str:
    name = folder.name.replace("-", "_")
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII):
        raise ValueError(
            f"the folder's name becomes a package's, so it must be up to {_LONGEST_NAME} letters, "
            f"digits, _ and -, from a letter to a letter or digit; got {folder.name!r:.100}"
        )
    own = {path.stem for path in model.iterdir() if path.is_dir() or path.suffix == ".py"}
    taken = {*keyword.kwlist, *sys.stdlib_module_names, *_NEEDED.split(), *own, "conftest"}
    if name in taken or name.lower() in _NEEDED.split():
        raise ValueError(
            f"`import {name}` would not give the new package, or would hide one that it needs. "
            f"Choose another name, such as {name}_ops"
        )
    return name


def _check_op_name(name: str) -> None:
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(
            f"--op must be up to {_LONGEST_NAME} letters, digits and _, and start with a letter; "
            f"got {name!r:.100}"
        )
    if keyword.iskeyword(name) or name.lower() in ("bindings", "library"):
        raise ValueError(f"--op cannot be {name}, which Python or the project uses. Try {name}_op")


def _fill(folder: Path, model: Path, package: str, op: str | None) -> None:
    (old,) = (path.parent.name for path in model.glob("src/*/__init__.py"))
    names = {old: package, old.replace("_", "-"): package.replace("_", "-")}
    names |= {_STARTER_OP: op} if op else {}
    pattern = re.compile("|".join(names))

    def renamed(text: str) -> str:
        return pattern.sub(lambda found: names[found[0]], text)

    for source in sorted(model.rglob("*")):
        if source.is_file() and "__pycache__" not in source.parts:
            target = folder / renamed(source.relative_to(model).as_posix())
            target.parent.mkdir(parents=True, exist_ok=True)
            text = renamed(source.read_text("utf-8"))
            if target.name == "README.md":
                text = f"# {package}\n{text.partition(chr(10))[2]}"
            target.write_text(text, "utf-8")
    for name in _SHARED if op else ():
        shutil.copyfile(_chapter("01") / name, folder / name)
    (folder / ".gitignore").write_text(_IGNORED)
    write_notebooks(folder)


def new_project(folder: Path, chapter_name: str, op: str | None = None) -> str:
    """Return the package's name. With ``op``, the project is a blank one for an op of that name."""
    if op is not None:
        _check_op_name(op)
    model = _STARTER if op else _chapter(chapter_name)
    exists = FileExistsError(f"{folder} exists already, and is left as it is. Choose another name")
    if len(folder.name) <= _LONGEST_NAME and folder.exists():
        raise exists
    package = _package_name(folder, model)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        raise exists from None
    try:
        _fill(folder, model, package, op)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return package
