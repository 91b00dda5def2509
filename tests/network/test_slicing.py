"""Slicing: it fits, wastes little, and knows when to stop."""

import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.networks import lattice, regular_graph
from tests.support.contraction_costs import graph_network, networks, steps_of, width_and_terms
from torch_tropical.network._network import Network
from torch_tropical.network._order import Effort, find_path, path_cost
from torch_tropical.network._slice_choice import slice_to_fit


def peak(network, path, keeps_indices=False):
    """Bytes of the results that are alive at once, and of the indices so far."""
    held, most, now = [0] * len(network.inputs), 0, 0
    for (a, b), (terms, entries, _) in zip(path, steps_of(network, path), strict=True):
        held.append(4 * entries)
        now += held[-1] + entries * (keeps_indices and terms > entries)
        most = max(most, now)
        now -= held[a] + held[b]
    return most


def all_terms(network, path, sliced):
    return width_and_terms(network.sliced(sliced), path)[1] * math.prod(network.shape_of(sliced))


def fit(network, path, limit, sliced=(), keeps_indices=False, seed=None, most_terms=math.inf):
    def excess(path, sliced):
        return peak(network.sliced(sliced), path, keeps_indices) / limit

    return slice_to_fit(
        network,
        path,
        sliced,
        excess,
        keeps_indices=keeps_indices,
        seed=seed,
        effort=Effort(most_terms=most_terms),
    )


@given(networks(25), st.floats(0.01, 1.1), st.booleans(), st.none() | st.integers(), st.booleans())
def test_it_fits_or_nothing_is_left(network, share, keeps_indices, seed, begun):
    path = find_path(network, 0, Effort())
    limit = 1 + share * peak(network, path, keeps_indices)
    before = network.inputs[0][:1] if begun else ()
    new_path, sliced = fit(network, path, limit, before, keeps_indices, seed)
    rest = network.sliced(sliced)
    assert sliced[: len(before)] == before
    assert len(set(sliced)) == len(sliced)
    assert seed is not None or new_path == path
    assert share < 1 or (new_path, sliced) == (path, before)
    if peak(rest, new_path, keeps_indices) > limit:
        assert all(math.prod(rest.shape_of(labels)) == 1 for labels in rest.inputs)


@pytest.mark.parametrize("keeps_indices", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_it_is_near_the_best_choice_of_labels(seed, keeps_indices):
    network = graph_network(regular_graph(14, 5, seed), size=6)
    path = find_path(network, 0, Effort())
    limit = peak(network, path, keeps_indices) / 20
    choices = (x for count in range(5) for x in itertools.combinations(range(14), count))
    fitting = (x for x in choices if peak(network.sliced(x), path, keeps_indices) <= limit)
    least = min(all_terms(network, path, sliced) for sliced in fitting)
    assert all_terms(network, *fit(network, path, limit, (), keeps_indices)) <= 1.3 * least


def test_annealing_between_slices_saves_terms_and_repeats():
    network = graph_network(regular_graph(130))
    path = find_path(network, 0, Effort())
    limit = peak(network, path) / 100
    annealed = fit(network, path, limit, seed=3)
    assert annealed == fit(network, path, limit, seed=3)
    assert all_terms(network, *annealed) < all_terms(network, *fit(network, path, limit))


@pytest.mark.parametrize(("shrink", "expected"), [(2, (1,)), (4096, (0,))])
def test_a_huge_label_is_sliced_only_if_a_small_one_does_not_do(shrink, expected):
    network, path = Network(((0, 2), (2, 1)), (0, 1), (4096, 2, 4096)), ((0, 1),)
    assert fit(network, path, peak(network, path) / shrink) == (path, expected)


def counted_slicing(network, excess, most_terms):
    calls = []

    def counted(path, sliced):
        calls.append(sliced)
        return excess(path, sliced)

    path = find_path(network, 0, Effort())
    found = slice_to_fit(
        network,
        path,
        (),
        counted,
        keeps_indices=False,
        seed=0,
        effort=Effort(most_terms=most_terms),
    )
    return *found, len(calls)


def test_hundreds_of_labels_take_few_questions():
    edges = random.Random(0).sample(list(itertools.combinations(range(400), 2)), 4000)
    network = graph_network(edges)

    def excess(path, sliced):
        return 2 ** (path_cost(network.sliced(sliced), path).width - 20)

    path, sliced, calls = counted_slicing(network, excess, math.inf)
    assert excess(path, sliced) <= 1
    assert len(sliced) > 200 > calls
    assert counted_slicing(network, excess, 2.0**55)[1:] == ((), 1)


@pytest.mark.parametrize("excess", [2.0, math.inf])
def test_a_limit_that_nothing_meets_ends_soon(excess):
    network = graph_network(lattice(6, 200))
    _, sliced, calls = counted_slicing(network, lambda *_: excess, math.inf)
    assert sorted(sliced) == list(range(1200))
    assert calls < 100
    path, sliced, _ = counted_slicing(network, lambda *_: excess, 2.0**55)
    assert all_terms(network, path, sliced) > 2**55
    assert len(sliced) < 400
