"""A network in sum_times, the ordinary sum of products: its value and its derivatives.

The steps run in double precision, since signed terms cancel and a long product leaves float32's
range. The executor takes a complex entry as two real numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_tropical.network._contraction import Contraction
from torch_tropical.network._driver import Options, run_task
from torch_tropical.network._exactness import copied
from torch_tropical.network._executor import Buffers, Reducer
from torch_tropical.network._task import Gradients, Slice, Task, Totals


@dataclass(frozen=True)
class SumValue(Task):
    """The total is the last plane."""

    planes: int = 1  # With more, the operands have them in a last dimension. See _moments.py.

    @classmethod
    def usual(cls, given: torch.dtype) -> "SumValue":
        return cls(given, torch.promote_types(given, torch.float64))

    @property
    def reducer(self) -> Reducer:
        name = "complex_sum_times" if self.working.is_complex else "sum_times"
        return Reducer(name, planes=self.planes)

    def prepare(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        wide = copied(operands, self.working) if self.copies_operands else operands
        return [as_real(x.resolve_conj()) for x in wide]

    def empty(self, shape: Sequence[int], summed: int, like: Tensor) -> Totals:
        return [like.new_zeros(shape, dtype=self.working)]

    def run(self, part: Slice, like: Tensor) -> Totals:
        planes = like.new_empty((self.planes, *part.shape), dtype=self.working)
        part.run(Buffers(as_real(planes)))
        return [planes[-1]]

    def merge(self, totals: Totals, later: Totals) -> None:
        totals[0].add_(later[0])

    def finish(self, totals: Totals) -> Totals:
        return [x.to(self.given) for x in totals]

    @property
    def entry_bytes(self) -> int:
        return self.planes * self.working.itemsize

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        return 0, 0


@dataclass(frozen=True)
class SumGradients(Gradients, SumValue):
    def run(self, part: Slice, like: Tensor) -> Totals:
        planes = like.new_zeros((self.planes, *part.shape), dtype=self.working)
        planes[0] = part.own_part(self.grad)
        value = as_real(torch.empty_like(planes))
        gradients = list(map(as_real, self.gradients))
        part.run(Buffers(value, grad=as_real(planes), gradients=gradients))
        return ()

    def merging_bytes(self, splits_sums: bool) -> tuple[int, int]:
        return 0, 2 * self.entry_bytes


def as_real(x: Tensor) -> Tensor:
    return torch.view_as_real(x) if x.is_complex() else x


def sum_value(contraction: Contraction, operands: Sequence[Tensor], options: Options) -> Tensor:
    budget = options.budget(contraction, operands[0].device, SumValue.usual(operands[0].dtype))
    return run_task(contraction, budget, operands, options)[0]
