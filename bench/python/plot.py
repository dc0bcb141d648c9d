"""Draws the README's plot from the tables that `make bench` saves. It needs matplotlib."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from matplotlib import pyplot

SUITES = {
    "shm": "Shared memory",
    "tcp": "TCP",
    "datatypes": "Datatypes",
    "collectives": "Collectives",
    "one-sided": "One-sided",
    "files": "Files",
    "threads": "Threads",
    "mpi4py": "mpi4py",
    "verbs": "soft-RoCE",
}
MPIS = {"weft": "Weft", "intel": "Intel MPI", "ucx": "Open MPI, UCX", "mpich": "MPICH"}

Row = dict[str, str]


def read_suites(paths: list[Path]) -> dict[str, list[Row]]:
    suites = {}
    for section in "\n".join(path.read_text() for path in paths).split("\n## ")[1:]:
        title, *lines = section.splitlines()
        cells = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("|")]
        suites[title] = [dict(zip(cells[0], row, strict=True)) for row in cells[2:]]
    return suites


def draw_ratios(axes: Any, suites: dict[str, list[Row]]) -> None:
    names = [name for name in SUITES if name in suites]
    for line, name in enumerate(names):
        ratios = [float(row["ratio"]) for row in suites[name] if row["ratio"] != "-"]
        mean = statistics.geometric_mean(ratios)
        axes.plot(ratios, [line] * len(ratios), "o", color="C0", alpha=0.3, markersize=4)
        axes.plot(mean, line, "|", color="black", markersize=11, markeredgewidth=2)
        axes.annotate(f"{mean:.1f}", (mean, line), xytext=(0, 7), textcoords="offset points", ha="center", fontsize=8)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", ylim=(len(names) - 0.5, -0.8), title="Each case, and the geometric mean")
    axes.set_xlabel("times as fast as the best peer")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    axes.minorticks_off()
    axes.set_yticks(range(len(names)), [SUITES[name] for name in names])


def draw_latency(axes: Any, rows: list[Row]) -> None:
    sizes = {row["case"].removeprefix("latency:"): row for row in rows if row["case"].startswith("latency:")}
    plain = {size: row for size, row in sizes.items() if size.rstrip("KM").isdigit()}
    lengths = [int(size.rstrip("KM")) << {"K": 10, "M": 20}.get(size[-1], 0) for size in plain]
    for mpi, label in MPIS.items():
        width = 2.5 if mpi == "weft" else 1
        axes.loglog(lengths, [float(row[mpi]) for row in plain.values()], ".-", label=label, linewidth=width)
    axes.set(title="Latency over shared memory", xlabel="bytes", ylabel="µs")
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    suites = read_suites(options.results)
    figure, (ratios, latency) = pyplot.subplots(1, 2, figsize=(10, 3.8), width_ratios=(3, 2), layout="constrained")
    draw_ratios(ratios, suites)
    draw_latency(latency, suites["shm"])
    figure.savefig(options.output, dpi=130)


main()
