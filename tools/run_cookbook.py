"""Compiles each chapter, executes its notebooks, runs its tests, and prints what passed."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import jupytext
from nbclient import NotebookClient

import opbook

COOKBOOK = Path(__file__).parent.parent / "cookbook"
CELL_SECONDS = 600


def compile_chapter(chapter: Path) -> str:
    return ", ".join(opbook.build(chapter))


def run_notebook(page: Path) -> str:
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
    pages = sorted(set(chapter.glob("*.md")) - {chapter / "README.md"})
    for page in sorted(pages, key=lambda page: page.name != "notebook.md"):
        yield page.name, partial(run_notebook, page)
    yield "gradient checks", partial(run_tests, chapter, "gradient_check")
    yield "other tests", partial(run_tests, chapter, "not gradient_check")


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
            except Exception as error:
                result, detail = "FAILED", "see below"
                failures.append(f"\n{chapter.name}, {name}:\n{error}")
            print(f"  {name:18}{result}{time.perf_counter() - start:7.1f} s  {detail}", flush=True)
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
