"""A network of two operands as one batched product, whose backward pass has a kernel."""

import math
from collections.abc import Sequence

from torch import Tensor

from torch_tropical._library import MATMUL
from torch_tropical.network._network import Labels, Network

_MOST_LABELS = 16  # PyTorch's copies on CUDA take a limited number of dimensions.


def is_product(network: Network) -> bool:
    if len(network.inputs) != 2 or len(network.sizes) > _MOST_LABELS:
        return False
    left, right = network.inputs
    has_diagonal = len(set(left)) < len(left) or len(set(right)) < len(right)
    return not has_diagonal and set(left).symmetric_difference(right) <= set(network.output)


def as_product(network: Network, operands: Sequence[Tensor], semiring: str) -> Tensor:
    left, right = network.inputs
    batch = [label for label in network.output if label in left and label in right]
    rows = [label for label in network.output if label not in right]
    columns = [label for label in network.output if label not in left]
    summed = list(network.summed)

    def matrices(x: Tensor, labels: Labels, *sides: list[int]) -> Tensor:
        x = x.permute([labels.index(label) for label in (*batch, *sides[0], *sides[1])])
        return x.reshape(*x.shape[: len(batch)], *(math.prod(network.shape_of(s)) for s in sides))

    a, b = matrices(operands[0], left, rows, summed), matrices(operands[1], right, summed, columns)
    order = [*batch, *rows, *columns]
    product: Tensor = MATMUL(a, b, semiring).view(network.shape_of(order))
    return product.permute([order.index(label) for label in network.output]).contiguous()
