"""Draws the README's plot from the saved results."""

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
    path = folder / "speed.svg"
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})
    return path
