"""Calls the compiled executor, which lays out and runs all the steps of one slice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torch_tropical._dispatch import below_autograd
from torch_tropical.network._network import Network

_MEASURE = torch.ops.torch_tropical._measure_steps.default
_RUN = torch.ops.torch_tropical._run_steps.default


@dataclass(frozen=True)
class Machine:
    # A step takes the product's kernels if its K is longer than this, and it has enough terms.
    longest_narrow_k: int
    least_product_terms: float
    # A rough speed, for estimates and for returning to Python a few times a second.
    terms_per_second: float


MACHINES = {"cpu": Machine(8, 2.0**20, 5e9), "cuda": Machine(32, 0.0, 2e12)}


def kind_of(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"


class Measure(NamedTuple):
    value_bytes: float
    index_bytes: float
    scratch_bytes: float
    terms: float
    decided: list[int]  # The labels whose states follow from the indices that are kept.

    @property
    def arena_bytes(self) -> float:
        return self.value_bytes + self.index_bytes


def measure(
    network: Network, path: Tensor, entry_bytes: int, device: str, limit: int, index_budget: float
) -> Measure:
    """The steps nearest the root keep their winning indices, as far as the budget's bytes go."""
    machine = MACHINES[device]
    rules = entry_bytes, machine.longest_narrow_k, machine.least_product_terms, index_budget
    figures, decided = _MEASURE(network.encoded, path, *rules)
    value_bytes, index_bytes, terms, product_terms, product_bytes = figures
    # A product on the CPU takes only as many threads as this has buffers for.
    thread_bytes = min(product_terms, max(2**22, min(product_terms, limit) / 16), 2**28)
    scratch_bytes = product_bytes if device == "cuda" else thread_bytes
    return Measure(value_bytes, index_bytes, scratch_bytes, terms, decided)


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
    step = 0
    while True:
        step, terms = below_autograd(_RUN, *arguments, step, machine.terms_per_second / 10)
        yield terms
        if step == 0:
            return
