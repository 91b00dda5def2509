"""Orders of contraction that come from the user, or from an opt_einsum optimizer."""

import bisect
import operator
from functools import reduce
from typing import Any

from opt_einsum.parser import get_symbol
from opt_einsum.paths import get_path_fn

from torch_tropical.network._caches import cached
from torch_tropical.network._network import Network, Path


def given_path(optimize: Any, network: Network) -> Path | None:
    """None leaves the choice to the planner."""
    if isinstance(optimize, str):
        return None if optimize == "auto" else _named_path(optimize, network)
    if isinstance(optimize, list | tuple):
        return from_positions(optimize, len(network.inputs))
    if callable(optimize):
        return _optimized(optimize, network)
    raise TypeError(
        f"optimize is {optimize!r:.60}, but must be 'auto', a path, or an optimizer or its name"
    )


@cached(lambda _, __, network: network.items)
def _named_path(name: str, network: Network) -> Path:
    try:
        optimizer = get_path_fn(name)
    except KeyError as error:
        raise ValueError(f"optimize is {name!r}. {error.args[0]}") from None
    return _optimized(optimizer, network)


def _optimized(optimizer: Any, network: Network) -> Path:
    count = len(network.inputs)
    if count < 3:  # Some optimizers fail where there is no choice.
        return from_positions([range(count)], count)
    *inputs, output = (frozenset(map(get_symbol, x)) for x in (*network.inputs, network.output))
    sizes = {get_symbol(label): size for label, size in enumerate(network.nonempty.sizes)}
    return from_positions(optimizer(inputs, output, sizes, None), count)


def from_positions(steps: Any, count: int) -> Path:
    """As in opt_einsum, a step takes tensors out of a list by position, and appends its result."""
    tensors, path = list(range(count)), []

    def contract(x: int, y: int) -> int:
        path.append((x, y))
        return count + len(path) - 1

    for step in steps:
        if isinstance(step, str) and step == "einsum_path":  # NumPy's paths begin with this.
            continue
        try:
            positions = sorted(map(operator.index, step))
        except TypeError:
            raise TypeError(f"a step of the path is {step!r}, but must list positions") from None
        is_valid = positions and positions[0] >= 0 and positions[-1] < len(tensors)
        if not is_valid or len(set(positions)) < len(positions):
            raise ValueError(
                f"a step of the path is {step!r}, but must list different positions among the "
                f"{len(tensors)} tensors that are left"
            )
        taken = [tensors.pop(position) for position in reversed(positions)]
        tensors.append(reduce(contract, reversed(taken)))
    if len(tensors) > 1:
        raise ValueError(f"the path leaves {len(tensors)} tensors, but must contract all into one")
    return tuple(path)


def as_positions(path: Path) -> list[tuple[int, int]]:
    tensors, steps = list(range(len(path) + 1)), []
    for made, pair in enumerate(path, len(tensors)):
        first, second = sorted(bisect.bisect_left(tensors, tensor) for tensor in pair)
        del tensors[second], tensors[first]
        tensors.append(made)
        steps.append((first, second))
    return steps
