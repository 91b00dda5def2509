"""One reading of a problem's weights, as stacks of scores for contraction or for the bound."""

from functools import cached_property

import torch
from torch import Tensor

from torch_tropical.network._operands import Stacks
from torch_tropical.network._stacked_plan import StackedPlan
from torch_tropical.problems import _precision
from torch_tropical.problems._instance import Instance
from torch_tropical.problems._layout import Layout
from torch_tropical.problems._model import Named, Reading
from torch_tropical.problems._settings import Settings
from torch_tropical.problems._weights import as_float64

_Stacks = tuple[list[Tensor], list[Tensor]]  # What Layout.stacks gives.


class Task:
    """Each method's scores are prepared only if it is taken.

    `counting` names a task that needs exact ties. Its scores are in units that make them integers.
    """

    def __init__(
        self,
        instance: Instance,
        layout: Layout,
        reading: Reading,
        settings: Settings,
        counting: str | None = None,
    ) -> None:
        if counting and not instance.model.has_exact_ties:
            raise ValueError(
                f"{counting} is refused for a UAI model, whose real numbers have no exact ties"
            )
        self.instance, self.layout = instance, layout
        self.reading, self.settings, self.is_counting = reading, settings, counting is not None
        own = next(iter(reading.weights.values())).device
        self.device = own if settings.device is None else torch.device(settings.device)

    @property
    def scale(self) -> int:
        """How many units of the scores make 1."""
        return self._in_units[1] if self.is_counting else 1

    @cached_property
    def scores(self) -> tuple[Named, bool]:
        """In the narrowest dtype, on the device; and whether their sums are the values."""
        if self.is_counting:
            return self.instance.as_scores(self._in_units[0], self.settings.device), False
        return self.instance.comparable(self.reading, self.settings.device)

    @cached_property
    def stacks(self) -> _Stacks:
        return self.layout.stacks(self.scores[0], self.reading)

    @cached_property
    def planned(self) -> tuple[StackedPlan, Stacks]:
        return self.instance.planned(
            self.layout, self.stacks[0], self.reading.columns, self.settings, self.scores[1]
        )

    @cached_property
    def wide_stacks(self) -> _Stacks:
        """In 64 bits on the CPU. They are the `true_stacks` wherever those will do."""
        if self.is_counting:
            return self._on_host(
                {n: x.to("cpu", torch.int64) for n, x in self._in_units[0].items()}
            )
        wide, dtype = self._wide_weights, self.instance.wide_dtype
        weights = self.instance.ranking(wide, dtype)
        is_rescaled = dtype.is_floating_point and any(weights[n] is not wide[n] for n in wide)
        return self._on_host(weights) if is_rescaled else self.true_stacks

    @cached_property
    def true_stacks(self) -> _Stacks:
        """Of the weights as they are, in 64 bits on the CPU."""
        return self._on_host(self._wide_weights)

    def _on_host(self, weights: Named) -> _Stacks:
        return self.layout.stacks(self.instance.as_scores(weights, "cpu"), self.reading)

    @cached_property
    def _wide_weights(self) -> Named:
        widened = as_float64 if self.instance.dtype.is_floating_point else Tensor.long
        return {name: widened(x.cpu()) for name, x in self.reading.weights.items()}

    @cached_property
    def _in_units(self) -> tuple[Named, int]:
        weights, vectors = self.reading.weights, self.instance.model.vectors
        if _precision.are_small_and_whole(weights):
            return {name: x.int() for name, x in weights.items()}, 1
        _precision.checked_sums(weights, vectors, self.instance.dtype)
        units, scale = _precision.in_decimal_units(weights, vectors)
        return _precision.comparable(units, vectors, torch.int64), scale
