"""The derivatives of dynamic time warping, in every mode and of every order.

Let V[a, b] be the probability that a path which ends at cell a visits cell b. The gradient is the
last cell's row of V. A change of the costs changes each probability by its covariance with the
change of a path's cost, over minus the temperature. Paths are Markov chains, so those covariances
are made of products with V and its transpose again, each of which is one wavefront.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from torch_tropical._dtw.operators import DTW, DTW_GRADIENT, DTW_VISITS, DTW_WITH_STEPS
from torch_tropical._torch import modes
from torch_tropical._torch.autograd import in_both_modes
from torch_tropical._torch.library import register_derivatives

Gradients = Sequence[Tensor | None]


class Paths(NamedTuple):
    """The distribution over each pair's paths. Its fields are the operators' last arguments."""

    steps: Tensor
    cost: Tensor
    row_lengths: Tensor | None
    column_lengths: Tensor | None
    temperature: float
    band: int | None

    @property
    def constants(self) -> Any:
        return self.steps, self.row_lengths, self.column_lengths

    @staticmethod
    def restored(options: tuple[float, int | None], saved: Sequence[Any]) -> "Paths":
        """From the constants, and the cost after them."""
        return Paths(saved[0], saved[3], saved[1], saved[2], *options)

    def gradient(self, factors: Tensor) -> Tensor:
        return cast(Tensor, DTW_GRADIENT(factors, *self))

    def probabilities(self) -> Tensor:
        return self.gradient(self.steps.new_ones(self.steps.shape[0], dtype=torch.float64))

    def visits(self, amounts: Tensor, transposed: bool = False) -> Tensor:
        return cast(Tensor, DTW_VISITS(amounts, transposed, *self))

    def mean(self, amounts: Tensor) -> Tensor:
        """The expected sum of the amounts along a path."""
        probabilities = self.probabilities()
        return (probabilities * _only_where(probabilities, amounts)).sum((1, 2))

    def curvature(self, factors: Tensor, change: Tensor) -> Tensor:
        """The Hessian times a change of the costs. It is symmetric, and so serves both modes."""
        probabilities = self.probabilities()
        change = _only_where(probabilities, change)
        weighted = probabilities * change
        before = self.visits(change) - change - weighted.sum((1, 2), keepdim=True)
        covariance = probabilities * before + self.visits(weighted, transposed=True)
        scale = factors.double()[:, None, None] / -self.temperature
        return covariance * _only_where(probabilities, scale)

    def reached(self, x: Tensor) -> Tensor:
        """Zero at the cells that no path reaches."""
        ones = self.steps.new_ones((), dtype=torch.float64).expand(self.cost.shape)
        return _only_where(self._replace(cost=self.cost.detach()).visits(ones), x)


def _only_where(counts: Tensor, x: Tensor) -> Tensor:
    """The tangent of padding or of a forbidden cell is often NaN, and would spread to all else."""
    return torch.where(counts != 0, x.double(), 0)


def _distances_backward(options: Any, grad: Tensor, saved: Sequence[Any], _: Any) -> Gradients:
    return [Paths.restored(options, saved).gradient(grad)]


def _with_steps(keys: modes.DispatchKeySet, cost: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    distances, steps = modes.redispatch(DTW_WITH_STEPS, keys, cost, *others)
    paths = Paths(steps, cost, *others)

    def changes_by(primals: Sequence[Tensor], _: int, tangent: Tensor) -> list[Tensor]:
        return [paths._replace(cost=primals[0]).mean(tangent).to(cost.dtype)]

    backward = partial(_distances_backward, paths[-2:])
    return in_both_modes(lambda _: distances, [cost], backward, changes_by, paths.constants), steps


def _distances(keys: modes.DispatchKeySet, cost: Tensor, *others: Any) -> Any:
    if modes.records_graph(cost) or modes.has_tangent(cost):
        return _with_steps(keys, cost, *others)[0]
    return modes.redispatch(DTW, keys, cost, *others)


def _gradient_backward(
    options: Any, grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> Gradients:
    paths, factors = Paths.restored(options, saved), saved[4]
    to_cost = to_factors = None
    if wanted[0] and paths.temperature > 0:
        to_cost = paths.curvature(factors, grad).to(paths.cost.dtype)
    elif wanted[0]:
        to_cost = torch.zeros_like(paths.cost)
    if wanted[1]:
        to_factors = paths.mean(grad).to(factors.dtype)
    return to_cost, to_factors


def _gradient(keys: modes.DispatchKeySet, factors: Tensor, *arguments: Any) -> Any:
    paths = Paths(*arguments)

    def compute(cost: Tensor, factors: Tensor) -> Any:
        return modes.redispatch(DTW_GRADIENT, keys, factors, *paths._replace(cost=cost))

    def changes_by(primals: Sequence[Tensor], position: int, tangent: Tensor) -> list[Tensor]:
        own = paths._replace(cost=primals[0])
        if position == 1:
            return [own.gradient(tangent)]
        if own.temperature == 0:
            return [torch.zeros_like(tangent, dtype=factors.dtype)]
        return [own.curvature(primals[1], tangent).to(factors.dtype)]

    backward = partial(_gradient_backward, paths[-2:])
    return in_both_modes(compute, [paths.cost, factors], backward, changes_by, paths.constants)


def _visits_backward(
    options: Any, transposed: bool, grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> Gradients:
    paths, amounts = Paths.restored(options, saved), saved[4]
    to_amounts = paths.visits(grad, not transposed)
    if not wanted[0]:
        return None, to_amounts
    # The gradient of the number left · V right.
    result = paths.visits(amounts, transposed)
    sides = (paths.reached(grad), to_amounts), (paths.reached(amounts), result)
    (left, left_times), (right, times_right) = sides[::-1] if transposed else sides
    later = paths.visits(right * left_times - left * times_right, transposed=True)
    covariance = left_times * (times_right - right) + later
    return (covariance / -paths.temperature).to(paths.cost.dtype), to_amounts


def _visits(keys: modes.DispatchKeySet, amounts: Tensor, transposed: bool, *arguments: Any) -> Any:
    paths = Paths(*arguments)

    def compute(cost: Tensor, amounts: Tensor) -> Any:
        return modes.redispatch(DTW_VISITS, keys, amounts, transposed, *paths._replace(cost=cost))

    def changes_by(primals: Sequence[Tensor], position: int, tangent: Tensor) -> list[Tensor]:
        own = paths._replace(cost=primals[0])
        if position == 1:
            return [own.visits(tangent, transposed)]
        given, change = own.reached(primals[1]), own.reached(tangent)
        result, so_far = own.visits(given, transposed), own.visits(change)
        if transposed:
            later = own.visits(change * result - given * so_far, transposed=True)
            covariance = later + result * (so_far - change)
        else:
            covariance = own.visits(change * result + given * (so_far - change)) - so_far * result
        return [covariance / -own.temperature]

    backward = partial(_visits_backward, paths[-2:], transposed)
    return in_both_modes(compute, [paths.cost, amounts], backward, changes_by, paths.constants)


register_derivatives(DTW, _distances)
register_derivatives(DTW_WITH_STEPS, _with_steps)
register_derivatives(DTW_GRADIENT, _gradient)
register_derivatives(DTW_VISITS, _visits)
