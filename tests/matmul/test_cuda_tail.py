"""A few tiles more than the multiprocessors share evenly, which run in quarters from Hopper on."""

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import forcing
from tests.support.layouts import LAYOUTS
from tests.support.operands import make_operands
from tests.support.reference import assert_identical, run

pytestmark = pytest.mark.cuda

PATHS = [
    {"tile": "shallow", "split": "never", "packing": "never"},
    {"tile": "deep", "split": "never", "packing": "always"},
    {"tile": "shallow", "split": "never", "pruning": "always"},
]


def operands(m, n, k, kind, semiring):
    """The tail has the last matrix, or at least its last tile."""
    tiles = max((m + 59) // 64, 1) * max((n + 59) // 64, 1)
    batches = torch.cuda.get_device_properties().multi_processor_count // tiles + 1
    return make_operands((batches, m, k), (batches, k, n), kind, semiring, torch.float32, "cuda")


def eager(a, b, semiring):
    terms = a[..., None] + b[:, None]
    return terms.max(2) if semiring == "max_plus" else terms.min(2)


# Sides whose last tile is whole, has a rim, or has quarters that are empty, short or have a rim.
@pytest.mark.parametrize("sides", [(64, 128), (130, 65), (20, 84), (98, 34), (120, 40)], ids=str)
@pytest.mark.parametrize(("kind", "semiring"), [("normal", "max_plus"), ("ties", "min_plus")])
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_values_and_indices(sides, kind, semiring, layout):
    a, b = map(LAYOUTS[layout], operands(*sides, 259, kind, semiring))
    values, indices = eager(a, b, semiring)
    for path in PATHS:
        with forcing("cuda", path):
            results = run(a, b, semiring, None, torch.int64)
        for actual, expected in zip(results, (values, values, indices), strict=True):
            assert_identical(actual, expected, str(path))


def test_later_work_waits_for_both_launches():
    a, b = operands(64, 64, 4096, "normal", "max_plus")
    expected = torch.cat(
        [eager(x[None], y[None], "max_plus").values for x, y in zip(a, b, strict=True)]
    )
    graph = torch.cuda.CUDAGraph()
    out = torch.empty_like(expected)

    def step():
        return tt.addmm(out.fill_(-torch.inf), a, b, out=out).clone()

    with forcing("cuda", PATHS[0]):
        assert_identical(step(), expected)
        with torch.cuda.graph(graph):
            copy = step()
    graph.replay()
    assert_identical(copy, expected)
