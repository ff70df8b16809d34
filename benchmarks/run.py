"""Runs the benchmarks. With --save it writes results.json, which the docs show."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import platform
import subprocess
from pathlib import Path

import calls
import checkers
import edit_loop
import fusion
import numpy as np
import pybind11
import simulator

import hosts
from opbook import _core


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    version = subprocess.check_output([os.environ.get("CXX", "c++"), "--version"], text=True)
    return (
        f"{(models or [platform.machine()])[0]}, {os.cpu_count()} cores, {_core.cpu_isa()}; "
        f"{version.splitlines()[0]}; Python {platform.python_version()}; NumPy {np.__version__}; "
        f"pybind11 {pybind11.__version__}; PyTorch {importlib.metadata.version('torch')}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true")
    save = parser.parse_args().save
    machine = describe_machine()
    print(machine)
    results = []
    for suite in (calls, hosts, fusion, edit_loop, checkers, simulator):
        for row in suite.run():
            results.append(dataclasses.asdict(row))
            verdict = "met" if row.target and row.ratio <= row.target else "MISSED"
            target = f"  (target {row.target}x: {verdict})" if row.target else ""
            print(f"{row.work:52}{row.seconds:9.3g} s {row.ratio:6.2f}x {row.peer}{target}")
    print(f"\n{'fault':44}{'opbook.check':16}opcheck and gradcheck")
    detection = []
    for found in checkers.detection():
        detection.append(found)
        print(f"{found['fault']:44}{found['opbook']:16}{found['torch']}")
    if save:
        text = json.dumps(
            {"machine": machine, "results": results, "detection": detection}, indent=2
        )
        Path(__file__).with_name("results.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
