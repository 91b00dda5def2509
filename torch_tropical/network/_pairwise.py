"""A network of two operands as one batched product."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from torch_tropical._torch.library import MATMUL
from torch_tropical._torch.modes import are_plain
from torch_tropical.network._network import Labels, Network
from torch_tropical.network._operands import block_of

_MOST_LABELS = 16  # PyTorch's copies on CUDA take a limited number of dimensions.
_TERMS_PER_BLOCK = 2**36  # About two seconds on one core.


def is_product(network: Network) -> bool:
    if len(network.inputs) != 2 or len(network.sizes) > _MOST_LABELS:
        return False
    left, right = network.inputs
    has_diagonal = len(set(left)) < len(left) or len(set(right)) < len(right)
    return not has_diagonal and set(left).symmetric_difference(right) <= set(network.output)


def known_terms(product: Network) -> int:
    """0 for symbolic sizes: a guard on them would fail an export that allows any."""
    terms = math.prod(product.sizes)
    return terms if type(terms) is int else 0


def as_product(network: Network, operands: Sequence[Tensor], semiring: str) -> Tensor:
    """A long one on the CPU goes block by block, because Ctrl-C is seen only between calls."""
    is_long = known_terms(network) > _TERMS_PER_BLOCK and operands[0].is_cpu
    if not is_long or not are_plain(tuple(operands)):
        return _in_one_call(network, operands, semiring)
    value = None
    for block in _blocks(network, {label: range(network.sizes[label]) for label in network.output}):
        parts = [
            block_of(x, labels, block) for x, labels in zip(operands, network.inputs, strict=True)
        ]
        sizes = tuple(len(block.get(x, range(size))) for x, size in enumerate(network.sizes))
        part = _in_one_call(replace(network, sizes=sizes), parts, semiring)
        value = part.new_empty(network.shape_of(network.output)) if value is None else value
        block_of(value, network.output, block).copy_(part)
    assert value is not None
    return value


def _blocks(network: Network, block: dict[int, range]) -> Iterator[dict[int, range]]:
    """Halves the longest side of the output until a block is quick."""
    outputs = math.prod(map(len, block.values()))
    if outputs == 1 or outputs * math.prod(network.shape_of(network.summed)) <= _TERMS_PER_BLOCK:
        yield block
        return
    label, states = max(block.items(), key=lambda side: len(side[1]))
    for half in states[: len(states) // 2], states[len(states) // 2 :]:
        yield from _blocks(network, block | {label: half})


def _in_one_call(network: Network, operands: Sequence[Tensor], semiring: str) -> Tensor:
    left, right = network.inputs
    batch = [label for label in network.output if label in left and label in right]
    rows = [label for label in network.output if label not in right]
    columns = [label for label in network.output if label not in left]
    summed = [label for label in left if label not in network.output]

    def matrices(x: Tensor, labels: Labels, *sides: list[int]) -> Tensor:
        x = x.permute([labels.index(label) for label in (*batch, *sides[0], *sides[1])])
        return x.reshape(*x.shape[: len(batch)], *(math.prod(network.shape_of(s)) for s in sides))

    a, b = matrices(operands[0], left, rows, summed), matrices(operands[1], right, summed, columns)
    order = [*batch, *rows, *columns]
    product: Tensor = MATMUL(a, b, semiring).view(network.shape_of(order))
    return product.permute([order.index(label) for label in network.output]).contiguous()
