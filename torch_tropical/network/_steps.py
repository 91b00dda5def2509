"""Calls the compiled executor, which lays out and runs all the steps of one slice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dispatch import below_autograd
from torch_tropical._library import NORMALIZER_SIZE
from torch_tropical.network._network import Network

_MEASURE = torch.ops.torch_tropical._measure_steps.default
_RUN = torch.ops.torch_tropical._run_steps.default
_SUM = torch.ops.torch_tropical._sum_steps.default


@dataclass(frozen=True)
class Machine:
    # A step takes the product's kernels if its K is longer than this, and it has enough terms.
    longest_narrow_k: int
    least_product_terms: float
    # A rough speed, for estimates and for returning to Python a few times a second.
    terms_per_second: float
    summed_terms_per_second: float


MACHINES = {"cpu": Machine(8, 2.0**20, 5e9, 2e8), "cuda": Machine(32, 0.0, 2e12, 2e11)}


def kind_of(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"


class Summing(NamedTuple):
    """A task that adds terms up, where the others pick the best."""

    task: Literal["contract", "backward", "sample", "count"]
    samples: int = 0

    @property
    def keeps_values(self) -> bool:
        return self.task in ("backward", "sample")


class Measure(NamedTuple):
    value_bytes: float
    index_bytes: float
    scratch_bytes: float
    terms: float
    decided: list[int]  # The labels whose states follow from the indices that are kept.
    optional_bytes: float = 0  # The part of the scratch that sums may take in order to be quicker.

    @property
    def arena_bytes(self) -> float:
        return self.value_bytes + self.index_bytes


def measure(
    network: Network, path: Tensor, entry_bytes: int, device: str, limit: int, index_budget: float
) -> Measure:
    """The steps nearest the root keep their winning indices, as far as the budget's bytes go."""
    figures, decided = _figures(network, path, entry_bytes, device, index_budget, False)
    value_bytes, index_bytes, terms, product_terms, product_bytes, _ = figures
    # A product on the CPU takes only as many threads as this has buffers for.
    thread_bytes = min(product_terms, max(2**22, min(product_terms, limit) / 16), 2**28)
    scratch_bytes = product_bytes if device == "cuda" else thread_bytes
    return Measure(value_bytes, index_bytes, scratch_bytes, terms, decided)


def measure_sums(
    network: Network, path: Tensor, entry_bytes: int, device: str, room: int, summing: Summing
) -> Measure:
    """Scratch memory that only adds speed may have half of the room, and whatever else is free."""
    figures, _ = _figures(network, path, entry_bytes, device, 0, summing.keeps_values)
    value_bytes, kept_bytes, terms, _, product_bytes, most_entries = figures
    normalizers = NORMALIZER_SIZE * entry_bytes * most_entries if summing.task == "backward" else 0
    useful = min(terms / 16, room / 16, 2**24)  # For the partial sums of few results.
    if summing.task != "count":  # The CPU's real products are in float64.
        useful += product_bytes * (1 + (8 if device == "cpu" else entry_bytes)) / entry_bytes
    free = room - value_bytes - kept_bytes - normalizers
    optional = max(int(min(useful, max(free, room / 2))), 0)
    return Measure(value_bytes + kept_bytes, 0, optional + normalizers, terms, [], optional)


def _figures(
    network: Network, path: Tensor, entry_bytes: int, device: str, *keeping: float
) -> tuple[list[float], list[int]]:
    machine = MACHINES[device]
    rules = entry_bytes, machine.longest_narrow_k, machine.least_product_terms, *keeping
    figures, decided = _MEASURE(network.encoded, path, *rules)
    return figures, decided


def run(
    network: Network,
    path: Tensor,
    operands: Sequence[Tensor],
    semiring: str,
    measured: Measure,
    *buffers: Tensor | None,
) -> Iterator[float]:
    """Fills the buffers (arena, value, states or None), and yields the terms done as it goes."""
    machine = MACHINES[kind_of(operands[0].device)]
    arguments = (
        *(*buffers, operands, network.encoded, path, semiring),
        *(machine.longest_narrow_k, machine.least_product_terms),
        *(measured.index_bytes, int(measured.scratch_bytes)),
    )
    return _in_stretches(_RUN, arguments, machine.terms_per_second)


def run_sums(
    network: Network,
    path: Tensor,
    operands: Sequence[Tensor],
    measured: Measure,
    buffers: Sequence[Any],
    modulus: int = 0,
) -> Iterator[float]:
    """Likewise, with (arena, value, states, grad, gradients) as in csrc/ops/sum_steps.h."""
    machine = MACHINES[kind_of(operands[0].device)]
    arguments = (
        *(*buffers, operands, network.encoded, path, modulus),
        *(machine.longest_narrow_k, machine.least_product_terms, int(measured.optional_bytes)),
    )
    return _in_stretches(_SUM, arguments, machine.summed_terms_per_second)


def _in_stretches(operator: Any, arguments: Sequence[Any], speed: float) -> Iterator[float]:
    step = 0
    while True:
        step, terms = below_autograd(operator, *arguments, step, speed / 10)
        yield terms
        if step == 0:
            return
