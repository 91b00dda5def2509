"""A graphical model: the largest product of its tables, as a sum of their logarithms."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from torch_tropical.problems._limits import MAX_ENTRIES
from torch_tropical.problems._precision import check_best_sum, check_exponents
from torch_tropical.problems._problem import Beta, Counting, Device, Problem, unstacked

Scope = tuple[int, ...]


class GraphicalModel(Problem):
    _semiring, _dtype = "max_plus", torch.float64

    def __init__(
        self, sizes: list[int], scopes: list[Scope], logs: Tensor, evidence: dict[int, int]
    ) -> None:
        """`logs` holds one table after another, each with its last variable running fastest."""
        self.variables = range(len(sizes))
        self.sizes = tuple(1 if v in evidence else size for v, size in enumerate(sizes))
        self._evidence, self._states = evidence, sizes
        by_shape: defaultdict[torch.Size, list[tuple[Scope, Tensor]]] = defaultdict(list)
        lengths = [math.prod(sizes[v] for v in scope) for scope in scopes]
        for scope, entries in zip(scopes, logs.split(lengths), strict=True):
            # Variables of one state could take a table past the dimensions that a tensor may have.
            varying = [v for v in scope if sizes[v] > 1]
            table = entries.view([sizes[v] for v in varying])
            table = table[tuple(evidence.get(v, slice(None)) for v in varying)]
            by_shape[table.shape].append((tuple(v for v in varying if v not in evidence), table))
        groups = list(by_shape.values()) or [[((), logs.new_zeros(()))]]
        self.inputs = tuple(scope for group in groups for scope, _ in group)
        # A few stacks move to a device sooner than thousands of tables.
        self._stacks = [torch.stack([table for _, table in group]) for group in groups]

    def _tables(self, device: Device) -> list[Tensor]:
        return unstacked([stack.to(device) for stack in self._stacks])

    def _answer(self, value: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        check_best_sum(self._stacks, value.item())
        states[list(self._evidence)] = states.new_tensor(list(self._evidence.values()))
        return value, states.masked_fill(value == -math.inf, -1)

    def _counting(self, device: Device) -> Counting:
        raise ValueError("count is refused for a UAI model, whose real numbers have no exact ties")

    def _exponents(self, beta: Beta, device: Device) -> list[Tensor]:
        """What has probability zero stays impossible, whatever β is."""
        stacks = []
        for stack in self._stacks:
            logs = stack.to(device)
            exponents = beta * logs.nan_to_num(neginf=0)
            check_exponents(exponents, len(self.inputs))
            stacks.append(exponents.masked_fill(logs == -math.inf, -math.inf))
        return stacks

    def _log_z_outside(self, beta: Beta, like: Tensor) -> float:
        return math.fsum(math.log(self.sizes[variable]) for variable in self._outside())

    def _marginals_outside(self, beta: Beta, like: Tensor) -> dict[int, Tensor]:
        if sum(self._states) > MAX_ENTRIES:
            raise ValueError(f"marginals takes at most {MAX_ENTRIES:,} states of all variables")
        marginals = {}
        for variable in self._outside():
            states, observed = self._states[variable], self._evidence.get(variable)
            marginals[variable] = like.new_full((states,), 1 / states if observed is None else 0)
            if observed is not None:
                marginals[variable][observed] = 1
        return marginals

    def _outside(self) -> set[int]:
        return set(range(len(self.sizes))).difference(*self.inputs)
