import pytest

from benchmarks import pruning, report
from tests.support.graphs import random_graph

pytestmark = pytest.mark.usefixtures("few_repeats")


@pytest.mark.parametrize("kind", pruning.KINDS)
def test_each_kind_is_shown_dense_and_pruned(kind):
    record = pruning.of_kind(kind, 24, "cpu")
    assert set(record["milliseconds"]["indices"]) >= {"dense", "pruned"}
    assert kind in report.describe(record)


def test_the_steps_of_shortest_paths_are_found():
    records = list(pruning.road_steps("graph", random_graph((100,), degree=3).float()))
    assert [record["case"]["shape"][3] for record in records] == [32, 32, 100, 100]
