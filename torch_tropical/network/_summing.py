"""A network in the log semiring: its value, its gradients and its samples, slice by slice."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from torch_tropical._path_semirings import LOG
from torch_tropical._untraced import untraced
from torch_tropical.network import _ranks, _steps
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._exactness import converted, summing_dtypes
from torch_tropical.network._groups import allocated_like
from torch_tropical.network._precision import goal_of, precise_budget
from torch_tropical.network._slices import Options, Slice, Slices
from torch_tropical.network._steps import Summing

_INFEASIBLE = "no assignment is feasible, so there is nothing to sample"


class _Total:
    """Sums of exponentials, as their largest exponents and their sizes relative to those.

    A single number would lose the slices' shares where the exponents are large.
    """

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self.most, self.relative = self.parts = parts

    @staticmethod
    def empty(shape: Sequence[int], like: Tensor) -> "_Total":
        most = like.new_full(shape, -math.inf, dtype=torch.float64)
        return _Total((most, torch.zeros_like(most)))

    def at(self, block: tuple[slice, ...]) -> "_Total":
        return _Total([x[block] for x in self.parts])

    def add(self, most: Tensor, relative: Tensor | float = 1) -> None:
        highest = torch.maximum(self.most, most)
        self.relative.mul_(_ratio(self.most, highest)).add_(_ratio(most, highest) * relative)
        self.most.copy_(highest)

    def share_of(self, value: Tensor) -> Tensor:
        return _ratio(value, self.most).div_(self.relative)

    def value(self) -> Tensor:
        """Uses the total up."""
        return self.most.add_(self.relative.log_())


def _ratio(exponent: Tensor, highest: Tensor) -> Tensor:
    return (exponent - highest).masked_fill_(exponent == highest, 0).exp_()


class _Sums(Slices):
    def __init__(
        self,
        contraction: Contraction,
        operands: Sequence[Tensor],
        summing: Summing,
        options: Options,
    ) -> None:
        like, network = operands[0], contraction.network
        contraction.check_cost(_steps.kind_of(like.device))
        budget_for = partial(options.budget, contraction, like.device, summing=summing)
        usual = summing_dtypes(like.dtype)
        budget = precise_budget(contraction, operands, goal_of(summing), usual, budget_for)
        splits_sums = budget.splits_sums(contraction.slicing(budget).passes[0].network)
        rounds = 2 + 2 * splits_sums if summing.task == "backward" else 1
        super().__init__(contraction, budget, like, options, rounds)
        self.operands = converted(operands, budget.dtypes.working, LOG)
        self.shape = network.shape_of(network.output)
        self.part = self.operands[0].new_empty(self.first.network.shape_of(network.output))

    def run(
        self,
        starts: dict[int, int],
        states: Tensor | None = None,
        grad: Tensor | None = None,
        gradients: Sequence[Tensor] = (),
    ) -> Tensor:
        """Returns the slice's value, which the next run overwrites."""
        targets = self.moved(gradients, starts) if gradients else ()
        inputs = self.first.network, self.path, self.moved(self.operands, starts)
        buffers = self.arena, self.part, states, grad, targets
        self.follow(_steps.run_sums(*inputs, self.first.measured, buffers))
        return self.part

    def total(self) -> _Total:
        total = _Total.empty(self.shape, self.part)
        for starts, block in self:
            total.at(block).add(self.run(starts))
        return total


def log_value(
    contraction: Contraction,
    operands: Sequence[Tensor],
    options: Options,
    purpose: Literal["contract", "count"] = "contract",
) -> Tensor:
    dtype = operands[0].dtype
    with _Sums(contraction, operands, Summing(purpose), options) as sums:
        if not sums.first.held:
            return sums.run({}).to(dtype)
        if sums.splits_sums:
            return _value_of_parts(sums, options).to(dtype)
        value = sums.part.new_full(sums.shape, -math.inf)
        for starts, block in sums:
            value[block] = sums.run(starts)
        if sums.is_shared:
            _ranks.merge([value.view(-1)], [sums.part.view(-1)], _keep_larger, options.group)
        return value.to(dtype)


def _keep_larger(own: Sequence[Tensor], other: Sequence[Tensor]) -> None:
    torch.maximum(own[0], other[0], out=own[0])


def _value_of_parts(sums: _Sums, options: Options) -> Tensor:
    total = sums.total()
    if sums.is_shared:
        flat, buffer = (
            [x.view(-1) for x in total.parts],
            _Total.empty([sums.part.numel()], sums.part),
        )
        _ranks.merge(flat, buffer.parts, lambda x, y: _Total(x).add(*y), options.group)
    return total.value()


def log_gradients(
    contraction: Contraction, operands: Sequence[Tensor], grad: Tensor, options: Options
) -> list[Tensor]:
    if 0 in contraction.network.sizes:
        return [x.new_zeros(x.shape) for x in operands]
    with _Sums(contraction, operands, Summing("backward"), replace(options, group=None)) as sums:
        if sums.part.dtype == grad.dtype:  # They are returned, so each needs memory of its own.
            gradients = [x.new_zeros(x.shape) for x in operands]
        else:
            gradients = allocated_like(operands, sums.part.dtype, torch.zeros)
        if sums.splits_sums:
            _pass_back_parts(sums, grad, gradients)
        else:
            for starts, block in sums:
                seed = grad[block].to(sums.part.dtype).contiguous()
                sums.run(starts, grad=seed, gradients=gradients)
    return [x.to(grad.dtype) for x in gradients]


def _pass_back_parts(sums: _Sums, grad: Tensor, gradients: Sequence[Tensor]) -> None:
    total, seed = sums.total(), torch.empty_like(sums.part)
    for starts, block in sums:
        share = total.at(block).share_of(sums.run(starts))
        seed.copy_(share.mul_(grad[block]).masked_fill_(grad[block] == 0, 0))
        sums.run(starts, grad=seed, gradients=gradients)


@untraced
def draw_samples(
    contraction: Contraction,
    operands: Sequence[Tensor],
    n: int,
    generator: torch.Generator | None,
    progress: bool,
) -> Tensor:
    """A row for each summed label, of shape (n, *output)."""
    network = contraction.network
    if 0 in (shape := network.shape_of(network.output)):
        return operands[0].new_empty((len(network.summed), n, *shape), dtype=torch.int64)
    if 0 in network.sizes:
        raise ValueError(_INFEASIBLE)
    with _Sums(contraction, operands, Summing("sample", n), Options(progress=progress)) as sums:
        rows, sizes = sums.network.summed, sums.first.network.sizes
        undrawn = [row for label, row in rows.items() if sizes[label] == 1]

        def uniform(*shape: int) -> Tensor:
            device = sums.part.device
            return torch.rand(shape, dtype=torch.float64, device=device, generator=generator)

        def draw(part: Slice) -> Tensor:
            states = uniform(len(rows), n, *sums.part.shape).view(torch.int64)
            states[undrawn] = 0
            sums.run(part.starts, states)
            sums.move_states(states, part.starts)
            return states

        if not sums.first.held:
            samples = draw(Slice({}, ()))
            _check_weights(sums.part)
            return samples
        samples = sums.part.new_zeros((len(rows), n, *sums.shape), dtype=torch.int64)
        if not sums.splits_sums:
            for part in sums:
                samples[(slice(None), slice(None), *part.block)] = draw(part)
                _check_weights(sums.part)
            return samples
        total = _Total.empty(sums.shape, sums.part)
        for part in sums:
            # A slice replaces a sample as often as its share of the slices so far.
            states, so_far, kept = (
                draw(part),
                total.at(part.block),
                samples[(slice(None), slice(None), *part.block)],
            )
            so_far.add(sums.part)
            replaces = uniform(n, *sums.part.shape) < so_far.share_of(sums.part)
            torch.where(replaces, states, kept, out=kept)
            del states
        _check_weights(total.most)
        return samples


def _check_weights(value: Tensor) -> None:
    least, most = torch.stack(value.aminmax()).tolist()
    if least == -math.inf:
        raise ValueError(_INFEASIBLE)
    if not most < math.inf:
        raise ValueError("the network's value is NaN or +inf, so its weights are no distribution")
