import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.definition import zero_of
from tests.support.graphs import by_definition, random_graph
from tests.support.layouts import LAYOUTS
from tests.support.operands import INTEGERS, SEMIRINGS, name_of
from torch_tropical._paths import floyd_warshall

INF = math.inf


def graph(edges, semiring, dtype, device):
    n = max(map(max, edges)) + 1
    w = torch.full((n, n), zero_of(semiring, dtype), dtype=dtype)
    for edge, weight in edges.items():
        w[edge] = weight
    return w.to(device)


@pytest.fixture(params=["automatic", "blocked"])
def either_method(request, monkeypatch):
    if request.param == "blocked":
        monkeypatch.setattr(floyd_warshall, "_SQUARED_TERMS_ON_CPU", 0)
        monkeypatch.setattr(floyd_warshall, "_SQUARED_TERMS_ON_CUDA", 0)


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("shape", [(1,), (3, 2), (2, 3, 5), (70,)])
def test_every_semiring_and_dtype(device, algebra, shape):
    w = random_graph(shape, *algebra).to(device)
    before, star = w.clone(), tt.closure(w, algebra[0])
    torch.testing.assert_close(star.cpu(), by_definition(w, algebra[0]), rtol=0, atol=0)
    assert torch.equal(w, before)


@given(st.sampled_from(SEMIRINGS), st.integers(1, 120), st.integers(1, 6), st.integers(0, 999))
def test_random_graphs(device, semiring, n, degree, seed):
    w = random_graph((2, n), semiring, degree=degree, seed=seed)
    assert torch.equal(tt.closure(w.to(device), semiring).cpu(), by_definition(w, semiring))


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    w = LAYOUTS[layout](random_graph((3, 21), "max_min").to(device))
    assert torch.equal(tt.closure(w, "max_min").cpu(), by_definition(w, "max_min"))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
def test_empty_graphs_and_batches(device, semiring, shape):
    w = torch.empty(shape, device=device, requires_grad=True)
    assert torch.autograd.grad(tt.closure(w, semiring).sum(), w)[0].shape == shape
    assert tt.shortest_paths(w).predecessors.shape == shape


def test_half_precision_rounds_once(device):
    w = graph({(i, i + 1): 1 + 1 / 128 for i in range(299)}, "min_plus", torch.bfloat16, device)
    assert torch.equal(tt.closure(w).cpu(), by_definition(w))
    with torch.autocast(device):
        assert tt.closure(w)[0, -1].item() == 299 * (1 + 1 / 128)


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("n", [1, 2, 4, 5, 33])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, torch.int64], ids=name_of)
@pytest.mark.parametrize(
    ("semiring", "one", "better"), [("min_plus", 0, -1), ("max_plus", 0, 1), ("max_times", 1, 2)]
)
def test_a_cycle_through_all_vertices(device, semiring, one, better, dtype, n):
    w = graph({(i, (i + 1) % n): one for i in range(n)}, semiring, dtype, device)
    assert (tt.closure(w, semiring) == one).all()
    w[-1, 0] = better
    with pytest.raises(ValueError, match="w has a cycle"):
        tt.closure(w, semiring)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=name_of)
def test_cycles_that_overflow(device, dtype):
    w = torch.full((400, 400), -(2**30), dtype=dtype, device=device)
    w[:, -1] = zero_of("min_plus", dtype)
    with pytest.raises(ValueError, match="cycle of negative length"):
        tt.shortest_paths(w)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
@pytest.mark.parametrize("semiring", ["min_plus", "max_plus"])
@pytest.mark.parametrize("sign", [1, -1])
def test_integer_sums_are_exact_or_refused(device, dtype, semiring, sign):
    big = sign * (torch.iinfo(dtype).max // 2 + 2)
    chain = graph({(0, 1): big, (1, 2): -big, (2, 3): big}, semiring, dtype, device)
    assert tt.closure(chain, semiring)[0].tolist() == [0, big, 0, big]
    chain[1, 2] = 0
    with pytest.raises(OverflowError, match=f"does not fit in {name_of(dtype)}"):
        tt.closure(chain, semiring)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_only_the_best_path_must_fit(device, dtype):
    big = torch.iinfo(dtype).max - 1
    w = graph({(0, 1): big, (1, 2): big, (0, 2): 5}, "min_plus", dtype, device)
    assert tt.closure(w)[0].tolist() == [0, big, 5]
    with pytest.raises(OverflowError):  # The sum would read as "no path".
        tt.closure(graph({(0, 1): big, (1, 2): 1}, "min_plus", dtype, device))


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integer_products_are_exact_or_refused(device, dtype):
    quarter = torch.iinfo(dtype).max // 4
    w = graph({(0, 1): quarter, (1, 2): 3}, "max_times", dtype, device)
    assert tt.closure(w, "max_times")[0].tolist() == [1, quarter, 3 * quarter]
    w[1, 2] = 5
    with pytest.raises(OverflowError, match="does not fit"):
        tt.closure(w, "max_times")


@pytest.mark.parametrize(
    ("w", "semiring", "error", "message"),
    [
        ([[0.0]], "min_plus", TypeError, "w is list"),
        (torch.ones(3), "min_plus", RuntimeError, r"\(..., n, n\), but has \[3\]"),
        (torch.ones(2, 3), "min_plus", RuntimeError, r"but has \[2, 3\]"),
        (torch.eye(2).to_sparse(), "min_plus", RuntimeError, "w is sparse"),
        (torch.eye(2).bool(), "min_plus", RuntimeError, "w has dtype bool"),
        (torch.eye(2).cfloat(), "max_min", RuntimeError, "w has dtype complex64"),
        (torch.eye(2), "or_and", RuntimeError, "in or_and are bool"),
        (torch.eye(2), "log", ValueError, "semiring is 'log', but .* min_plus"),
        (torch.tensor([[0, math.nan]] * 2), "max_min", ValueError, "w holds NaN"),
        (torch.tensor([[0, -INF]] * 2), "min_plus", ValueError, "w holds -inf"),
        (torch.tensor([[0, INF]] * 2), "max_plus", ValueError, "w holds inf"),
        (torch.tensor([[0, INF]] * 2), "max_times", ValueError, "w holds inf"),
        (torch.tensor([[0, -1]] * 2), "max_times", ValueError, "w holds -1, .* no negative"),
    ],
)
def test_bad_arguments(device, w, semiring, error, message):
    with pytest.raises(error, match=message):
        tt.closure(w.to(device) if isinstance(w, torch.Tensor) else w, semiring)
