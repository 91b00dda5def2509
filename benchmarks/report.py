"""Prints the records of a run, and merges them into the machine's file of results."""

import datetime
import json
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks import hardware
from benchmarks.measure import Record
from torch_tropical.network._plan_file import write_atomically


def describe(record: Record) -> str:
    case = record["case"]
    names = (case[key] for key in ("semiring", "dtype", "data", "layout"))
    lines = [", ".join([" x ".join(map(str, case["shape"])), *names])]
    for mode, times in record["milliseconds"].items():
        figures = [f"{name} {ms:.4g}" for name, ms in times.items()]
        if "times the limit" in record:
            figures.append(f"{record['times the limit'][mode]:.3g} times the limit")
        if "bytes" in record:
            memory = record["bytes"][mode]
            figures.append(f"scratch {memory['scratch'] / memory['operands and outputs']:.0%}")
        lines.append(f"  {mode:8} " + " | ".join(figures))
    return "\n".join(lines)


def shown(records: Iterable[Record]) -> list[Record]:
    """Prints each as it comes."""
    seen, title = [], None
    for record in records:
        seen.append(record)
        if "case" not in record:
            continue
        if record.get("list") != title:
            title = record["list"]
            print(f"-- {title}")
        print(describe(record), flush=True)
    return seen


def save(part: str, records: list[Record], device: str, folder: Path) -> Path:
    machine = hardware.describe(device)
    # Virtual machines give several generations of a processor the same name.
    name = f"{machine['name']} {machine.get('instruction_set', '')}"
    path = folder / ("-".join(re.findall(r"\w+", name.lower())) + ".json")
    parts = json.loads(path.read_text()).get("parts", {}) if path.exists() else {}
    parts[part] = {
        "date": datetime.date.today().isoformat(),
        "versions": hardware.versions(),
        "results": records,
    }
    folder.mkdir(parents=True, exist_ok=True)
    report = {"device": device, "hardware": machine, "parts": dict(sorted(parts.items()))}
    write_atomically(path, f"{json.dumps(report, indent=1)}\n".encode())
    return path
