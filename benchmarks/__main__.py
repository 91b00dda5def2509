"""Checks and times the product beside its peers, saves the results, and redraws the plot."""

import argparse
import datetime
import json
import re
from pathlib import Path

import torch
from tqdm import tqdm

import torch_tropical as tt
from benchmarks import hardware, plot
from benchmarks.cases import Case, cases_for
from benchmarks.measure import measure


def run(cases: list[Case], device: str, folder: Path) -> Path:
    results = []
    for case in (progress := tqdm(cases, unit="case")):
        progress.set_description(str(case))
        results.append(measure(case, device))
        tqdm.write(str(case))
        for mode, times in results[-1]["milliseconds"].items():
            tqdm.write(f"  {mode:9}" + " | ".join(f"{name} {ms:.4g}" for name, ms in times.items()))
    report = {
        "device": device,
        "hardware": hardware.describe(device),
        "versions": hardware.versions(),
        "date": datetime.date.today().isoformat(),
        "results": results,
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("-".join(re.findall(r"\w+", report["hardware"]["name"].lower())) + ".json")
    path.write_text(json.dumps(report, indent=1) + "\n")
    return path


def main() -> None:
    has_gpu = torch.cuda.is_available() and tt.build_info().cuda
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--plot-only", action="store_true", help="redraw from the saved results")
    options = parser.parse_args()
    if options.device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU, and torch_tropical built with CUDA")
    if not options.plot_only:
        print("Median times in milliseconds.")
        print("Saved", run(cases_for(options.device), options.device, options.output))
    elif not any(options.output.glob("*.json")):
        parser.error(f"there are no results in {options.output}")
    print("Drew", plot.draw(options.output))


if __name__ == "__main__":
    main()
