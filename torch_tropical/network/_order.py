"""Finds an order of contraction, or takes one from the user or from an opt_einsum optimizer.

csrc/network/planner does the search, a short call at a time.
"""

import bisect
import math
import operator
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from opt_einsum.parser import get_symbol
from opt_einsum.paths import get_path_fn
from torch import Tensor

from torch_tropical._torch.library import OPERATORS
from torch_tropical.network._caches import cached
from torch_tropical.network._network import Network, Path, as_numbers, encode_path

SECONDS_PER_MOVE = 3e-8  # Effort is counted in moves of the annealing.
# log2 of how much quicker a device runs a plan, which then repays that much less search.
_SPEED_BITS = {"cpu": 3, "cuda": 8}
_NEGLIGIBLE_BITS = 22  # So few moves are made for any device, so small networks get one path.
_MOVES_PER_CALL = 2_000_000  # For each thread. Ctrl-C is seen between calls.
_MOVES_PER_START = 60  # For each operand: the cost of finding an elimination order.
_LEAST_ANNEALING = 1000  # For each operand. With fewer moves, fewer paths are annealed.
_MOST_ROUNDS = 5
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


@dataclass(frozen=True)
class Effort:
    """How long a search may go on, so that it and the run together take least.

    Attributes:
        device: The kind that will run the plan.
        most_terms: A network that stays far above it gets little effort, since it will be refused.
        time_limit: In seconds from `start`. Without one, nothing depends on the clock.
    """

    device: str = "cpu"
    most_terms: float = math.inf
    time_limit: float | None = None
    start: float = field(default_factory=time.monotonic, compare=False)

    def moves(self, score: float, operands: int) -> int:
        """What a contraction is worth. More than its operands can use would be wasted."""
        reach = math.frexp(min(self.most_terms, 1e300))[1] + _WITHIN_REACH
        if score > min(HOPELESS, max(reach, _QUICK)):
            bits: float = 25
        else:
            quicker = _bits_of_moves(score - _SPEED_BITS[self.device])
            bits = max(quicker, min(_bits_of_moves(score), _NEGLIGIBLE_BITS))
        least = min(2 * _LEAST_ANNEALING * operands, 2**20)
        return min(max(int(2 ** (round(4 * bits) / 4)), least), 32 * operands**3)

    @property
    def seconds_left(self) -> float:
        if self.time_limit is None:
            return math.inf
        return max(self.start + self.time_limit - time.monotonic(), 0)

    def in_time(self, moves: int, chains: int, share: float) -> int:
        """No more than each of so many chains can make in that share of the time that is left."""
        turns = math.ceil(chains / torch.get_num_threads())
        return int(min(moves, share * self.seconds_left / SECONDS_PER_MOVE / turns))


def _bits_of_moves(score: float) -> float:
    return min(9.5 + score / 2, 15 + score / 3, 28.5)


def find_path(network: Network, seed: int, effort: Effort) -> Path:
    """Without a time limit, the same for the same seed on any machine and any number of threads."""
    optimal = OPERATORS._optimal_paths(network.encoded)
    if len(optimal):
        return _decoded(optimal[0])
    rng = random.Random(seed)
    operands = len(network.inputs)
    worth = partial(effort.moves, operands=operands)
    pool = _first_pool(network, rng)
    if pool[0].score > _BEYOND_REPAIR:
        return pool[0].path()
    moves = effort.in_time(worth(pool[0].score), 1, 1)
    starts = min(moves // (8 * _MOVES_PER_START * operands), 254)
    pool = sorted(pool + _initial_paths(network, starts, rng), key=Candidate.rank)

    # Each round anneals half as many paths as the one before, for twice as long.
    rounds = min(max(1, (moves // (_LEAST_ANNEALING * operands)).bit_length() - 1), _MOST_ROUNDS)
    narrowest = min(one.width for one in pool)
    for left in range(rounds, 0, -1):
        pool = pool[: 2 ** (left + 1)]
        moves = worth(pool[0].score) // (rounds * len(pool))
        moves = effort.in_time(moves, len(pool), 1 / (left + 0.5))
        # Every other round presses for less width than any path has had.
        narrowest = min(narrowest, *(one.width for one in pool))
        roomy = narrowest - 1 if left % 2 == 0 else narrowest
        annealed = anneal(network, [one.steps for one in pool], moves, _HOT, roomy, rng, effort)
        pool = sorted([*map(_best, pool, annealed), *pool[len(annealed) :]], key=Candidate.rank)

    best = pool[0]
    for narrower in (1, 0):
        moves = effort.in_time(worth(best.score) // 32, 2, 1 / (1 + narrower))
        roomy = best.width - narrower
        best = _best(best, *anneal(network, [best.steps] * 2, moves, WARM, roomy, rng, effort))
    return best.path()


def forecast(network: Network, device: str) -> tuple[Candidate, int]:
    """A first path, and about how many moves find_path would spend on a better one."""
    first, operands = _first_pool(network, random.Random(0))[0], len(network.inputs)
    return first, Effort(device).moves(first.score, operands) + 32 * _MOVES_PER_START * operands


def anneal(
    network: Network,
    paths: Sequence[Tensor],
    moves: int,
    temperature: float,
    roomy_width: float,
    rng: random.Random,
    effort: Effort,
) -> list[Candidate]:
    """Cools each path from this temperature to zero. It gives none if the time runs out."""
    parts = 1 + moves // _MOVES_PER_CALL
    moves //= parts
    for left in range(parts, 0, -1):
        heat = temperature * left / parts, temperature * (left - 1) / parts
        seeds = as_numbers(rng.getrandbits(63) for _ in paths)
        annealed: list[Candidate] = []
        for batch in _batches(len(paths), moves + _MOVES_PER_START * len(network.inputs)):
            if not effort.seconds_left:
                return []
            rows = torch.stack(tuple(paths[batch]))
            call = network.encoded, rows, seeds[batch], moves, *heat, roomy_width
            annealed += _candidates(*OPERATORS._anneal_paths(*call))
        paths = [one.steps for one in annealed]
    return annealed


def _first_pool(network: Network, rng: random.Random) -> list[Candidate]:
    """With the best plain sweep, so that no plan is worse than that. The best comes first."""
    plain = _best(*_candidates(*OPERATORS._plain_sweeps(network.encoded)))
    return sorted([*_initial_paths(network, 2, rng), plain], key=Candidate.rank)


def _initial_paths(network: Network, count: int, rng: random.Random) -> list[Candidate]:
    """Elimination orders and sweeps in turn, as the seed's parity selects."""
    seeds = as_numbers(2 * rng.getrandbits(62) + turn % 2 for turn in range(count))
    found: list[Candidate] = []
    # A wide network takes several times _MOVES_PER_START.
    for batch in _batches(count, 8 * _MOVES_PER_START * len(network.inputs)):
        found += _candidates(*OPERATORS._first_paths(network.encoded, seeds[batch]))
    return found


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
