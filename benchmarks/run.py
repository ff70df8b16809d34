"""Runs the benchmarks. With --save it writes results.json, which the docs show."""

import argparse
import ctypes
import dataclasses
import importlib
import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from opbook import _core

RESULTS = Path(__file__).with_name("results.json")
ALL = len(os.sched_getaffinity(0))

# Each suite is a module with a `run`. For each, the numbers of threads that it is run with.
SUITES = {
    "edit_loop": [ALL],
    "calls": [1],
    "hosts": [ALL],
    "kernels": sorted({1, ALL}),
    "activations": [1],
    "strides": [1],
    "specialists": sorted({1, ALL}),
    "fusion": sorted({1, ALL}),
    "language": sorted({1, ALL}),
    "sparsity": sorted({1, ALL}),
    "llama": [ALL],
    "growth": [ALL],
    "installed": [1],
    "checkers": [ALL],
    "simulator": [ALL],
}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    compiler = subprocess.check_output([os.environ.get("CXX", "c++"), "--version"], text=True)
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "jax", "apache-tvm-ffi")
    )
    return (
        f"{(models or [platform.machine()])[0]}, {ALL} cores, {_core.cpu_isa()}; "
        f"{compiler.splitlines()[0]}; Python {platform.python_version()}; {packages}"
    )


def keep_freed_memory() -> None:
    """opbook recycles its large arrays. Spare the peers their page faults too."""
    m_trim_threshold, m_mmap_max = -1, -4  # From glibc's malloc.h.
    ctypes.CDLL(None).mallopt(m_trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def work(suite: str, threads: int) -> None:
    """In a process of its own, which prints a line of JSON for each row."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # XLA heeds only this.
    keep_freed_memory()
    for row in importlib.import_module(suite).run():
        print(
            json.dumps({"suite": suite, "threads": threads} | dataclasses.asdict(row)), flush=True
        )


def measure(suite: str, threads: int) -> list[dict[str, Any]]:
    # Without huge pages most of PyTorch's time on large arrays would be page faults.
    variables = os.environ | {"OMP_NUM_THREADS": str(threads), "THP_MEM_ALLOC_ENABLE": "1"}
    variables["OPENBLAS_THREAD_TIMEOUT"] = "22"  # Or its idle threads would spin through our turn.
    if _core.cpu_isa() == "x86-64-v4":  # On a CPU that it does not know, OpenBLAS takes AVX2.
        variables["OPENBLAS_CORETYPE"] = "SkylakeX"
    command, rows = [sys.executable, __file__, suite, f"--worker={threads}"], []
    print(f"\n{suite}, {threads} thread{'s' * (threads > 1)}")
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as worker:
        for line in worker.stdout or ():
            rows.append(row := json.loads(line))
            verdict = (
                f"  (target {row['target']:.2f}: "
                f"{'met' if row['ratio'] <= row['target'] else 'MISSED'})"
                if row["target"]
                else ""
            )
            print(
                f"  {row['work']:46}{row['ours']:9.3g} {row['unit']} {row['ratio']:6.2f}x "
                f"{row['peer']}{verdict}",
                flush=True,
            )
    if worker.returncode:
        sys.exit(f"{suite} failed")
    return rows


def save(machine: str, suite: str, rows: list[dict[str, Any]]) -> None:
    """Replace one suite's rows, and the description of the machine that measured them."""
    saved = json.loads(RESULTS.read_text())
    rows = [row for row in saved["results"] if row["suite"] != suite] + rows
    saved |= {
        "machines": saved["machines"] | {suite: machine},
        "results": sorted(rows, key=lambda row: list(SUITES).index(row["suite"])),
    }
    if suite == "checkers":
        saved["detection"] = list(importlib.import_module("checkers").detection())
    RESULTS.write_text(json.dumps(saved, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--save", action="store_true")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments.suites[0], arguments.worker)
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    print(machine := describe_machine())
    for suite in arguments.suites or SUITES:
        rows = [row for threads in SUITES[suite] for row in measure(suite, threads)]
        if arguments.save:
            save(machine, suite, rows)


if __name__ == "__main__":
    main()
