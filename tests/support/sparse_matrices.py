"""Sparse products to test: their patterns, their operands and their tables of terms."""

from typing import NamedTuple

import torch
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.operands import entries
from tests.support.structured import row_table


def pattern_of(lengths, inner, order="distinct", dtype=torch.int64, seed=0):
    """Row offsets and columns. Unless they are distinct, columns may repeat, sorted or shuffled."""
    generator = torch.Generator().manual_seed(seed)
    rows = [
        torch.randperm(inner, generator=generator)[:length]
        if order == "distinct"
        else torch.randint(inner, (length,), generator=generator)
        for length in lengths
    ]
    rows = [row if order == "shuffled" else row.sort().values for row in rows]
    offsets = torch.tensor([0, *map(len, rows)]).cumsum(0)
    return offsets.to(dtype), torch.cat([torch.zeros(0, dtype=dtype), *rows]).to(dtype)


class Case(NamedTuple):
    lengths: list
    inner: int
    width: int
    order: str = "sorted"
    index_dtype: torch.dtype = torch.int64
    values_batch: tuple = ()
    dense_batch: tuple = ()
    is_transposed: bool = False  # Whether the dense operand lies column by column.

    def pattern(self, device="cpu"):
        pattern = pattern_of(self.lengths, self.inner, self.order, self.index_dtype)
        return [x.to(device) for x in pattern]

    def shapes(self):
        count = len(self.pattern()[1])
        return (*self.values_batch, count), (*self.dense_batch, self.inner, self.width)

    def table(self):
        return row_table(*self.pattern(), *self.shapes())

    def operands(self, kind, semiring, dtype, device, seed=0):
        torch.manual_seed(seed)
        values_shape, dense_shape = self.shapes()
        values = entries(values_shape, -1, kind, semiring, dtype).to(device)
        dense = entries(dense_shape, -2, kind, semiring, dtype).to(device)
        return values, dense.mT.contiguous().mT if self.is_transposed else dense, None

    def function(self, semiring, device, **options):
        pattern = self.pattern(device)

        def multiply(values, dense, _c=None, return_indices=False):
            return tt.csr_matmul(*pattern, values, dense, semiring, return_indices, **options)

        return multiply


@st.composite
def cases(draw):
    lengths = st.sampled_from([0, 0, 1, 2, 3, 5, 9, 33, 150])
    batches = draw(st.sampled_from([((), ())] * 3 + [((2,), ()), ((), (3,)), ((2, 1), (3,))]))
    return Case(
        draw(st.lists(lengths, min_size=1, max_size=12)),
        draw(st.integers(1, 40)),
        draw(st.sampled_from([1, 1, 2, 3, 7, 16, 17, 33, 64, 70, 131])),
        draw(st.sampled_from(["distinct", "sorted", "shuffled"])),
        draw(st.sampled_from([torch.int32, torch.int64])),
        *batches,
        draw(st.booleans()),
    )
