"""Checks and times the product beside its peers, saves the results, and redraws the plot."""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import torch_tropical as tt
from benchmarks import cases, measure, plot, report
from benchmarks.alignment import alignment
from benchmarks.bounds import bounds, methods
from benchmarks.case import Case
from benchmarks.contraction import contraction
from benchmarks.convolutions import convolutions
from benchmarks.dtw import dtw
from benchmarks.log_semiring import log_products
from benchmarks.measure import Record
from benchmarks.overhead import overhead
from benchmarks.paths import paths, sources
from benchmarks.planner import planner
from benchmarks.problem_runs import problem_runs
from benchmarks.pruning import pruning
from benchmarks.sequence_sums import partitions
from benchmarks.shared_gradients import shared_gradients
from benchmarks.solvers import solvers
from benchmarks.sparse import sparse_products
from benchmarks.sweep import sweep
from benchmarks.tasks import tasks
from benchmarks.user_semirings import reductions, user_products
from benchmarks.viterbi import viterbi
from tests.support.code_paths import DENSE, forcing

Part = Callable[[str], Iterator[Record]]


def without_pruning(part: Part) -> Part:
    def run(device: str) -> Iterator[Record]:
        with forcing(device, DENSE):
            yield from part(device)

    return run


def each_of(cases_for: Callable[[str], list[Case]], run: Callable[[Case, str], Record]) -> Part:
    return without_pruning(lambda device: (run(case, device) for case in cases_for(device)))


PARTS: dict[str, Part] = {
    "dense": each_of(cases.dense, measure.forward),
    "data": each_of(cases.data, measure.forward),
    "cliffs": each_of(cases.cliffs, measure.forward),
    "dtypes": each_of(cases.dtypes, measure.forward),
    "layouts": each_of(cases.layouts, measure.forward),
    "addmm": each_of(cases.addmm, measure.addmm),
    "backward": each_of(cases.backward, measure.backward),
    "pruning": pruning,
    "log": log_products,
    "defined": without_pruning(user_products),
    "soft": shared_gradients,
    "reduce": reductions,
    "overhead": overhead,
    "sweep": without_pruning(sweep),
    "conv": convolutions,
    "sparse": sparse_products,
    "paths": paths,
    "sources": sources,
    "viterbi": viterbi,
    "partition": partitions,
    "alignment": alignment,
    "dtw": dtw,
    "planner": planner,
    "contraction": contraction,
    "problems": problem_runs,
    "solvers": solvers,
    "tasks": tasks,
    "bounds": bounds,
    "methods": methods,
}


def main() -> None:
    has_gpu = torch.cuda.is_available() and tt.build_info().cuda
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--part", choices=PARTS, nargs="+", action="extend", help="default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--plot-only", action="store_true", help="redraw from the saved results")
    options = parser.parse_args()
    if options.device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")
    if options.plot_only and not plot.reports_in(options.output):
        parser.error(f"there are no results of the dense part in {options.output}")
    parts = [] if options.plot_only else options.part or list(PARTS)
    for part in parts:
        print(f"== {part}: median milliseconds; scratch as a share of the operands and outputs")
        start = time.perf_counter()
        records = report.shown(PARTS[part](options.device))
        path = report.save(part, records, options.device, options.output)
        print(f"Saved {path} after {time.perf_counter() - start:.0f} s")
        if part == "bounds" and options.device == "cpu":
            print("Drew", plot.draw_sides(json.loads(path.read_text()), options.output))
    if options.plot_only or "dense" in parts:
        print("Drew", plot.draw(options.output))


if __name__ == "__main__":
    main()
