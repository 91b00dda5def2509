"""A network's structure, with numbers for labels."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from torch_tropical.network._caches import cached

Labels = tuple[int, ...]
# Operands are numbered from 0. Each pair of a path is contracted, and takes the next number.
Path = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Network:
    """An operand may repeat a label or have none. Each label of the output is in some operand."""

    inputs: tuple[Labels, ...]
    output: Labels
    sizes: tuple[int, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Each run looks the network up in several caches."""
        return hash((self.inputs, self.output, self.sizes))

    def shape_of(self, labels: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.sizes[label] for label in labels)

    def sliced(self, labels: Iterable[int]) -> "Network":
        """What is left once each of these labels is held at one state."""
        return self.resized(dict.fromkeys(labels, 1))

    def resized(self, new: Mapping[int, int]) -> "Network":
        sizes = tuple(new.get(label, size) for label, size in enumerate(self.sizes))
        if sizes == self.sizes:
            return self
        rest = replace(self, sizes=sizes)
        rest.__dict__["_encoded_labels"] = self._encoded_labels  # Slicing tries many of these.
        return rest

    @cached_property
    def nonempty(self) -> "Network":
        """With size 1 for size 0, so that it can be planned."""
        return self.sliced(label for label, size in enumerate(self.sizes) if size == 0)

    @cached_property
    def summed(self) -> dict[int, int]:
        """The labels that the output lacks, each with its row in a tensor of states."""
        labels = sorted(set(range(len(self.sizes))).difference(self.output))
        return {label: row for row, label in enumerate(labels)}

    @cached_property
    def summed_shape(self) -> tuple[int, ...]:
        return self.shape_of(self.summed)

    @cached_property
    def log_assignments(self) -> float:
        """The logarithm of their number, for each output."""
        return sum(map(math.log, self.summed_shape))

    @property
    def items(self) -> int:
        """The operands, the labels and their uses, to which its description is proportional."""
        return len(self.inputs) + len(self.sizes) + sum(map(len, self.inputs))

    @cached_property
    def operand_entries(self) -> int:
        return sum(math.prod(self.shape_of(labels)) for labels in self.inputs)

    @cached_property
    def encoded(self) -> Tensor:
        """As csrc/network/network.h reads it: lists of numbers, each after its length."""
        return torch.cat([as_numbers((len(self.sizes), *self.sizes)), self._encoded_labels])

    @cached_property
    def _encoded_labels(self) -> Tensor:
        lists = self.output, *self.inputs
        return as_numbers(itertools.chain.from_iterable((len(x), *x) for x in lists))


def capped_product(sizes: Iterable[int], cap: int) -> int:
    """The whole product of a million sizes would take minutes."""
    product = 1
    for size in sizes:
        product = min(product * size, cap)
    return product


def as_numbers(numbers: Iterable[int]) -> Tensor:
    return torch.tensor(list(numbers), dtype=torch.int64, device="cpu")


@cached(lambda _, path: 4 * len(path))
def encode_path(path: Path) -> Tensor:
    return as_numbers(itertools.chain.from_iterable(path))
