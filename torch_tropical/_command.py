"""The command line: solves the problem in a file."""

import argparse
import json
import math
import re
import sys
import warnings
from collections.abc import Sequence

import torch

import torch_tropical as tt
from torch_tropical.problems._read import KINDS

_NAME = "torch-tropical"
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    options = _parser().parse_args(arguments)
    try:
        _solve(options)
    except KeyboardInterrupt:
        _tell("interrupted")
        return _INTERRUPTED
    except tt.TooCostlyError as error:
        return _fail(f"{error.summary}. To run it regardless, pass --max-terms inf")
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, OverflowError) as error:
        return _fail(re.sub("^memory_limit ", "--memory-limit ", str(error)))
    except (MemoryError, RuntimeError) as error:
        # PyTorch has no class for running out of memory on the CPU.
        if isinstance(error, RuntimeError) and not re.search("memory|bad_alloc", str(error)):
            raise
        return _fail("out of memory; pass a lower --memory-limit")
    return 0


def _solve(options: argparse.Namespace) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        problem = tt.problems.read(options.file, options.problem, options.evidence)
    for warning in caught:
        _tell(f"warning: {warning.message}")
    settings = {name: getattr(options, name) for name in ("device", "memory_limit", "max_terms")}
    _tell(f"{len(problem.variables):,} variables on {options.device}; {problem.plan(**settings)}")
    best, states = problem.solve(**settings, progress=True)
    value, assignment = best.item(), states.tolist()
    if value == -math.inf:
        subject = "the evidence" if options.evidence else "every assignment of the model"
        raise ValueError(f"{subject} has probability zero")
    if abs(value) < 2**53 and value == int(value):
        value = int(value)
    if options.json:
        print(json.dumps({"value": value, "assignment": assignment}), flush=True)
    else:
        print(f"value: {value}\nassignment: {' '.join(map(str, assignment))}", flush=True)


def _tell(message: str) -> None:
    print(f"{_NAME}: {message}", file=sys.stderr, flush=True)


def _fail(message: str) -> int:
    _tell(f"error: {message}")
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description="Exact solvers on tensor networks.")
    about = "Find the best value of the problem in a file, and an assignment that has it."
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser(
        "solve", help=about, description=about, allow_abbrev=False
    ).add_argument
    add("file", metavar="FILE")
    add(
        "--problem",
        required=True,
        choices=KINDS,
        help="a UAI model, the independent sets of a DIMACS graph, a MaxCut list or an Ising list",
    )
    add("--evidence", metavar="FILE", help="the observed states of a UAI model")
    add("--task", choices=["best"], default="best", help="what to compute")
    add(
        "--device",
        type=_device,
        default="cuda" if _usable_gpus() else "cpu",
        help="cpu, cuda or cuda:N (default: %(default)s)",
    )
    add(
        "--memory-limit",
        type=_bytes,
        metavar="SIZE",
        help="such as 8GiB, 500MB or a number of bytes (default: half of the device's memory)",
    )
    add(
        "--max-terms",
        type=_terms,
        metavar="N",
        help="refuse a plan of more terms than this, such as 1e15 or inf",
    )
    add("--json", action="store_true", help="print one JSON object")
    return parser


def _usable_gpus() -> int:
    return torch.cuda.device_count() if tt.build_info().cuda and torch.cuda.is_available() else 0


def _device(text: str) -> str:
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected cpu, cuda or cuda:N, but found {text!r}")
    if text != "cpu" and int(match[1] or 0) >= _usable_gpus():
        raise argparse.ArgumentTypeError(f"{text} needs that GPU, and a build with CUDA")
    return text


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(.*?)(?:([kmgt])(i)?)?b?", text.strip().lower())
    size = _positive(match[1]) if match else math.nan
    if match and match[2]:
        size *= (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)
    if not 1 <= size < 2**63:
        raise argparse.ArgumentTypeError(f"expected a size like 8GiB or 500MB, but found {text!r}")
    return int(size)


def _terms(text: str) -> float:
    if math.isnan(terms := _positive(text)):
        raise argparse.ArgumentTypeError(f"expected a number like 1e15 or inf, but found {text!r}")
    return terms


def _positive(text: str) -> float:
    """NaN if it is not a positive number."""
    try:
        return float(text) if float(text) > 0 else math.nan
    except ValueError:
        return math.nan
