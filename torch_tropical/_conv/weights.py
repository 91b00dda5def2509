"""The sums of weights from which a convolution without winners gets its derivatives.

One tap of a convolution with many channels and filters is a matrix product, and the kernels of
those use each entry many times. So such a convolution goes tap by tap.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from torch_tropical._semiring.shared_gradient import ONTO_A, ONTO_B, ONTO_OUTPUTS
from torch_tropical._torch.library import OPERATORS, WEIGH_TERMS

# Below these a tap does not repay its copies and launches.
LEAST_CHANNELS = 8
LEAST_TERMS_OF_TAP = {"cpu": 2**16, "cuda": 2**24}


def _overlaps(
    inputs: int, outputs: int, taps: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each tap that meets the input, with its inputs and their outputs."""
    for tap in range(taps):
        shift = tap * dilation - padding
        first, end = max(-(shift // stride), 0), min(-((shift - inputs) // stride), outputs)
        if first < end:
            yield (
                tap,
                slice(first * stride + shift, end * stride + shift, stride),
                slice(first, end),
            )


def sum_weights(normalizers: Tensor, a: Tensor, b: Tensor, *arguments: Any) -> Any:
    """The kernel of _conv_weights."""
    filters, channels = b.shape[:2]
    groups = max(a.shape[1] // max(channels, 1), 1)
    terms = math.prod(normalizers.shape[:-1]) * channels
    if (
        min(channels, filters // groups) < LEAST_CHANNELS
        or terms < LEAST_TERMS_OF_TAP[a.device.type]
    ):
        return OPERATORS._conv_weights_by_window(normalizers, a, b, *arguments)
    return _by_taps(groups, (a, b, normalizers), arguments[:3], *arguments[3:-1])


def _by_taps(
    groups: int,
    operands: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    onto: int,
    semiring: str,
    *window: Sequence[int],
) -> Tensor:
    a, b, normalizers = operands
    dims = a.dim() - 2
    result = normalizers.new_zeros((a.shape, b.shape, normalizers.shape[:-1])[onto])

    def part(x: Tensor, side: int, places: Sequence[Any]) -> Any:
        """A view in the order (groups, pixels..., channels), or (groups, channels, filters)."""
        x = x[(slice(None), slice(None), *places[side])]
        if side == ONTO_B:
            return x.unflatten(0, (groups, -1)).mT
        return x.unflatten(1, (groups, x.shape[1] // groups)).movedim((1, 2), (0, 2 + dims))

    def matrices(x: Tensor | None, side: int, places: Sequence[Any]) -> Any:
        if x is None:
            return None
        return (
            part(x, side, places) if side == ONTO_B else part(x, side, places).flatten(1, 1 + dims)
        )

    sizes = a.shape[2:], normalizers.shape[2:-1], b.shape[2:]
    for overlap in itertools.product(*map(_overlaps, *sizes, *window)):
        taps, inputs, outputs = zip(*overlap, strict=True)
        places = inputs, taps, outputs
        sides = ONTO_A, ONTO_B, ONTO_OUTPUTS
        left, right, own = (
            matrices(x, side, places) for x, side in zip(operands, sides, strict=True)
        )
        factors = (matrices(x, side, places) for x, side in zip(weights, sides, strict=True))
        target = part(result, onto, places)
        target += WEIGH_TERMS(own, left, right, *factors, onto, semiring).view(target.shape)
    return result
