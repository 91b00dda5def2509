"""Draws the plots from the saved results."""

import json
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.contenders import OURS, PORTABLE
from benchmarks.measure import LIMIT, MEMORY_LIMIT, REFERENCE

TITLES = {"values": "values", "indices": "values and indices"}
LABELS = {REFERENCE: "torch.mm (ordinary product)", LIMIT: "limit of plain add and max"}
COLOURS = {OURS: "#0b7a75", REFERENCE: "#d5d8dc", LIMIT: "#d5d8dc"}


def _draw_panel(axes: Axes, report: dict[str, Any], mode: str) -> None:
    headline = report["parts"]["dense"]["results"][0]
    times = headline["milliseconds"][mode]
    names = [name for name in times if name not in (PORTABLE, MEMORY_LIMIT)][::-1]
    batch, m, n, k = headline["case"]["shape"]
    bars = axes.barh(
        [LABELS.get(name, name) for name in names],
        [batch * m * n * k / times[name] / 1e6 for name in names],
        color=[COLOURS.get(name, "#8a94a0") for name in names],
    )
    axes.bar_label(
        bars, [f"{times[name]:,.{2 if times[name] < 20 else 0}f} ms" for name in names], padding=3
    )
    axes.set_title(
        f"{report['hardware']['name']}\ndense {m} x {n} x {k}, {TITLES[mode]}", fontsize=10
    )
    axes.set_xlabel("billion terms a second")
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def reports_in(folder: Path) -> list[dict[str, Any]]:
    reports = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    return [report for report in reports if "dense" in report.get("parts", {})]


def draw(folder: Path) -> Path:
    reports = reports_in(folder)
    reports.sort(key=lambda report: report["device"] != "cuda")
    figure = Figure(figsize=(10, 2.7 * len(reports)), layout="constrained")
    rows = figure.subplots(len(reports), len(TITLES), squeeze=False, sharex="row", sharey="row")
    for row, report in zip(rows, reports, strict=True):
        for axes, mode in zip(row, TITLES, strict=True):
            _draw_panel(axes, report, mode)
    return _saved(figure, folder / "speed.svg")


def draw_sides(report: dict[str, Any], folder: Path) -> Path:
    """The time to a proof against the side of a lattice. A cross marks a run that ended without."""
    records = [x for x in report["parts"]["bounds"]["results"] if "side" in x]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = COLOURS[OURS], "#c77c02", "#8a94a0", "#5fb8b3"
    for name, colour in zip(records[0]["solvers"], colours, strict=False):
        runs = [(x["side"], x["solvers"][name]) for x in records if name in x["solvers"]]
        sides, seconds = zip(*((side, run["seconds"]) for side, run in runs), strict=True)
        proofs = [at for at, (_, run) in enumerate(runs) if run["proved"]]
        axes.semilogy(sides, seconds, "-o", color=colour, label=name, markevery=proofs, ms=4)
        if len(proofs) < len(runs):
            axes.semilogy(sides[-1], seconds[-1], "x", color=colour, ms=9)
    title = "Proving a spin glass's ground state; a cross is a run that gave up"
    axes.set_title(f"{report['hardware']['name']}\n{title}", fontsize=10)
    axes.set(xlabel="side of the lattice", ylabel="seconds")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return _saved(figure, folder / "bounds.svg")


def _saved(figure: Figure, path: Path) -> Path:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})
    return path
