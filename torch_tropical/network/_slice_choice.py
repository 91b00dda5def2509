"""Chooses the labels to hold at one state at a time, so that a contraction fits in memory."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from torch_tropical.network._network import Labels, Network, Path, encode_path
from torch_tropical.network._order import HOPELESS, WARM, Effort, anneal, path_cost, rated

_NEAR = 8  # With fewer bits of memory to save, each label is chosen by the exact memory.
_ALTERNATIVES = 8
_MOST_RECHECKS = 64  # Labels that are tested for whether they are still needed.


def slice_to_fit(
    network: Network,
    path: Path,
    sliced: Labels,
    excess: Callable[[Path, Labels], float],
    *,
    keeps_indices: bool,
    seed: int | None,
    effort: Effort,
) -> tuple[Path, Labels]:
    """Appends labels to `sliced` until `excess`, the memory over its limit, is at most 1.

    Gives up when no label is left, or when all slices together have too many terms.
    With a seed the path may change too.
    """
    slicer = _Slicer(network, excess, keeps_indices, effort)
    start = slicer.measured(path, sliced)
    plan = slicer.fitted(start, None)
    if seed is not None and plan.bits == 0 < start.bits and slicer.score(plan) <= HOPELESS:
        # Annealing mostly helps, but it can lead to a worse choice of labels.
        annealed = slicer.fitted(start, random.Random(seed))
        plan = min(plan, annealed, key=lambda one: (one.bits > 0, slicer.score(one)))
    return plan.path, plan.sliced


class _Plan(NamedTuple):
    path: Path
    sliced: Labels
    bits: float  # log2 of the excess, or 0 if it fits.


@dataclass(frozen=True)
class _Slicer:
    network: Network
    excess: Callable[[Path, Labels], float]
    keeps_indices: bool
    effort: Effort

    def fitted(self, start: _Plan, rng: random.Random | None) -> _Plan:
        plan, stride, turn = start, 1, 0
        while plan.bits > 0 and self.terms(plan) <= self.effort.most_terms:
            before, plan = plan, self.extended(plan, stride)
            if plan is before:
                break
            # Where labels hardly help, more are taken at once, so that thousands take few turns.
            stride = 2 * stride if before.bits - plan.bits < 0.05 else 1
            if rng and stride == 1 and self.terms(plan) <= self.effort.most_terms:
                plan = self.annealed(plan, turn, rng)
                turn += 1
        if plan.bits == 0:
            for label in plan.sliced[len(start.sliced) :][:_MOST_RECHECKS]:
                fewer = self.measured(plan.path, tuple(x for x in plan.sliced if x != label))
                plan = fewer if fewer.bits == 0 else plan
        return plan

    def score(self, plan: _Plan) -> float:
        """The planner's score, summed over all slices."""
        each = rated(self.network.sliced(plan.sliced), plan.path).score
        return each + math.log2(math.prod(self.network.shape_of(plan.sliced)))

    def measured(self, path: Path, sliced: Labels) -> _Plan:
        return _Plan(path, sliced, math.log2(min(max(self.excess(path, sliced), 1), 1e300)))

    def terms(self, plan: _Plan) -> float:
        """Of all slices. A network of one operand has no step, but its slices are work too."""
        each = max(1.0, path_cost(self.network.sliced(plan.sliced), plan.path).terms)
        return math.prod(map(float, self.network.shape_of(plan.sliced)), start=each)

    def extended(self, plan: _Plan, stride: int) -> _Plan:
        """With one label more, or with several where the goal is far. Itself if none is left."""
        together = stride > 1 or plan.bits > _NEAR
        labels, prices = torch.ops.torch_tropical._labels_to_slice(
            self.network.sliced(plan.sliced).encoded,
            encode_path(plan.path),
            math.inf if stride > 2 else plan.bits,
            self.keeps_indices,
            together,
            max(stride, int(plan.bits / 3)) if together else _ALTERNATIVES,
        )
        if not len(labels):
            return plan
        if together:
            return self.measured(plan.path, (*plan.sliced, *labels.tolist()))
        options = [self.measured(plan.path, (*plan.sliced, label)) for label in labels.tolist()]
        priced = zip(options, prices.tolist(), strict=True)
        return min(priced, key=lambda pair: (pair[0].bits - plan.bits) / pair[1])[0]

    def annealed(self, plan: _Plan, turn: int, rng: random.Random) -> _Plan:
        """With a path that suits the labels that are left, if one is found."""
        rest = self.network.sliced(plan.sliced)
        now = rated(rest, plan.path)
        moves = self.effort.moves(self.score(plan), len(rest.inputs)) // (32 + 8 * turn)
        moves = self.effort.in_time(moves, 2, 1 / 4)
        options = [(now.score, plan)] + [
            (one.score, self.measured(one.path(), plan.sliced))
            for one in anneal(rest, [now.steps] * 2, moves, WARM, now.width, rng, self.effort)
        ]
        # A plan that fits is not given up. Else a bit of memory is worth half a bit of work.
        allowed = (option for option in options if plan.bits > 0 or option[1].bits == 0)
        return min(allowed, key=lambda option: option[0] + option[1].bits / 2)[1]
