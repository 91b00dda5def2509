"""Networks for the planner's tests, and what their paths cost, counted with Python's sets."""

import math
from collections import Counter
from typing import NamedTuple

from hypothesis import strategies as st

from torch_tropical.network._network import Network


class Step(NamedTuple):
    terms: int
    entries: int
    inputs: list[int]  # Their entries, in ascending order.


def steps_of(network, path):
    """Also asserts that the path is valid."""
    uses = Counter(label for labels in (*network.inputs, network.output) for label in set(labels))
    left = {
        number: {label for label in labels if uses[label] > 1}
        for number, labels in enumerate(network.inputs)
    }
    steps = []
    for number, pair in enumerate(path, len(left)):
        a, b = map(left.pop, pair)
        uses.subtract(a & b)
        left[number] = {label for label in a | b if uses[label] > 1}
        terms, entries, *inputs = (
            math.prod(network.shape_of(x)) for x in (a | b, left[number], a, b)
        )
        steps.append(Step(terms, entries, sorted(inputs)))
    assert list(left.values()) == [set(network.output)]
    return steps


def width_and_terms(network, path):
    steps = steps_of(network, path)
    largest = max([math.prod(network.shape_of(network.output)), *(x.entries for x in steps)])
    return math.log2(largest), sum(step.terms for step in steps)


def graph_network(edges, size=2):
    """A vector for each vertex, and a matrix for each edge."""
    vertices = 1 + max(map(max, edges))
    return Network((*((vertex,) for vertex in range(vertices)), *edges), (), (size,) * vertices)


@st.composite
def networks(draw, most_operands, sizes=(1, 2, 2, 3, 5)):
    """With scalars, repeats, hyperedges, unused labels, separate parts and open outputs."""
    operands = draw(st.integers(1, most_operands))
    sizes = draw(
        st.lists(st.sampled_from(sizes), min_size=1 + operands // 2, max_size=operands + 3)
    )
    labels = st.lists(st.integers(0, len(sizes) - 1), max_size=4).map(tuple)
    inputs = draw(st.lists(labels, min_size=operands, max_size=operands))
    output = [x for x in dict.fromkeys(draw(labels)) if any(x in labels for labels in inputs)]
    return Network(tuple(inputs), tuple(output), tuple(sizes))


def random_path(operands, dice):
    left, path = list(range(operands)), []
    while len(left) > 1:
        path.append(tuple(left.pop(dice.randrange(len(left))) for _ in range(2)))
        left.append(operands + len(path) - 1)
    return tuple(path)
