"""Finds an order of contraction, or takes one from the user or from an opt_einsum optimizer.

csrc/network/planner does the search, a short call at a time.
"""

import bisect
import math
import operator
import random
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from opt_einsum.parser import get_symbol
from opt_einsum.paths import get_path_fn
from torch import Tensor

from torch_tropical._torch.library import OPERATORS
from torch_tropical.network._caches import cached
from torch_tropical.network._network import Network, Path, as_numbers, encode_path

# Effort is counted in moves of the annealing, of about 40 ns each, and never by the clock.
_MOVES_PER_CALL = 2_000_000  # For each thread. Ctrl-C is seen between calls.
_MOVES_PER_START = 60  # For each operand: the cost of finding an elimination order.
_LEAST_ANNEALING = 1000  # For each operand. With fewer moves, fewer paths are annealed.
_MOST_ROUNDS = 6
_HOT, WARM = 0.4, 0.2  # Temperatures that reshape a tree, and that adjust it.
HOPELESS = 60  # A score that no machine could pay.
_WITHIN_REACH = 4  # How much lower a score gets with full effort than with a little.
_QUICK = 32  # Up to this score, even full effort takes little time.
_BEYOND_REPAIR = 100  # A score that no annealing brings down to HOPELESS.
_SCORE_PER_WIDTH = 0.3  # Half the memory is worth about a quarter more work.


class Cost(NamedTuple):
    width: float  # log2 of the entries of the largest result of a step, or of the output.
    terms: float  # Over all steps, the product of the sizes of the labels of its two tensors.


class Candidate(NamedTuple):
    score: float  # log2 of the terms, and of what the entries of all results cost to move.
    width: float
    steps: Tensor

    def rank(self) -> float:
        return self.score + _SCORE_PER_WIDTH * self.width

    def path(self) -> Path:
        return _decoded(self.steps)


def path_cost(network: Network, path: Path) -> Cost:
    """A label that only one operand has is summed beforehand, and belongs to no step."""
    width, terms, _ = OPERATORS._path_cost(network.encoded, encode_path(path))
    return Cost(width, terms)


def rated(network: Network, path: Path) -> Candidate:
    steps = encode_path(path)
    width, _, score = OPERATORS._path_cost(network.encoded, steps)
    return Candidate(score, width, steps)


def find_path(network: Network, seed: int, most_terms: float = math.inf) -> Path:
    """The same for the same seed, on any machine and with any number of threads.

    A network that stays far above `most_terms` gets little effort, since it will be refused.
    """
    optimal = OPERATORS._optimal_paths(network.encoded)
    if len(optimal):
        return _decoded(optimal[0])
    rng = random.Random(seed)
    operands = len(network.inputs)
    hopeless = min(HOPELESS, max(math.frexp(min(most_terms, 1e300))[1] + _WITHIN_REACH, _QUICK))
    worth = partial(effort, operands=operands, hopeless=hopeless)
    pool = _initial_paths(network, 2, rng)
    if pool[0].score > _BEYOND_REPAIR:
        return pool[0].path()
    moves = worth(pool[0].score)
    pool += _initial_paths(network, min(moves // (8 * _MOVES_PER_START * operands), 254), rng)
    pool.sort(key=Candidate.rank)

    # Each round anneals half as many paths as the one before, for twice as long.
    rounds = min(max(1, (moves // (_LEAST_ANNEALING * operands)).bit_length() - 1), _MOST_ROUNDS)
    for left in range(rounds, 0, -1):
        pool = pool[: 2**left]
        moves = worth(pool[0].score) // (rounds * len(pool))
        # Every other round presses for less width than the best has.
        roomy = pool[0].width - 1 if left % 2 == 0 else math.inf
        annealed = anneal(network, [one.steps for one in pool], moves, _HOT, roomy, rng)
        pool = sorted(map(_best, pool, annealed), key=Candidate.rank)

    best = pool[0]
    for narrower in (1, 0):
        moves = worth(best.score) // 32
        polished = anneal(network, [best.steps] * 2, moves, WARM, best.width - narrower, rng)
        best = _best(best, *polished)
    return best.path()


def forecast(network: Network) -> tuple[Candidate, int]:
    """A first path, and about how many moves find_path would spend on a better one."""
    first, operands = _initial_paths(network, 2, random.Random(0))[0], len(network.inputs)
    return first, effort(first.score, operands) + 32 * _MOVES_PER_START * operands


def effort(score: float, operands: int, hopeless: float = HOPELESS) -> int:
    """The moves that a contraction is worth. More than its operands can use would be wasted."""
    bits = 25 if score > hopeless else min(9.5 + score / 2, 15 + score / 3, 28.5)
    least = min(2 * _LEAST_ANNEALING * operands, 2**20)
    return min(max(int(2 ** (round(4 * bits) / 4)), least), 32 * operands**3)


def anneal(
    network: Network,
    paths: Sequence[Tensor],
    moves: int,
    temperature: float,
    roomy_width: float,
    rng: random.Random,
) -> list[Candidate]:
    """Cools each path from this temperature to zero."""
    parts = 1 + moves // _MOVES_PER_CALL
    moves //= parts
    for left in range(parts, 0, -1):
        heat = temperature * left / parts, temperature * (left - 1) / parts
        seeds = as_numbers(rng.getrandbits(63) for _ in paths)
        annealed: list[Candidate] = []
        for batch in _batches(len(paths), moves + _MOVES_PER_START * len(network.inputs)):
            rows = torch.stack(tuple(paths[batch]))
            call = network.encoded, rows, seeds[batch], moves, *heat, roomy_width
            annealed += _candidates(*OPERATORS._anneal_paths(*call))
        paths = [one.steps for one in annealed]
    return annealed


def _initial_paths(network: Network, count: int, rng: random.Random) -> list[Candidate]:
    """Elimination orders and sweeps in turn, as the seed's parity selects. The best comes first."""
    seeds = as_numbers(2 * rng.getrandbits(62) + turn % 2 for turn in range(count))
    found: list[Candidate] = []
    # A wide network takes several times _MOVES_PER_START.
    for batch in _batches(count, 8 * _MOVES_PER_START * len(network.inputs)):
        found += _candidates(*OPERATORS._first_paths(network.encoded, seeds[batch]))
    return sorted(found, key=Candidate.rank)


def _batches(chains: int, moves_each: int) -> Iterator[slice]:
    """The annealing chains of each call. Each has its own seed, so batching changes nothing."""
    at_once = torch.get_num_threads() * max(1, _MOVES_PER_CALL // moves_each)
    return (slice(first, first + at_once) for first in range(0, chains, at_once))


def _best(*candidates: Candidate) -> Candidate:
    return min(candidates, key=Candidate.rank)


def _candidates(paths: Tensor, ratings: Tensor) -> list[Candidate]:
    rows = zip(ratings.tolist(), paths, strict=True)
    return [Candidate(score, width, steps) for (score, width), steps in rows]


def _decoded(steps: Tensor) -> Path:
    """Each pair ascends, as it does in a path that was saved and loaded."""
    numbers = steps.tolist()
    return tuple((min(pair), max(pair)) for pair in zip(numbers[::2], numbers[1::2], strict=True))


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
