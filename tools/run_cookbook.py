"""Compiles each chapter, executes its notebooks, runs its tests, and prints what passed."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import jupytext
from nbclient import NotebookClient

import opbook

COOKBOOK = Path(__file__).parent.parent / "cookbook"
CELL_SECONDS = 600
HOSTS = {"torch": "PyTorch", "jax": "JAX", "tvm": "TVM"}


class LeftOut(Exception):
    """The step needs a framework, which this task does not install."""


class Unavailable(Exception):
    """This machine cannot take a step. That fails only in CI."""


def compile_chapter(chapter: Path) -> str:
    return ", ".join(opbook.build(chapter))


def compile_with_nvcc(chapter: Path) -> str:
    if not opbook.cuda.find_nvcc():
        raise Unavailable("no nvcc was found")
    exercises = [opbook.build(file) for file in sorted(chapter.glob("exercises/*.cu"))]
    libraries = [opbook.build(chapter), *exercises]
    kernels = [kernel for lib in libraries for kernel in opbook.cuda.kernel_resources(lib)]
    architectures = sorted({kernel.architecture for kernel in kernels})
    return f"{len(kernels) // len(architectures)} kernels, for {', '.join(architectures)}"


def run_notebook(page: Path) -> str:
    imported = re.findall(r"^import (\w+)$", page.read_text(), re.MULTILINE)
    if absent := [
        name for module, name in HOSTS.items() if module in imported and not find_spec(module)
    ]:
        raise LeftOut(f"{', '.join(absent)}: see ./nox -s frameworks")
    notebook = jupytext.read(page, fmt="md:myst")
    cells = sum(cell.cell_type == "code" for cell in notebook.cells)
    if not cells:
        raise RuntimeError("the page has no code cell")
    client = NotebookClient(
        notebook, timeout=CELL_SECONDS, resources={"metadata": {"path": page.parent}}
    )
    client.execute(stderr=subprocess.DEVNULL)
    return f"{cells} cells"


def run_tests(chapter: Path, selection: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [sys.executable, "-m", "pytest", "-q", "-k", selection, f"--junitxml={report}"]
        done = subprocess.run(command, cwd=chapter, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stdout + done.stderr)
        cases = list(ElementTree.parse(report).iter("testcase"))
    if any(case.find("skipped") is not None for case in cases):
        raise RuntimeError(f"a chapter's tests must all run:\n{done.stdout}")
    return f"{len(cases)} tests"


def steps(chapter: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "compile", partial(compile_chapter, chapter)
    yield "nvcc", partial(compile_with_nvcc, chapter)
    pages = sorted(set(chapter.glob("*.md")) - {chapter / "README.md"})
    for page in sorted(pages, key=lambda page: page.name != "notebook.md"):
        yield page.name, partial(run_notebook, page)
    yield "gradient checks", partial(run_tests, chapter, "gradient_check")
    devices = "simulator and GPU" if opbook.cuda.is_available() else "simulator"
    yield devices, partial(run_tests, chapter, "cuda")
    yield "other tests", partial(run_tests, chapter, "not gradient_check and not cuda")


def main(prefixes: list[str]) -> int:
    everything = sorted(path.parent for path in COOKBOOK.glob("*/notebook.md"))
    for prefix in prefixes:
        if not any(chapter.name.startswith(prefix) for chapter in everything):
            names = ", ".join(chapter.name for chapter in everything)
            sys.exit(f"No chapter starts with {prefix!r}. Chapters: {names}")
    failures = []
    for chapter in (c for c in everything if c.name.startswith(tuple(prefixes) or "")):
        print(f"\n{chapter.name}")
        for name, step in steps(chapter):
            start = time.perf_counter()
            try:
                result, detail = "passed", step()
            except LeftOut as reason:
                result, detail = "left  ", str(reason)
            except Exception as error:
                if isinstance(error, Unavailable) and os.environ.get("CI") != "true":
                    result, detail = "absent", str(error)
                else:
                    result, detail = "FAILED", "see below"
                    failures.append(f"\n{chapter.name}, {name}:\n{error}")
            print(f"  {name:18}{result}{time.perf_counter() - start:7.1f} s  {detail}", flush=True)
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
