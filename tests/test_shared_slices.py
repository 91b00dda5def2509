"""A contraction's slices, shared among local processes."""

from tests.processes import needs_gloo, run_ranks
from tests.shared_slices import RANKS


@needs_gloo
def test_ranks_get_the_result_of_one_process(tmp_path):
    assert run_ranks("tests.shared_slices", RANKS, tmp_path) == ["finished"] * RANKS
