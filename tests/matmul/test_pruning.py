"""The pruned product gives the bits of the dense one, whatever the data."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import scratch_bytes
from tests.support.code_paths import AUTOMATIC, DENSE, PRUNED_PATHS, forcing
from tests.support.layouts import LAYOUTS
from tests.support.operands import FLOATS, SEMIRINGS, kinds_for, make_operands, name_of
from tests.support.processes import run_python
from tests.support.pruning_kinds import (
    PRUNING_KINDS,
    extreme_operands,
    operands_whose_ranks_round,
    pruning_operands,
)
from tests.support.reference import (
    assert_gradients_are_right,
    assert_product_is_right,
    describe,
    run,
)

INTEGERS = [torch.int16, torch.int32, torch.int64]
PRUNED_ALGEBRAS = [
    (semiring, dtype)
    for semiring in SEMIRINGS
    for dtype in FLOATS + INTEGERS * (semiring != "max_times")
]
EVERY_ALGEBRA = pytest.mark.parametrize(
    ("semiring", "dtype"), PRUNED_ALGEBRAS, ids=lambda x: x if isinstance(x, str) else name_of(x)
)
# The smallest at which each device looks at the data, with some to spare.
LARGE = {"cpu": 1100, "cuda": 2600}


def bits(x):
    """All NaN count as one, and so do both zeros."""
    if not x.is_floating_point():
        return x
    return torch.where(x.isnan(), math.nan, x + 0).view(getattr(torch, f"int{8 * x.itemsize}"))


def assert_same_as_dense(a, b, semiring, c=None, paths=None, index_dtype=torch.int64):
    with forcing(a.device.type, DENSE):
        expected = run(a, b, semiring, c, index_dtype)
    for path in paths or PRUNED_PATHS[a.device.type]:
        with forcing(a.device.type, path):
            actual = run(a, b, semiring, c, index_dtype)
        for place, (ours, dense) in enumerate(zip(actual, expected, strict=True)):
            wrong = (bits(ours) != bits(dense)).nonzero()
            assert len(wrong) == 0, f"{place} at {wrong[0]}: {path}, {describe(semiring, a, b, c)}"


def rivals_of(a, b, semiring):
    """Addends that tie with the product, beat it and lose to it."""
    values = tt.matmul(a, b, semiring)
    return torch.where(torch.rand_like(values, dtype=torch.float32) < 0.3, values, values.flip(-1))


@pytest.mark.parametrize("kind", PRUNING_KINDS)
def test_every_kind_matches_the_definition(device, kind):
    a, b = pruning_operands(67, 133, 600, kind, "max_plus", torch.float32, device)
    assert_product_is_right(a, b, "max_plus", paths=PRUNED_PATHS[device])


@EVERY_ALGEBRA
def test_every_kind_in_every_algebra(device, semiring, dtype):
    for kind in PRUNING_KINDS:
        a, b = pruning_operands(131, 70, 530, kind, semiring, dtype, device)
        assert_same_as_dense(a, b, semiring)


@EVERY_ALGEBRA
def test_the_ends_of_the_range(device, semiring, dtype):
    for a, b in extreme_operands(70, 37, 530, semiring, dtype, device):
        assert_same_as_dense(a, b, semiring)


@given(
    sizes=st.tuples(st.integers(1, 270), st.integers(1, 270), st.integers(1, 1400)),
    algebra=st.sampled_from(PRUNED_ALGEBRAS),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    with_addend=st.booleans(),
    index_dtype=st.sampled_from(INTEGERS),
    seed=st.integers(0, 999),
)
@pytest.mark.parametrize(
    "kinds",
    [list(PRUNING_KINDS)[turn::4] for turn in range(4)],
    ids=[f"quarter{turn}" for turn in range(4)],
)
def test_any_product(device, kinds, sizes, algebra, layouts, with_addend, index_dtype, seed):
    operands = pruning_operands(*sizes, kinds[seed % len(kinds)], *algebra, device, seed)
    a, b = (LAYOUTS[layout](x) for layout, x in zip(layouts, operands, strict=True))
    c = rivals_of(a, b, algebra[0]) if with_addend else None
    assert_same_as_dense(a, b, algebra[0], c, index_dtype=index_dtype)


@given(
    batches=st.sampled_from(
        [((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 3), (2, 1)), ((4,), (4,))]
    ),
    sizes=st.tuples(*[st.sampled_from([4, 33, 136])] * 3),
    algebra=st.sampled_from(PRUNED_ALGEBRAS),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
    data=st.data(),
)
def test_any_batch_of_the_dense_kernels_data(device, batches, sizes, algebra, layouts, data):
    (m, n, k), (semiring, dtype) = sizes, algebra
    kind = data.draw(st.sampled_from(kinds_for(dtype)))
    operands = make_operands(
        (*batches[0], m, k), (*batches[1], k, n), kind, semiring, dtype, device
    )
    a, b = (LAYOUTS[layout](x) for layout, x in zip(layouts, operands, strict=True))
    assert_same_as_dense(a, b, semiring, rivals_of(a, b, semiring)[..., :1, :])
    assert_same_as_dense(a, b, semiring)


def test_a_skipped_term_that_ties_with_the_best_candidate_wins(device):
    a, b = torch.zeros(40, 800, device=device), torch.zeros(800, 40, device=device)
    a[:, 500], b[500] = 1, -1
    for path in PRUNED_PATHS[device]:
        with forcing(device, path):
            values, indices = tt.matmul_with_indices(a, b)
        assert not values.any()
        assert not indices.any()


def test_a_lower_entry_that_rounds_up_to_the_bound_wins_before_the_maxima(device):
    torch.manual_seed(0)
    a, b = (torch.randint(2, shape).float().to(device) for shape in [(140, 300), (300, 270)])
    a[:, 0], b[0, 7] = 0, 2**25
    a[:, 1], b[1, 7] = 1, 2**25
    for path in PRUNED_PATHS[device]:
        with forcing(device, path):
            assert not tt.matmul_with_indices(a, b).indices[:, 7].any()


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
@pytest.mark.parametrize("share", [0.5, 0.98])
@pytest.mark.parametrize("short_by", [0, 1])
def test_half_the_range_as_no_edge(device, dtype, share, short_by):
    no_edge = torch.iinfo(dtype).max // 2 + 1 - short_by
    torch.manual_seed(0)
    a, b = (
        torch.randint(900, shape, dtype=dtype).masked_fill(torch.rand(shape) < share, no_edge)
        for shape in [(70, 300), (300, 133)]
    )
    a[5], b[:, 6] = no_edge, no_edge
    paths = [DENSE, *PRUNED_PATHS[device]]
    assert_product_is_right(a.to(device), b.to(device), "min_plus", paths=paths)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_a_skipped_entry_that_was_rounded_down_to_the_threshold(device, dtype):
    for seed in range(16):
        a, b = operands_whose_ranks_round(260, 270, 530, dtype, device, seed)
        assert_same_as_dense(a, b, "max_plus")


@pytest.mark.parametrize("kind", ["ties_at_the_threshold", "half_unprunable", "sparse", "periodic"])
def test_a_k_of_several_passes(device, kind):
    a, b = pruning_operands(21, 36, 2**16 + 4000, kind, "min_plus", torch.float32, device)
    assert_same_as_dense(a, b, "min_plus", rivals_of(a, b, "min_plus"))
    assert_same_as_dense(a, b, "min_plus")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int16], ids=name_of)
def test_a_batch_with_a_k_of_several_passes(device, dtype):
    a, b = pruning_operands(3 * 9, 12, 2**16 + 700, "constant_lines", "max_plus", dtype, device)
    assert_same_as_dense(a.view(3, 9, -1), b.expand(3, -1, -1).contiguous(), "max_plus")


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_any_number_of_threads(set_threads, threads):
    set_threads(threads)
    a, b = pruning_operands(700, 650, 300, "half_unprunable", "max_plus", torch.float32, "cpu")
    assert_same_as_dense(a, b, "max_plus")


@pytest.mark.parametrize("kind", ["normal", "half_unprunable", "constant_lines", "nan"])
def test_the_addend_may_be_the_output(device, kind):
    a, b = pruning_operands(260, 140, 300, kind, "max_plus", torch.float32, device)
    c = rivals_of(a, b, "max_plus")
    expected = torch.maximum(c, tt.matmul(a, b))
    for path in PRUNED_PATHS[device]:
        with forcing(device, path):
            out = c.clone()
            assert torch.equal(bits(tt.addmm(out, a, b, out=out)), bits(expected))


def test_gradients(device):
    a, b = pruning_operands(50, 60, 400, "ties_at_the_threshold", "max_plus", torch.float32, device)
    with forcing(device, PRUNED_PATHS[device][-1]):
        assert_gradients_are_right(a, b, "max_plus", c=b[0])


@pytest.mark.parametrize(
    "kind",
    [
        "normal",
        "opposed_offsets",
        "signs",
        "late_maxima",
        "in_a_plane",
        "nan",
        "sparse",
        "half_unprunable",
    ],
)
def test_the_automatic_choice(device, kind):
    side = LARGE[device]
    a, b = pruning_operands(side + 1, side + 3, side, kind, "max_plus", torch.float32, device)
    assert_same_as_dense(a, b, "max_plus", paths=[AUTOMATIC])


@pytest.mark.parametrize(
    ("semiring", "dtype"),
    [("min_plus", torch.int32), ("max_min", torch.float64), ("max_times", torch.bfloat16)],
    ids=str,
)
def test_the_automatic_choice_in_other_algebras(device, semiring, dtype):
    a, b = pruning_operands(*[LARGE[device] + 500] * 3, "normal", semiring, dtype, device)
    assert_same_as_dense(a, b, semiring, paths=[AUTOMATIC])


@pytest.mark.parametrize("strides", [(0, 1), (1, 2)], ids=["expanded", "overlapping"])
def test_repeated_entries_do_not_raise_the_bound_on_scratch_memory(device, strides):
    side = LARGE[device]
    a, storage = torch.randn(side, 2 * side, device=device), torch.randn(4 * side, device=device)
    b = storage.as_strided((2 * side, side), strides)
    scratch = scratch_bytes(lambda: tt.matmul(a, b), device)
    assert scratch <= a.nbytes + storage.nbytes + 4 * side**2


def test_large_products_are_pruned_within_the_bound_on_scratch_memory(device):
    def scratch(path, side):
        a, b = pruning_operands(side, side, side, "normal", "max_plus", torch.float32, device)
        with forcing(device, path):
            return scratch_bytes(lambda: (tt.matmul(a, b),), device)

    side = LARGE[device]
    assert scratch(DENSE, side) != scratch(AUTOMATIC, side) <= 3 * 4 * side**2
    assert scratch(DENSE, 64) == scratch(AUTOMATIC, 64) != scratch({"pruning": "always"}, 64)


@pytest.mark.parametrize("kind", ["signs", "no_edge"])
def test_the_cpu_makes_lists_for_few_values_and_for_no_edge(kind):
    def scratch(kind):
        a, b = pruning_operands(*[LARGE["cpu"]] * 3, kind, "min_plus", torch.int32, "cpu")
        return scratch_bytes(lambda: (tt.matmul(a, b, "min_plus"),), "cpu")

    assert scratch(kind) == scratch("normal") > scratch("in_a_plane")


def test_the_switch_is_read_from_the_environment(device):
    code = f"""
import torch, torch_tropical as tt
from benchmarks.memory import scratch_bytes
a = torch.randn(64, 64, device="{device}")
print(scratch_bytes(lambda: tt.matmul(a, a), "{device}"))
"""
    never, always, wrong = (
        run_python("-c", code, TORCH_TROPICAL_PRUNING=value) for value in ("never", "Always", "on")
    )
    assert int(never.stdout) != int(always.stdout)
    assert "TORCH_TROPICAL_PRUNING is 'on', but the values accepted" in wrong.stderr


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=name_of)
def test_one_cuda_graph_serves_all_data(dtype):
    def operands(kind):
        return pruning_operands(*[LARGE["cuda"]] * 3, kind, "max_plus", dtype, "cuda")

    (a, b), graph = operands("signs"), torch.cuda.CUDAGraph()
    tt.matmul_with_indices(a, b)
    with torch.cuda.graph(graph):
        captured = tt.matmul_with_indices(a, b)
    for kind in "normal", "in_a_plane", "ten_values", "constant_lines", "sparse":
        torch._foreach_copy_([a, b], operands(kind))
        graph.replay()
        with forcing("cuda", DENSE):
            assert all(map(torch.equal, captured, tt.matmul_with_indices(a, b)))
