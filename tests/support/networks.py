"""Random networks, and their values by brute force."""

import contextlib
import functools
import math
import random
from dataclasses import dataclass, replace
from itertools import chain

import torch
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.definition import MINIMIZING
from torch_tropical.network import _call, _contraction, _executor, _moments, _stacked_plan
from torch_tropical.network._best_task import Best
from torch_tropical.network._exactness import possible_dtypes

MULTIPLY = {
    "max_plus": torch.add,
    "min_plus": torch.add,
    "max_times": torch.mul,
    "max_min": torch.minimum,
    "min_max": torch.maximum,
    "or_and": torch.minimum,
}
ZERO = {"max_plus": -math.inf, "max_min": -math.inf, "min_plus": math.inf, "min_max": math.inf}
# Which kernels the steps take. The tiles are tiny, so that small networks have several.
_ONE_BY_ONE = {"most_small_terms": 0, "tile_column_bytes": 0, "least_narrowed_terms": math.inf}
_FUSED = {"least_fused_entries": 0, "tile_columns": 1, "tile_column_bytes": 120}
RULES = {
    "automatic": {},
    "products": {"longest_narrow_k": 0, "least_product_terms": 0, **_ONE_BY_ONE},
    "narrow": {"longest_narrow_k": 256, **_ONE_BY_ONE},
    "fused": _FUSED,
    "fused and narrowed": {**_FUSED, "least_narrowed_terms": 0},
}


@contextlib.contextmanager
def ruled(name, **changes):
    def use(machines):
        _executor.MACHINES.update(machines)
        _contraction.planned.cache_clear()
        for cache in _call._given, _moments._batched, _stacked_plan._planned:
            cache.cache_clear()

    usual = dict(_executor.MACHINES)
    use({device: replace(machine, **RULES[name] | changes) for device, machine in usual.items()})
    try:
        yield
    finally:
        use(usual)


@dataclass
class Net:
    inputs: list
    output: list
    sizes: dict

    def shape(self, labels):
        return tuple(self.sizes[label] for label in labels)

    def arguments(self, operands):
        return [*(x for pair in zip(operands, self.inputs, strict=True) for x in pair), self.output]

    def plan(self, operands=None, **options):
        return tt.plan(*self.arguments(operands or list(map(self.shape, self.inputs))), **options)

    @property
    def summed(self):
        return [x for x in dict.fromkeys(chain(*self.inputs)) if x not in self.output]

    def operands(self, semiring="max_plus", dtype=torch.float32, device="cpu", spread=9, zeros=0.0):
        """Small whole numbers or powers of two, so that no order of operations rounds."""
        return [
            stored(_entries(self.shape(x), semiring, dtype, spread, zeros), semiring, dtype).to(
                device
            )
            for x in self.inputs
        ]

    def score(self, operands, states, semiring):
        """The term that these states of all labels pick."""
        entries = [
            plain(x, semiring)[tuple(states[label] for label in labels)]
            for x, labels in zip(operands, self.inputs, strict=True)
        ]
        return functools.reduce(MULTIPLY[semiring], entries)

    def grid(self, labels):
        return {
            label: torch.arange(self.sizes[label]).view(-1, *[1] * (len(labels) - 1 - dim))
            for dim, label in enumerate(labels)
        }

    def terms(self, operands, semiring):
        """With a last dimension for the assignments of the summed labels."""
        terms = self.score(operands, self.grid(self.output + self.summed), semiring)
        return terms.reshape(*self.shape(self.output), -1)

    def brute_force(self, operands, semiring):
        terms = self.terms(operands, semiring)
        return terms.amin(-1) if semiring in MINIMIZING else terms.amax(-1)

    def completed(self, assignment):
        return self.grid(self.output) | {x: states.cpu() for x, states in assignment.items()}


def _entries(shape, semiring, dtype, spread, zeros):
    if semiring == "or_and":
        return (torch.rand(shape) < 0.8 - zeros).double()
    x = torch.randint(-spread, spread + 1, shape).double()
    if semiring == "max_times":
        x = 2 ** x.clamp(-1 if dtype.is_floating_point else 0, 1)
    return x.masked_fill(torch.rand(shape) < zeros, ZERO.get(semiring, 0))


def stored(x, semiring, dtype):
    if dtype.is_floating_point or semiring not in ZERO:
        return x.to(dtype)
    limits = torch.iinfo(dtype)
    zero = limits.max if semiring in MINIMIZING else limits.min
    return x.nan_to_num(0, 0, 0).to(dtype).masked_fill(x.isinf(), zero)


def plain(x, semiring):
    """In float64 on the CPU, with real infinities."""
    x = x.cpu()
    if x.is_floating_point() or semiring not in ZERO:
        return x.double()
    limits = torch.iinfo(x.dtype)
    zero = limits.max if semiring in MINIMIZING else limits.min
    return x.double().masked_fill(x == zero, ZERO[semiring])


def assert_solves(net, plan, operands, semiring="max_plus", expected=None):
    """Checks the value and the assignment, and returns them."""
    expected = net.brute_force(operands, semiring) if expected is None else expected
    value, assignment = plan.solve(*operands, semiring=semiring)
    assert (value.dtype, value.device) == (operands[0].dtype, operands[0].device)
    assert torch.equal(plain(value, semiring), expected)
    assert torch.equal(plan.contract(*operands, semiring=semiring), value)

    assert list(assignment) == net.summed
    feasible = expected != {"max_times": math.nan, "or_and": 0, **ZERO}[semiring]
    for states in assignment.values():
        assert (states.dtype, states.shape) == (torch.int64, value.shape)
        assert torch.equal(states.cpu() >= 0, feasible)
    attained = net.score(operands, net.completed(assignment), semiring).expand(value.shape)
    assert torch.equal(attained[feasible], expected[feasible])
    return value, assignment


def random_net(seed, labels, operands, most_rank=3, sizes=(1, 2, 2, 3), outputs=0, repeats=True):
    rng = random.Random(seed)
    names = list(range(labels))

    def draw():
        rank = rng.randint(0, min(most_rank, labels))
        return rng.choices(names, k=rank) if repeats else rng.sample(names, rank)

    inputs = [draw() for _ in range(operands)]
    used = sorted(set(chain(*inputs)))
    output = rng.sample(used, min(outputs, len(used)))
    return Net(inputs, output, {label: rng.choice(sizes) for label in used})


def small_nets(least_operands=1):
    return st.builds(
        random_net,
        seed=st.integers(0, 2**32),
        labels=st.integers(1, 9),
        operands=st.integers(least_operands, 6) | st.integers(least_operands, 24),
        most_rank=st.integers(1, 4),
        outputs=st.sampled_from([0, 0, 1, 3]),
    )


def lattice(rows, columns, output=(), size=2):
    sites = [(row, column) for row in range(rows) for column in range(columns)]
    bonds = [[(r, c), (r + 1, c)] for r, c in sites if r + 1 < rows]
    bonds += [[(r, c), (r, c + 1)] for r, c in sites if c + 1 < columns]
    return Net(bonds, list(output), dict.fromkeys(sites, size))


def swept(net, operands):
    """The max_plus value of a closed network, by eliminating its labels in sorted order."""
    front, table = [], torch.zeros((), dtype=torch.float64)
    waiting = dict(enumerate(net.inputs))
    for label in sorted(net.sizes):
        for position, labels in [item for item in waiting.items() if label in item[1]]:
            new = [x for x in labels if x not in front]
            front, table = front + new, table.reshape((*table.shape, *[1] * len(new)))
            grid = net.grid(front)
            table = table + plain(operands[position], "max_plus")[tuple(grid[x] for x in labels)]
            del waiting[position]
        table = table.amax(front.index(label))
        front.remove(label)
    return table


def needed_bytes(net, operands, task):
    """Without the memory that only adds speed to small steps."""
    with ruled("automatic", most_hoisted_bytes=0):
        return net.plan(operands).peak_bytes(task)


def tightest_plan(net, operands, share, **options):
    """A plan with that share of the usual memory, or with the least that will do."""
    limit = max(needed_bytes(net, operands, "contract") * share, 16)
    while True:
        plan = net.plan(operands, memory_limit=int(limit), **options)
        if all(
            plan._record.slicing(Best(operands[0].dtype, x, keeps)).fits
            for keeps in (False, True)
            for x in _dtypes(operands)
        ):
            return plan
        limit *= 1.5


def sliced_plan(net, operands, dice=None, labels=()):
    """Holds these labels, or a few random ones, whatever memory there is."""
    plan = net.plan(operands)
    labels = dice.sample(list(net.sizes), min(3, len(net.sizes))) if dice else labels
    held = tuple(map(plan._record.names.index, labels))
    whole = plan._contraction
    contraction = _AlwaysSliced(whole.network, whole.path, held, whole.limits)
    return tt.Plan(replace(plan._record, contraction=contraction))


class _AlwaysSliced(_contraction.Contraction):
    def _slice(self, budget):
        return _contraction.Slicing(budget, budget.passes(self.path, self.sliced), fits=True)


def _dtypes(operands):
    """max_min and min_max never widen, as a network of two operands does not."""
    return [x for n in (2, len(operands)) for x in possible_dtypes(operands[0].dtype, n)]
