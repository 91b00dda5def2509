"""The command line: solves the problem in a file."""

import argparse
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

import torch_tropical as tt
from torch_tropical._dtypes import nearest
from torch_tropical.network._executor import kind_of
from torch_tropical.network._refusals import format_count, format_width
from torch_tropical.problems._boltzmann import ImpossibleError
from torch_tropical.problems._method import history_of
from torch_tropical.problems._problem import TASKS
from torch_tropical.problems._read import CHOICES, KINDS, OPTIONS
from torch_tropical.problems._search import Interrupted, bound_beside
from torch_tropical.problems._settings import METHODS, Settings
from torch_tropical.problems._text import number_in
from torch_tropical.problems._uai_files import read_query

_NAME = "torch-tropical"
_INTERRUPTED = 130
_NUMBERS_PER_WRITE = 2**16
_TASKS_WITH_BOUND = "best", "count", "spectrum"
_TASKS_OF_FLAGS = {
    "k": ("best", "spectrum", "sample", "mmap"),
    "query": ("mmap",),
    "seed": ("sample",),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parser = _parser()
    options = parser.parse_args(_with_beta_joined(sys.argv[1:] if arguments is None else arguments))
    if misuse := _misuse(options):
        parser.error(misuse)
    try:
        return _solve(options)
    except KeyboardInterrupt:
        _tell("interrupted")
        return _INTERRUPTED
    except tt.TooCostlyError as error:
        if error.best is not None:
            return _fail(f"{error.summary}. Raise --time-limit or --memory-limit")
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


def _with_beta_joined(arguments: Sequence[str]) -> list[str]:
    """argparse takes a number such as -1e-3 for a flag, unless it follows an equals sign."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-1:] == ["--beta"] and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _misuse(options: argparse.Namespace) -> str | None:
    for flag, tasks in _TASKS_OF_FLAGS.items():
        if getattr(options, flag) is not None and options.task not in tasks:
            return f"--{flag} is only for --task {', '.join(tasks)}"
    try:
        if options.task in _TASKS_WITH_BOUND:
            Settings(**_settings(options))
        else:
            Settings.for_sums(f"--task {options.task}", _settings(options))
    except ValueError as error:
        return _with_flags(str(error))
    if options.task == "mmap" and options.query is None:
        return "--task mmap needs --query FILE"
    if options.beta != 1 and options.task in ("spectrum", "mmap"):
        return f"argument --beta: --task {options.task} takes none"
    if options.beta == math.inf and options.task != "sample":
        return "argument --beta: inf is only for --task sample"
    if [options.file, options.evidence, options.query].count("-") > 1 and options.query == "-":
        return "standard input can hold only one of the files"
    return None


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    names = "device", "memory_limit", "max_terms", "method", "time_limit"
    return {name: getattr(options, name) for name in names}


def _with_flags(message: str) -> str:
    """In the place of the keywords that Settings names."""
    message = re.sub(r"method='(\w+)'", r"--method \1", message)
    return message.replace("time_limit", "--time-limit").replace("max_terms", "--max-terms")


def _solve(options: argparse.Namespace) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reading = {name: getattr(options, name) for name in OPTIONS}
        problem = tt.problems.read(options.file, options.problem, **reading)
    for warning in caught:
        _tell(f"warning: {warning.message}")
    settings = _settings(options)
    if options.query is not None:
        options.query = read_query(options.query, problem)
    cost = _cost(problem, options, settings)
    _tell(f"{len(problem.variables):,} variables on {options.device}; {cost}")
    status = 0
    try:
        answer = _answer(problem, options, settings | {"progress": True})
        if options.time_limit is not None:
            best = answer.get("values", [answer.get("value")])[0]
            answer |= {"bound": _plain(bound_beside(problem._instance, best)), "proved": True}
    except Interrupted as interruption:
        _tell("interrupted")
        answer, status = _so_far(interruption.best), _INTERRUPTED
    except tt.TooCostlyError as error:
        if options.time_limit is None or options.task != "best" or options.k is not None:
            raise
        answer = _so_far(error.best)
    sys.set_int_max_str_digits(0)  # A count may have more digits than Python prints by default.
    sys.stdout.writelines(_text(answer, problem, options.json))
    sys.stdout.flush()
    return status


def _cost(
    problem: tt.problems.Problem, options: argparse.Namespace, settings: dict[str, Any]
) -> str:
    if options.method == "bound":
        return "searching within bounds"
    task = options.task
    if task in _TASKS_WITH_BOUND and Settings(**settings).may_search:
        # Planning may take longer than the answer.
        history = history_of(problem._instance.split.network, kind_of(torch.device(options.device)))
        return format_width(history.first_path[0].width)
    plan = problem.plan(**settings, task=task)
    if task == "best":
        return repr(plan)
    if task == "mmap":  # Summing must come first, so it follows plans of its own.
        return f"width {plan.width:.4g} without the query, which can only add to that"
    return f"width {plan.width:.4g}, {format_count(plan.terms)} terms in each pass"


def _plain(number: float) -> float:
    return int(number) if abs(number) < 2**53 and number == int(number) else number


def _numbers_in(values: torch.Tensor) -> list[float]:
    """Without those that stand for no value."""
    zeros = nearest(math.inf, values.dtype), nearest(-math.inf, values.dtype)
    return [_plain(x) for x in values.view(-1).tolist() if x not in zeros]


def _so_far(best: tt.problems.SearchResult) -> dict[str, Any]:
    values, bounds = _numbers_in(best.value), _numbers_in(best.bound)
    return {
        "value": values[0] if values else None,
        "assignment": best.assignment.tolist() if values else None,
        "bound": bounds[0] if bounds else None,
        "proved": best.proved,
    }


def _answer(
    problem: tt.problems.Problem, options: argparse.Namespace, settings: dict[str, Any]
) -> dict[str, Any]:
    def feasible(values: torch.Tensor) -> list[float]:
        if not (numbers := _numbers_in(values)):
            raise impossible
        return numbers

    subject = "the evidence" if options.evidence else "every assignment of the model"
    impossible = ValueError(f"{subject} has probability zero")
    if options.task in ("best", "mmap"):
        values, states = problem.solve(k=options.k, maximize=options.query, **settings)
        if options.k is None:
            return {"value": feasible(values)[0], "assignment": states.tolist()}
        return {"values": (found := feasible(values)), "assignments": states[: len(found)].tolist()}
    if options.task == "count":
        value, count = problem.count(**settings)
        return {"value": feasible(value)[0], "count": count}
    if options.task == "spectrum":
        levels, counts = problem.spectrum(options.k, **settings)
        if not levels:
            raise impossible
        return {"values": list(map(_plain, levels)), "counts": counts}
    if options.task == "logz":
        return {"log_z": float(feasible(problem.log_z(options.beta, **settings))[0])}
    if options.task == "sample":
        generator = torch.Generator(options.device)
        generator.seed() if options.seed is None else generator.manual_seed(options.seed)
        samples = problem.sample(options.k or 1, options.beta, generator, **settings)
        return {"samples": samples.tolist()}
    try:
        return {"marginals": problem.marginals(options.beta, **settings)}
    except ImpossibleError:
        raise impossible from None


def _text(answer: dict[str, Any], problem: tt.problems.Problem, as_json: bool) -> Iterator[str]:
    if "marginals" not in answer and as_json:
        yield json.dumps(answer) + "\n"
    elif "marginals" not in answer:
        for name, found in answer.items():
            has_rows = name in ("assignments", "samples")
            for row in found if has_rows else [found]:
                text = " ".join(map(str, row)) if isinstance(row, list) else json.dumps(row)
                yield f"{name[:-1] if has_rows else name}: {text}\n"
    elif as_json:
        yield '{"marginals": ['
        for position, row in enumerate(answer["marginals"]):
            yield from _in_pieces(", [" if position else "[", row, ", ", "]")
        yield "]}\n"
    else:
        for variable, row in zip(problem.variables, answer["marginals"], strict=True):
            yield from _in_pieces(f"{variable}: ", row, " ", "\n")


def _in_pieces(start: str, row: torch.Tensor, separator: str, end: str) -> Iterator[str]:
    """One number in a file can declare so many states that their text takes gigabytes."""
    for at in range(0, len(row), _NUMBERS_PER_WRITE):
        numbers = row[at : at + _NUMBERS_PER_WRITE].tolist()
        yield (separator if at else start) + separator.join(map(str, numbers))
    yield end


def _tell(message: str) -> None:
    print(f"{_NAME}: {message}", file=sys.stderr, flush=True)


def _fail(message: str) -> int:
    _tell(f"error: {message}")
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description="Exact solvers on tensor networks.")
    about = "Solve the problem in a file exactly, count its optima, or sum over its assignments."
    commands = parser.add_subparsers(dest="command", required=True)
    solve = commands.add_parser("solve", help=about, description=about, allow_abbrev=False)
    add = solve.add_argument
    add("file", metavar="FILE", help="it may be compressed; - is standard input")
    add(
        "--problem",
        choices=KINDS,
        help="a UAI model, the independent sets of a DIMACS graph, a MaxCut, Ising or QUBO list, "
        "CNF or WCNF clauses, or a wcsp (default: what the file's header or name tells)",
    )
    add("--evidence", metavar="FILE", help="the observed states of a UAI model")
    add(
        "--task",
        choices=TASKS,
        default="best",
        help="a best assignment (the default), the number of them, the count of each value, the "
        "logarithm of the partition function, the probabilities of each variable's states, random "
        "assignments, or the best states of some variables with the others summed",
    )
    add(
        "--k",
        type=partial(_whole, 1),
        metavar="N",
        help="so many best assignments, levels or samples (default: one, but all levels)",
    )
    add("--query", metavar="FILE", help="for mmap: the number of variables, and then each of them")
    add(
        "--beta",
        type=_beta,
        default=1.0,
        help="for logz, marginals and sample: an assignment weighs exp(BETA * value), or "
        "exp(-BETA * value) in a problem that minimizes; inf samples the optima (default: 1)",
    )
    add("--seed", type=partial(_whole, 0), metavar="N", help="for sample (default: a random one)")
    add(
        "--device",
        type=_device,
        default=_default_device(),
        help="cpu, cuda or cuda:N (default: %(default)s)",
    )
    add(
        "--memory-limit",
        type=_bytes,
        metavar="SIZE",
        help="such as 8GiB, 500MB or a number of bytes (default: that of torch_tropical.plan)",
    )
    add(
        "--max-terms",
        type=partial(_above_zero, "1e15 or inf"),
        metavar="N",
        help="refuse a plan of more terms than this, such as 1e15 or inf",
    )
    add(
        "--method",
        choices=METHODS,
        default="auto",
        help="contract the whole network, or search within bounds (default: the quicker)",
    )
    add(
        "--time-limit",
        type=partial(_above_zero, "10 or 0.5"),
        metavar="SECONDS",
        help="after so long, print the best assignment so far and a bound (default: give up after "
        "60, unless contraction can finish)",
    )
    add("--json", action="store_true", help="print one JSON object")

    add = solve.add_argument_group("to settle what a file leaves open").add_argument
    either = argparse.BooleanOptionalAction
    add("--header", action=either, help="whether a list's first row counts its vertices and edges")
    add(
        "--mirrored",
        choices=CHOICES["mirrored"],
        help="how an edge counts that stands in both directions",
    )
    add("--loops", choices=CHOICES["loops"], help="take a MaxCut diagonal for self-loops")
    add("--logs", action=either, help="whether UAI entries are logarithms (default: in .LG files)")
    add("--layout", choices=CHOICES["layout"], help="the order of the entries in a BAYES table")
    add("--symmetric", action=either, help="whether a QUBO's rows off the diagonal count twice")
    return parser


def _default_device() -> str:
    """The first GPU that can run the kernels, or else the CPU."""
    for index, gpu in enumerate(tt.build_info().gpus):
        if gpu.kernels:
            return f"cuda:{index}" if index else "cuda"
    return "cpu"


def _device(text: str) -> str:
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected cpu, cuda or cuda:N, but found {text!r}")
    if text == "cpu":
        return text
    index, gpus = int(match[1] or 0), tt.build_info().gpus
    if index >= len(gpus):
        raise argparse.ArgumentTypeError(f"{text} needs that GPU, and a build with CUDA")
    if not gpus[index].kernels:
        raise argparse.ArgumentTypeError(f"{text} cannot run the kernels: {gpus[index].reason}")
    return text


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(.*?)(?:([kmgt])(i)?)?b?", text.strip().lower())
    size = _positive(match[1]) if match else math.nan
    if match and match[2]:
        size *= (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)
    if not 1 <= size < 2**63:
        raise argparse.ArgumentTypeError(f"expected a size like 8GiB or 500MB, but found {text!r}")
    return int(size)


def _above_zero(examples: str, text: str) -> float:
    if math.isnan(number := _positive(text)):
        raise argparse.ArgumentTypeError(f"expected a number like {examples}, but found {text!r}")
    return number


def _whole(least: int, text: str) -> int:
    if not isinstance(number := number_in(text), int) or not least <= number < 2**63:
        raise argparse.ArgumentTypeError(
            f"expected a whole number from {least}, but found {text!r}"
        )
    return number


def _beta(text: str) -> float:
    if not (number := float(number_in(text))) > -math.inf:
        raise argparse.ArgumentTypeError(f"expected a number like 0.5, but found {text!r}")
    return number


def _positive(text: str) -> float:
    """NaN if it is not a positive number."""
    return number if (number := float(number_in(text))) > 0 else math.nan
