"""Links a network's value to the entries that its best assignment picks.

PyTorch's own operators then carry the derivatives, so every mode and order has them, and they
describe one complete solution however the network was sliced.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tropical._dispatch import is_transformed, records_graph
from torch_tropical._path_scores import link_sum
from torch_tropical._path_semirings import PathSemiring
from torch_tropical._semirings import find_semiring
from torch_tropical._winning_terms import widened
from torch_tropical.network._groups import stacks_of
from torch_tropical.network._network import Labels, Network


def wants_derivatives(*operands: Tensor) -> bool:
    return records_graph(*operands) or is_transformed(*operands)


def gradient_bytes(network: Network, dtype: torch.dtype) -> int:
    """What linking and the backward pass hold at most, beside the states and the gradients."""
    entry = max(dtype.itemsize, 4)
    outputs = math.prod(network.shape_of(network.output))
    return outputs * (len(network.inputs) * (16 + 4 * entry) + 16)


def linked(
    value: Tensor,
    states: Tensor,
    network: Network,
    operands: Sequence[Tensor],
    semiring: PathSemiring,
) -> Tensor:
    if any(size == 0 for size in network.sizes):
        return value + sum(x[None][:0].sum() for x in operands)
    inputs = network.inputs
    picker = _Picker(network, states)
    entries = torch.cat(
        [
            picker.entries(stack, [inputs[position] for position in members])
            for members, stack in stacks_of(operands)
        ]
    )
    is_feasible = (value != semiring.zero(value.dtype)) | (semiring.path_weight == "product")
    if semiring.path_weight == "sum":
        return (value + link_sum(entries, is_feasible, dim=0)).to(value.dtype)

    multiply = find_semiring(semiring.name).multiply
    if semiring.path_weight == "product":
        entries = entries.double()  # So that this order of the factors overflows no sooner.
    while (count := len(entries)) > 1:
        pairs = multiply(entries[: count - 1 : 2], entries[1::2])
        entries = torch.cat([pairs, entries[count // 2 * 2 :]])
    if semiring.path_weight == "product":
        return (value + link_sum(entries, is_feasible, dim=0)).to(value.dtype)
    return torch.where(is_feasible, entries[0].to(value.dtype), value)


class _Picker:
    def __init__(self, network: Network, states: Tensor) -> None:
        self._network, self._states = network, states

    def entries(self, stack: Tensor, inputs: list[Labels]) -> Tensor:
        """For each operand of the stack and each output, the entry that takes part."""
        shape = (len(inputs), *self._states.shape[1:])
        positions = self._states.new_zeros(())
        for labels, size in zip(zip(*inputs, strict=True), stack.shape[1:], strict=True):
            positions = torch.add(self._states_of(labels), positions, alpha=size)
        flat = widened(stack).reshape(len(inputs), -1)
        # An infeasible output has states of -1.
        places = positions.clamp(min=0).expand(shape).reshape(len(inputs), -1)
        return flat.gather(1, places).view(shape)

    def _states_of(self, labels: Labels) -> Tensor:
        rows = [self._network.summed.get(label) for label in labels]
        if len(rows) > 1 and None not in rows:
            return self._states[torch.tensor(rows, device=self._states.device)]
        states = [
            self._open(x) if row is None else self._states[row]
            for x, row in zip(labels, rows, strict=True)
        ]
        return states[0] if len(states) == 1 else torch.stack(torch.broadcast_tensors(*states))

    def _open(self, label: int) -> Tensor:
        sizes = [self._network.sizes[x] if x == label else 1 for x in self._network.output]
        return torch.arange(self._network.sizes[label], device=self._states.device).view(sizes)
