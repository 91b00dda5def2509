"""A model with its evidence, as the tasks see it: weights to read, and networks to plan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.modes import untraced
from torch_tropical.network._operands import Stacks
from torch_tropical.network._plan_record import as_limits, as_seed
from torch_tropical.network._stacked_plan import StackedPlan, stacked_plan
from torch_tropical.problems import _precision
from torch_tropical.problems._layout import Layout
from torch_tropical.problems._model import Model, Named, Reading
from torch_tropical.problems._settings import Device, Settings
from torch_tropical.problems._weights import shared_device, value_dtype

_Made = TypeVar("_Made")


@untraced
def _lasting(make: Callable[..., _Made], *arguments: Any) -> _Made:
    """What is cached must not belong to the transform or the inference mode of its first use."""
    with torch.inference_mode(False):
        return make(*arguments)


class Instance:
    """Each task reads the weights anew, so it follows those that were updated in place.

    Attributes:
        observed: Labels. The last dimension of `evidence` has their states.
        dtype: That of the best value. It is added up in `wide_dtype`.
    """

    def __init__(
        self, model: Model, observed: Sequence[int] = (), evidence: Tensor | None = None
    ) -> None:
        self.model, self.observed = model, observed
        no_evidence = torch.empty(0, dtype=torch.int64, device="cpu")
        self.evidence = no_evidence if evidence is None else evidence
        self._device = shared_device(model.vectors) or model.device
        self._rewired: tuple[frozenset[int], tuple[Instance, list[int]]] | None = None
        inputs = self.inputs()
        self.dtype = value_dtype(model.vectors.values(), inputs[:-1])
        self.wide_dtype = torch.float64 if self.dtype.is_floating_point else torch.int64
        beneath_transforms(self._check, *inputs)

    @cached_property
    def split(self) -> Layout:
        return _lasting(Layout, self.model, self.observed, True)

    @cached_property
    def whole(self) -> Layout:
        """With every variable in the network."""
        is_same = not (self.split.isolated or self.split.free)
        return self.split if is_same else _lasting(Layout, self.model, self.observed, False)

    def rewired(self, labels: Sequence[int]) -> tuple["Instance", list[int]]:
        """An equivalent one, and those of its helpers that follow from these labels alone.

        Its long constraints take these labels first, so there are as many of those as can be.
        """
        circuit, early = self.model.circuit, frozenset([*labels, *self.observed])
        if circuit is None:
            return self, []
        if self._rewired is None or self._rewired[0] != early:
            factors, _, helpers = _lasting(circuit.wired, early)
            instance = Instance(replace(self.model, factors=factors), self.observed, self.evidence)
            self._rewired = early, (instance, helpers)
        return self._rewired[1]

    def inputs(self) -> list[Tensor]:
        """What Model.reading takes."""
        return [*(x.read(self._device) for x in self.model.vectors.values()), self.evidence]

    def constant_reading(self) -> Reading:
        return self.model.reading([x.detach() for x in self.inputs()])

    def comparable(self, reading: Reading, device: Device) -> tuple[Named, bool]:
        """Scores that rank the assignments as the weights do, and whether their sums are exact."""
        weights = reading.weights
        is_exact = self.model.has_exact_ties and _precision.are_small_and_whole(weights)
        if is_exact:
            weights = {name: x.float() for name, x in weights.items()}
        else:
            weights = self.ranking(weights, self.dtype)
        return self.as_scores(weights, device), is_exact

    def ranking(self, weights: Named, dtype: torch.dtype) -> Named:
        """Weights that rank the assignments alike, with at least that dtype's precision."""
        if not self.model.has_exact_ties:
            return weights
        return _precision.comparable(weights, self.model.vectors, dtype)

    def as_scores(self, weights: Named, device: Device) -> Named:
        return {name: (-x if self.model.minimizes else x).to(device) for name, x in weights.items()}

    def planned(
        self,
        layout: Layout,
        stacks: list[Tensor],
        columns: int,
        settings: Settings,
        is_exact: bool = False,
    ) -> tuple[StackedPlan, Stacks]:
        """The plan and its operands. Unless there is one column, they are the plan's output."""
        if all(stack.shape[-1] == 1 for stack in stacks):
            stacks = [stacks[0].expand(*stacks[0].shape[:-1], columns), *stacks[1:]]
        stacks = [stack.squeeze(-1) for stack in stacks]
        shapes = tuple(stack.shape for stack in stacks)
        planning = as_limits(settings.memory_limit, settings.max_terms), as_seed(settings.seed)
        plan = stacked_plan(layout.network, shapes, stacks[0], settings.optimize, *planning)
        return plan, Stacks(stacks, is_exact)

    def states(self, labels: Any, rows: Any, count: int, reading: Reading) -> Tensor:
        """(labels, count, columns), with the evidence. Those without a row are in state 0."""
        shape, device = (count, reading.columns), rows.device
        states = torch.zeros((len(self.model.sizes), *shape), dtype=torch.int64, device=device)
        states[labels] = rows.reshape(len(rows), *shape)
        if self.observed:
            states[self.split.observed.to(device)] = reading.evidence[:, None].to(device)
        return states

    def shown(self, states: Tensor) -> Tensor:
        """The assignments, from the states of all labels in a last dimension. -1 stays so."""
        visible = states[..., : len(self.model.variables)]
        if self.model.has_spins:
            return visible.where(visible != 0, -1).contiguous()
        return visible.clone(memory_format=torch.contiguous_format)

    def _check(self, *inputs: Tensor) -> tuple[()]:
        """Refuses bad weights before any task."""
        self.comparable(self.model.reading(inputs), None)
        return ()
