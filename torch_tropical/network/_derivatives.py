"""The derivatives of a network's value.

Where a term wins, the value is linked to the entries that the best assignment picks. PyTorch's own
operators then carry the derivatives, and they describe one solution however the network was sliced.
In log, a plain backward pass runs the compiled steps in reverse, and every other mode goes through
_moments.py, as sum_times does.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torch_tropical._dtypes import widened
from torch_tropical._semiring.no_gradient import without_gradient
from torch_tropical._semiring.semiring import BUILT_IN, LOG, Semiring
from torch_tropical._torch.autograd import link, suits_kernels
from torch_tropical._torch.indexing import link_sum, with_derivatives_of
from torch_tropical._torch.modes import is_transformed
from torch_tropical.network._best_task import Best
from torch_tropical.network._budget import Budget
from torch_tropical.network._call import Call
from torch_tropical.network._contraction import Limits
from torch_tropical.network._moments import log_gradients_with_moments, with_moments
from torch_tropical.network._network import Labels, Network
from torch_tropical.network._operands import Stacks, holders, stacks_of

_BYTES_PER_LINK = 96  # For each operand and output, with the temporaries of any semiring.
_FEW_LINKS = 2**12


def _fixed_bytes(budget: Budget) -> int:
    """The results, the linked value in parts and whole, and the operands' stacks and gradients."""
    entry = max(budget.task.given.itemsize, 4)
    return budget.result_bytes(budget.network) + entry * (
        2 * budget.outputs + 4 * budget.network.operand_entries
    )


def _outputs_at_once(budget: Budget) -> int:
    links = max((budget.limit - _fixed_bytes(budget)) // _BYTES_PER_LINK, _FEW_LINKS)
    return max(links // len(budget.network.inputs), 1)


def backward_bytes(budget: Budget) -> int:
    """The most that is held once the steps have run."""
    links = min(_outputs_at_once(budget), budget.outputs) * len(budget.network.inputs)
    return _fixed_bytes(budget) + links * _BYTES_PER_LINK


def with_derivatives(
    run: Callable[[bool], tuple[Tensor, Any]],
    network: Network,
    operands: Sequence[Tensor],
    semiring: Semiring,
    call: Call,
    log_gradients_of: Callable[[Sequence[Tensor], Tensor], Sequence[Tensor]],
) -> tuple[Tensor, Tensor | None]:
    """`run(keeps_states)` gives the value and the states."""
    if semiring.adds_by_function:
        return without_gradient(lambda: run(False)[0], operands, semiring.text), None
    if semiring.has_winner:
        value, states = run(True)
        return with_best_derivatives(
            value, states, network, operands, semiring, call.limits
        ), states
    inputs = holders(operands)
    if semiring is not LOG or is_transformed(*inputs):
        return with_moments(run(False)[0], operands, call), None

    def backward(grad: Tensor, saved: Sequence[Tensor], wanted: Sequence[bool]) -> Any:
        own = Stacks(saved) if are_stacked else saved
        if suits_kernels(grad):
            return holders(log_gradients_of(own, grad))
        return holders(log_gradients_with_moments(own, grad, call))

    are_stacked = isinstance(operands, Stacks)
    return link(run(False)[0], inputs, backward, inputs), None


def with_best_derivatives(
    value: Tensor,
    states: Tensor,
    network: Network,
    operands: Sequence[Tensor],
    semiring: Semiring,
    limits: Limits,
) -> Tensor:
    """The value may have the k best in front of the output's dimensions."""
    if 0 in network.sizes:
        return value + sum(x[None][:0].sum() for x in operands)
    outputs = value.numel()
    flat, rows = value.reshape(outputs), states.reshape(len(network.summed), outputs)

    def link_part(start: int, stop: int, rows: Tensor, *operands: Tensor) -> Tensor:
        entries = _Picker(network, rows[:, start:stop], start).entries(operands)
        return _link(flat[start:stop], entries, semiring)

    # Traces and transforms cannot recompute, and decide for themselves what they keep.
    if type(value) is Tensor and outputs > 1 and not is_transformed(*operands):
        budget = limits.budget(network, Best.usual(value.dtype, len(operands), True), value.device)
        step = _outputs_at_once(limits.lowered(budget, backward_bytes(budget), value.device))
        if step < outputs:
            lazily = partial(checkpoint, link_part, use_reentrant=False, preserve_rng_state=False)
            parts = [lazily(x, x + step, rows, *operands) for x in range(0, outputs, step)]
            return torch.cat(parts).view(value.shape)
    return link_part(0, outputs, rows, *operands).view(value.shape)


def _link(value: Tensor, entries: Tensor, semiring: Semiring) -> Tensor:
    if semiring.path_weight == "product":
        return _link_product(value, entries.double())
    is_feasible = value != semiring.zero_in(value.dtype)
    if semiring.path_weight == "defined":
        is_feasible = is_feasible | (not semiring.zero_is_no_path)
        terms = _multiplied(torch.where(is_feasible, entries, entries.detach()), semiring)
        return torch.where(is_feasible, with_derivatives_of(terms, value), value).to(value.dtype)
    if semiring.path_weight == "sum":
        return (value + link_sum(entries, is_feasible, dim=0)).to(value.dtype)
    return torch.where(is_feasible, _multiplied(entries, semiring).to(value.dtype), value)


def _link_product(value: Tensor, entries: Tensor) -> Tensor:
    """Factors in this order may overflow where the plan's did not, so each is scaled to 1."""
    is_scaled = value.isfinite() & (value != 0)
    factors = entries / torch.where(is_scaled, entries.detach(), 1)
    product = _multiplied(factors, BUILT_IN["max_times"])
    unscaled = value + link_sum(product[None], product.isfinite() | ~value.isfinite(), dim=0)
    scaled = torch.where(is_scaled, value, 0) * product
    return torch.where(is_scaled, scaled, unscaled).to(value.dtype)


def _multiplied(entries: Tensor, semiring: Semiring) -> Tensor:
    while (count := len(entries)) > 1:
        pairs = semiring.multiply(entries[: count - 1 : 2], entries[1::2])
        entries = torch.cat([pairs, entries[count // 2 * 2 :]])
    return entries[0]


class _Picker:
    """Gathers the entries that the best assignments pick, for the outputs from `start` on."""

    def __init__(self, network: Network, states: Tensor, start: int) -> None:
        self._network, self._states, self._start = network, states, start

    def entries(self, operands: Sequence[Tensor]) -> Tensor:
        """A row for each operand, in any order, with its entry in each output's best term."""
        rows = []
        for members, stack in stacks_of(operands):
            inputs = [self._network.inputs[position] for position in members]
            positions = self._states.new_zeros(len(members), self._states.shape[1])
            for labels, size in zip(zip(*inputs, strict=True), stack.shape[1:], strict=True):
                positions = torch.add(self._states_of(labels), positions, alpha=size)
            # An infeasible output has states of -1.
            rows.append(widened(stack).reshape(len(members), -1).gather(1, positions.clamp(min=0)))
        return torch.cat(rows)

    def _states_of(self, labels: Labels) -> Tensor:
        rows = [self._network.summed.get(label) for label in labels]
        if len(rows) > 1 and None not in rows:
            return self._states[torch.tensor(rows, device=self._states.device)]
        pairs = zip(labels, rows, strict=True)
        states = [self._open(label) if row is None else self._states[row] for label, row in pairs]
        return torch.stack(states) if len(states) > 1 else states[0]

    def _open(self, label: int) -> Tensor:
        network = self._network
        stride = math.prod(network.shape_of(network.output[network.output.index(label) + 1 :]))
        outputs = torch.arange(self._states.shape[1], device=self._states.device) + self._start
        return outputs // stride % network.sizes[label]
