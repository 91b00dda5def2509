"""A max_plus kernel in Triton, tuned over tile sizes: the baseline that a user could write."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILES = [(128, 128, 8), (128, 64, 4), (64, 128, 4), (64, 64, 4), (64, 64, 2), (32, 32, 1)]


def _no_larger_than_the_product(
    configs: list[triton.Config], arguments: dict[str, Any], **_: Any
) -> list[triton.Config]:
    return [
        x
        for x in configs
        if x.kwargs["rows"] <= arguments["m"] and x.kwargs["columns"] <= arguments["n"]
    ]


@triton.autotune(
    [triton.Config({"rows": m, "columns": n}, num_warps=warps) for m, n, warps in TILES],
    key=["m", "n", "k", "with_indices"],
    prune_configs_by={"early_config_prune": _no_larger_than_the_product},
)
@triton.jit
def _kernel(
    a: tl.tensor,
    b: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    with_indices: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    batch = tl.program_id(2)
    i = tl.program_id(1) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(0) * columns + tl.arange(0, columns)[None, :]
    a += batch * m * k + i % m
    b += batch * k * n + j % n
    best = tl.full((rows, columns), float("-inf"), tl.float32)
    winner = tl.zeros((rows, columns), tl.int32)
    for step in tl.range(k, loop_unroll_factor=8):
        term = tl.load(a + step * m) + tl.load(b + step * n)
        if with_indices:
            winner = tl.where(term > best, step, winner)
        best = tl.maximum(best, term)
    position = (batch * m + i) * n + j
    tl.store(values + position, best, (i < m) & (j < n))
    if with_indices:
        tl.store(indices + position, winner, (i < m) & (j < n))


def triton_product(a: Tensor, b: Tensor, with_indices: bool) -> tuple[Tensor, ...]:
    (batch, m, k), n = a.shape, b.shape[-1]
    values = a.new_empty(batch, m, n)
    indices = torch.empty_like(values, dtype=torch.int64) if with_indices else values

    def grid(tile: dict[str, int]) -> tuple[int, int, int]:
        return triton.cdiv(n, tile["columns"]), triton.cdiv(m, tile["rows"]), batch

    # Transposing a first lets both operands load as vectors.
    _kernel[grid](a.mT.contiguous(), b, values, indices, m, n, k, with_indices)
    return (values, indices) if with_indices else (values,)
