"""A network as batched products: a single one for two operands, or one for each step."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from torch_tropical._dtypes import widened
from torch_tropical._torch.library import MATMUL
from torch_tropical._torch.modes import are_plain, untraced
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._network import Labels, Network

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
        parts = [_at(x, labels, block) for x, labels in zip(operands, network.inputs, strict=True)]
        sizes = tuple(len(block.get(x, range(size))) for x, size in enumerate(network.sizes))
        part = _in_one_call(replace(network, sizes=sizes), parts, semiring)
        value = part.new_empty(network.shape_of(network.output)) if value is None else value
        _at(value, network.output, block).copy_(part)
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


def _at(x: Tensor, labels: Labels, block: dict[int, range]) -> Tensor:
    for dim, label in enumerate(labels):
        if label in block:
            x = x.narrow(dim, block[label].start, len(block[label]))
    return x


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


def step_by_step(contraction: Contraction, operands: Sequence[Tensor]) -> Tensor:
    """The value in the log semiring, with every intermediate a tensor of its own. Never sliced."""
    network = contraction.network
    untraced(contraction.check_cost)(operands[0].device)
    pairs = zip(operands, network.inputs, strict=True)
    # Transforms hide the entries, which alone could tell whether float32 holds the steps' results.
    widen = widened if len(operands) == 1 or is_product(network) else Tensor.double
    tensors = {n: _distinct(widen(x), labels, network) for n, (x, labels) in enumerate(pairs)}
    users = Counter(label for _, labels in tensors.values() for label in labels)
    users.update(network.output)

    def product(x: Tensor, left: Labels, y: Tensor, right: Labels) -> tuple[Tensor, Labels]:
        shared = [label for label in left if label in right]
        users.subtract(shared)
        others = [label for label in (*left, *right) if label not in shared]
        kept = (*(label for label in shared if users[label] > 1), *others)
        return as_product(Network((left, right), kept, network.sizes), (x, y), "log"), kept

    for number, (x, labels) in tensors.items():
        own = tuple(label for label in labels if users[label] == 1)
        if own or len(operands) == 1:  # Only a product keeps the gradient from an entry of -inf.
            users.update(own)
            tensors[number] = product(x, labels, x.new_zeros(network.shape_of(own)), own)
    for number, (left, right) in enumerate(contraction.path, start=len(operands)):
        tensors[number] = product(*tensors.pop(left), *tensors.pop(right))
    ((value, labels),) = tensors.values()
    value = value.permute([labels.index(label) for label in network.output if label in labels])
    return value.reshape(network.shape_of(network.output)).to(operands[0].dtype).contiguous()


def _distinct(x: Tensor, labels: Labels, network: Network) -> tuple[Tensor, Labels]:
    """With each label once, and none of size 1."""
    x = x.squeeze(tuple(range(x.dim())))
    rest = [label for label in labels if network.sizes[label] != 1]
    for label in set(rest):
        while rest.count(label) > 1:
            first = rest.index(label)
            second = rest.index(label, first + 1)
            x = x.diagonal(0, first, second)
            rest = [*rest[:first], *rest[first + 1 : second], *rest[second + 1 :], label]
    return x, tuple(rest)
