"""The tables and the plot that show saved results: the benchmarks', and the shipped bugs'."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import HTML

from opbook._base.table import Table

ROOT = Path(__file__).resolve().parent.parent
SAVED = json.loads((ROOT / "benchmarks" / "results.json").read_text())
GPU_RESULTS = ROOT / "benchmarks" / "gpu_results.json"
Row = dict[str, Any]
_FLOORS = ("np.copyto", "moving the bytes")  # These do not do the work, and so are no rivals.


def _amount(value: float, unit: str) -> str:
    if unit == "B":
        return f"{value / 1e6:,.0f}\xa0MB"
    scale, unit = (1e6, "µs") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
    return f"{value * scale:.3g}\xa0{unit}"


def _reach(row: Row) -> str:
    if not row["target"]:
        return ""
    return f"{row['target']:.2f}{'' if row['ratio'] <= row['target'] else ', missed'}"


def rows_of(*suites: str) -> list[Row]:
    return [row for row in SAVED["results"] if row["suite"] in suites]


def machines() -> None:
    for machine in dict.fromkeys(SAVED["machines"].values()):
        suites = [suite for suite, its in SAVED["machines"].items() if its == machine]
        print(f"{', '.join(suites)}:\n  {machine}")


def losses() -> list[Row]:
    """Where a peer is quicker, or an aim is missed. The other suites have no rival for a peer."""
    kernels = rows_of("kernels", "activations", "specialists", "fusion", "language", "sparsity")
    rivals = [*rows_of("edit_loop", "calls", "hosts"), *kernels]
    rivals = [row for row in rivals if row["peer"] not in _FLOORS]
    return [
        row
        for row in SAVED["results"]
        if (row in rivals and row["ratio"] > 1) or row["ratio"] > (row["target"] or float("inf"))
    ]


def table(rows: list[Row]) -> Any:
    cells = [
        (
            row["work"],
            str(row["threads"]),
            _amount(row["ours"], row["unit"]),
            row["peer"],
            _amount(row["theirs"], row["unit"]),
            f"{row['ratio']:.2f}",
            _reach(row),
        )
        for row in rows
    ]
    return HTML(Table(("work", "cores", "ours", "peer", "theirs", "ratio", "aim"), cells).html())


def gpu_table(prefix: str = "", file: Path = GPU_RESULTS) -> Any:
    """Show the saved GPU timings of the ops whose names start with ``prefix``."""
    if not file.exists():
        return HTML("<p>No results have been saved.</p>")
    saved, cells = json.loads(file.read_text()), []
    for row in (row for row in saved["benchmarks"] if row["op"].startswith(prefix)):
        times = row["seconds"]
        peers = ("eager", "compiled", "triton")
        ratios = [f"{times['ours'] / times[peer]:.2f}" if peer in times else "" for peer in peers]
        speed = f"{row['gb_per_s']:,.0f} ({row['share_of_copy']:.0%})" if "gb_per_s" in row else ""
        work = f"{row['op']}, {row['dtype']} {tuple(row['shape'])}"
        passes = "both" if row["backward"] else "forward"
        cells.append((work, passes, _amount(times["ours"], "s"), speed, *ratios))
    header = ("work", "passes", "ours", "GB/s", "over eager", "over compile", "over Triton")
    return HTML(Table(header, cells, saved["machine"]["gpu"]).html())


def detection() -> Any:
    cells = [(row["fault"], row["opbook"], row["torch"]) for row in SAVED["detection"]]
    return HTML(Table(("fault", "opbook.check", "opcheck and gradcheck"), cells).html())


def shipped_bugs() -> Any:
    rows = json.loads((ROOT / "tools" / "shipped_bugs" / "results.json").read_text())
    cells = []
    for row in rows:
        for is_fixed, (version, found) in enumerate(row["releases"].items()):
            verdict, message = found["opbook.check"]
            ours = f"{verdict}: {message.partition(':')[0]}" if message else verdict
            release, bug = f"{row['package']} {version}", "fixed" if is_fixed else row["bug"]
            cells.append((release, bug, ours, found["gradcheck"][0], found["opcheck"][0]))
    return HTML(Table(("release", "bug", "opbook.check", "gradcheck", "opcheck"), cells).html())


def plot() -> None:
    """A panel for each number of threads, and in it a line for each op and size."""
    rows = [row for row in rows_of("kernels", "specialists") if row["peer"] not in _FLOORS]
    works = list(dict.fromkeys(row["work"] for row in rows))
    counts = sorted({row["threads"] for row in rows})
    figure, panels = plt.subplots(
        1,
        len(counts),
        figsize=(8.5, 5.6),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    kinds = {
        "eager PyTorch": (["eager PyTorch"], "o", "#14589b"),
        "the better of torch.compile and jax.jit": (["torch.compile", "jax.jit"], "D", "#d9730d"),
        "SciPy or MXNet": (["SciPy's KDTree", "MXNet's ROIAlign"], "s", "0.35"),
    }
    for axes, count in zip(panels[0], counts, strict=True):
        for label, (peers, marker, color) in kinds.items():
            chosen = [row for row in rows if row["threads"] == count and row["peer"] in peers]
            places = [works.index(row["work"]) for row in chosen]
            axes.plot([row["ratio"] for row in chosen], places, marker, color=color, label=label)
        axes.axvline(1, color="0.2")
        axes.grid(axis="y", color="0.9")
        axes.set(title=f"{count} thread{'s' * (count > 1)}", xlabel="our time over the peer's")
    axes.set_yticks(range(len(works)), works)
    axes.set(xlim=(0, 1.1 * max(1, *(row["ratio"] for row in rows))), ylim=(len(works) - 0.5, -0.5))
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    plt.show()
