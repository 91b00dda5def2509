"""The least work that takes every branch of the CUDA kernels, for `make sanitize`.

racecheck runs kernels thousands of times slower, so it cannot take the other tests.
"""

import networkx
import pytest
import torch

import torch_tropical as tt
from tests.support import convolutions, sparse_matrices
from tests.support.alignments import (
    forced_by_dense_viterbi,
    make_transcripts,
    make_weights,
    monotonic_by_dense_viterbi,
)
from tests.support.code_paths import (
    CUDA_BACKWARD_SHAPES,
    CUDA_PATHS,
    PRUNED_PATHS,
    SPLITS,
    every_path_of_structures,
    every_path_of_sums,
    forcing,
)
from tests.support.graphs import assert_routes_are_right, assert_same_on_cuda, random_graph
from tests.support.layouts import LAYOUTS
from tests.support.log_reference import assert_log_product_is_right, log_operands
from tests.support.networks import Net, assert_solves, ruled
from tests.support.operands import DTYPES, make_addend, make_operands, name_of, semirings_for
from tests.support.pruning_kinds import pruning_operands
from tests.support.reference import (
    assert_every_path_is_right,
    assert_gradients_are_right,
    assert_product_is_right,
)
from tests.support.sequences import assert_same, make_sequences, moved, textbook
from tests.support.stems import fuses, in_log, random_stem
from tests.support.structured import assert_sums_are_right, assert_winners_are_right
from tests.support.transitions import make_patterned, on_form
from tests.support.user_semirings import (
    BENT,
    LOPSIDED,
    LOPSIDED_SUM,
    SOFT,
    assert_is_as_written,
    assert_sum_is_as_written,
    whole_numbers,
)
from tests.support.warping import assert_curvature_is_right, assert_warps_right, make_cost
from torch_tropical.problems import _bound

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    ("m", "n", "k", "kind", "a_layout", "b_layout"),
    [
        (64, 65, 100, "normal", "contiguous", "contiguous"),
        (65, 64, 99, "late_nan", "transposed", "transposed"),
        (68, 67, 66, "rising", "contiguous", "contiguous"),
        (70, 71, 73, "normal", "contiguous", "contiguous"),
        (64, 3, 70, "negative", "sliced", "stepped"),
        (5, 1, 3, "normal", "stepped", "unaligned_start"),
    ],
)
def test_float32(forced_cuda, m, n, k, kind, a_layout, b_layout):
    a, b = make_operands((m, k), (k, n), kind, "max_plus", torch.float32, forced_cuda)
    assert_product_is_right(LAYOUTS[a_layout](a), LAYOUTS[b_layout](b), "max_plus", torch.int16)


def test_tiles_that_run_in_quarters():
    batches = torch.cuda.get_device_properties().multi_processor_count + 1
    a, b = make_operands((batches, 34, 257), (257, 9), "normal", "max_plus", torch.float32, "cuda")
    paths = [{"tile": "deep", "split": "never"}]
    assert_product_is_right(a, b.repeat(batches, 1, 1), "max_plus", paths=paths)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_dtypes_with_an_addend(dtype):
    semiring = semirings_for(dtype)[0]
    for shapes in [((65, 37), (37, 3)), ((5, 3, 301), (5, 301, 2))]:
        a, b = make_operands(*shapes, "half_zero", semiring, dtype, "cuda")
        assert_every_path_is_right(a, b, semiring, c=make_addend(a, b, semiring))


@pytest.mark.parametrize(
    ("batch", "m", "layout"), [(70, 3, "batch_innermost"), (2, 301, "transposed")]
)
def test_operands_that_are_staged_in_runs(batch, m, layout):
    a, b = make_operands((batch, m, 5), (batch, 5, 3), "normal", "max_plus", torch.float32, "cuda")
    assert_every_path_is_right(LAYOUTS[layout](a), LAYOUTS[layout](b), "max_plus")


@pytest.mark.parametrize(
    ("kind", "dtype", "k"),
    [
        ("opposed_offsets", torch.float32, 700),
        ("half_unprunable", torch.float64, 131),
        ("constant_lines", torch.float16, 260),
        ("sparse", torch.int32, 1030),
        ("late_maxima", torch.float32, 300),
        ("periodic", torch.int16, 2100),
    ],
)
def test_pruning(kind, dtype, k):
    a, b = pruning_operands(130, 37, k, kind, "min_plus", dtype, "cuda")
    assert_product_is_right(a, b, "min_plus", paths=PRUNED_PATHS["cuda"])


def test_teams_that_take_several_patches():
    a, b = make_operands((2**19 + 1, 17), (17,), "normal", "max_plus", torch.float32, "cuda")
    assert_product_is_right(a, b, "max_plus", paths=[{"kernel": "strip"}])


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=name_of)
@pytest.mark.parametrize("shapes", CUDA_BACKWARD_SHAPES)
def test_backward(dtype, shapes):
    a, b = make_operands(*shapes, "ties", "max_times", dtype, "cuda")
    assert_gradients_are_right(a, b, "max_times")


@pytest.mark.parametrize(
    "shape", [(5, 35, 3), (2, 4, 32), (3, 4, 33), (301, 2, 40), (3, 35, 70), (19, 2, 600)]
)
@pytest.mark.parametrize("sharing", ["shared", "by_time"])
def test_viterbi(shape, sharing):
    inputs = make_sequences(shape, sharing, kind="ties")
    inputs["emissions"][0] -= 1000  # With many states, this one takes the pass in float64 too.
    assert_same(tt.viterbi(**moved(inputs, "cuda")), textbook(**inputs))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("form", ["dense", "skipping", "band", "gaps"])
@pytest.mark.parametrize("shape", [(5, 19, 3), (2, 6, 20), (2, 5, 40), (3, 19, 135)], ids=str)
def test_chains(shape, form, split):
    inputs = make_patterned(shape, form)
    inputs["emissions"][0, 1::3] *= 300  # Too wide for float32, and for a table of weights.

    def results(device):
        own = {name: x.detach().to(device) for name, x in inputs.items()}
        leaves = [own[name].requires_grad_() for name in ("emissions", "transitions")]
        marginals = on_form(tt.marginals, form)(**own)
        return (
            on_form(tt.viterbi, form)(**own),
            on_form(tt.viterbi, form)(**own, k=3),
            on_form(tt.sample_paths, form)(**own, generator=torch.Generator()),
            torch.autograd.grad(marginals.square().sum(), leaves),
        )

    with forcing("cuda", {"split": split}):
        torch.testing.assert_close(results("cuda"), results("cpu"), check_device=False)


def test_crf():
    torch.manual_seed(0)
    layer, emissions, tags = tt.nn.CRF(35), torch.randn(6, 3, 35), torch.randint(35, (6, 3))
    mask = torch.arange(6)[:, None] < torch.tensor([6, 1, 4])

    def gradients(device):
        leaves = [emissions.to(device).requires_grad_(), *layer.to(device).parameters()]
        return torch.autograd.grad(layer(leaves[0], tags.to(device), mask), leaves)

    torch.testing.assert_close(gradients("cuda"), gradients("cpu"), check_device=False)


@pytest.mark.parametrize("shape", [(3, 9, 3), (2, 170, 140)], ids=str)
def test_alignment(shape):
    transcripts, weights = make_transcripts(shape), make_weights(shape)
    for function, reference, inputs in [
        (tt.forced_align, forced_by_dense_viterbi, transcripts),
        (tt.monotonic_align, monotonic_by_dense_viterbi, weights),
    ]:
        assert_same(function(*(x.cuda() for x in inputs)), reference(*inputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize(
    ("shape", "options"),
    [((3, 5, 3), {}), ((1, 165, 40), {}), ((2, 70, 75), {"row_lengths": [70, 9], "band": 3})],
)
def test_dtw(dtype, shape, options):
    cost = make_cost(shape, "ties", dtype).cuda()
    assert_warps_right(cost, **options)
    assert_warps_right(cost, temperature=1, **options)
    assert_curvature_is_right(cost, temperature=1, **options)


@pytest.mark.parametrize("weights", [[0, 1, 2], [0, 0.1, 0.7, 1 / 3], [1e20, 1, 1, 3e12]])
def test_route_trees(weights):
    w = random_graph((70,), degree=1.5)
    w = torch.where(w.isinf(), w, torch.tensor(weights)[torch.randint(len(weights), w.shape)])
    w = torch.minimum(w, w.T).cuda()
    assert_routes_are_right(w, *tt.shortest_paths(w), tolerance=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=name_of)
@pytest.mark.parametrize(("n", "degree"), [(70, 3), (1800, 3), (330, 330)])
def test_paths_from_sources(dtype, n, degree):
    """In shared memory, in global memory, and on the whole grid."""
    signed = random_graph((n,), dtype=dtype, degree=degree)
    for w in signed.abs(), signed:
        assert_same_on_cuda(w, [0, n - 1])
    signed[0, 1], signed[1, 0] = 1, -2
    with pytest.raises(ValueError, match="has a cycle"):
        tt.shortest_paths(signed.cuda(), [0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=name_of)
@pytest.mark.parametrize(
    ("batch", "rows", "columns", "k"),
    [(33, 9, 9, 3), (33, 64, 2, 2), (33, 64, 1, 2), (2100, 1, 1, 3), (3, 3, 3, 2), (33, 9, 9, 33)],
)
def test_network_steps(dtype, batch, rows, columns, k):
    """Each shape of patch, tiny steps, and a product whose result is permuted."""
    sizes = {"b": batch, "i": rows, "j": columns, "k": k, "l": 2}
    net = Net([list("bik"), list("kjb"), list("bl")], list("ijb"), sizes)
    operands = net.operands(dtype=dtype, device="cuda")
    for rules in "automatic", "narrow":
        with ruled(rules):
            assert_solves(net, net.plan(operands, optimize=[(0, 1), (0, 1)]), operands)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("sizes", [(2,), (3,), (2, 5)], ids=str)
@pytest.mark.parametrize("rules", ["fused", "fused and narrowed"])
def test_fused_steps(rules, sizes, dtype):
    """Whole words and odd ones, whole warps and partial ones, and in log sums that need repair."""
    stem = random_stem(0, 4000, steps=4, sizes=sizes)
    operands = stem.operands(dtype=dtype, device="cuda", spread=3)
    with ruled(rules, tile_columns=40, tile_column_bytes=256):
        plan = stem.plan(operands)
        assert fuses(plan, 8)
        expected = stem.step_by_step(operands, torch.add, torch.amax)
        assert_solves(stem, plan, operands, expected=expected.cpu().double())
        if dtype == torch.float64 and rules == "fused":
            leaves = [(100 * x).requires_grad_() for x in operands]
            expected = torch.autograd.grad(in_log(stem, leaves).sum(), leaves)
            torch.testing.assert_close(plan.marginals([x.detach() for x in leaves]), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("shapes", [((2, 35, 19), (19, 67)), ((3, 300), (300, 2))], ids=str)
def test_log_product(dtype, shapes):
    a, b = log_operands(*shapes, "some_wide", dtype, "cuda")
    assert_log_product_is_right(a, b, c=b[0])


@pytest.mark.parametrize("shapes", [((43, 6, 6), (43, 6, 5)), ((2, 130, 3), (2, 3, 9))], ids=str)
def test_narrow_log_gradients(shapes):
    a, b = log_operands(*shapes, "half_zero", torch.float32, "cuda")
    assert_log_product_is_right(a, b, paths=[{}])


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32], ids=name_of)
def test_biased_sums(dtype):
    a, b = make_operands((65, 37), (37, 33), "no_edge", "min_plus", dtype, "cuda")
    assert_product_is_right(a, b, "min_plus", paths=[{"kernel": "tiled"}])


def test_counts_and_samples():
    net = Net([list("ik"), list("kj"), list("ij")], [], {"i": 33, "j": 5, "k": 35})
    operands = net.operands(device="cuda", spread=1)
    plan, terms = net.plan(operands), net.terms(operands, "max_plus")
    for path in every_path_of_sums("cuda"):
        with forcing("cuda", path):
            assert plan.count(*operands).count == (terms == terms.max()).sum()
    assert plan.sample(*operands, n=300)["k"].max() < 35
    long = torch.zeros(5000, device="cuda")
    assert tt.plan("k->", long).sample(long, n=300)["k"].max() < 5000


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=name_of)
def test_the_k_best_and_spectra(dtype):
    net = Net([list("ikb"), list("kj"), list("ij")], ["b"], {"i": 33, "j": 5, "k": 35, "b": 2})
    scale = 2**52 if dtype == torch.int64 else 1
    operands = [x * scale for x in net.operands(dtype=dtype, device="cuda", spread=2)]
    plan, terms = net.plan(operands), net.terms(operands, "max_plus")
    for k in 3, 1500:
        assert torch.equal(plan.solve(*operands, k=k).value.cpu().double().T, terms.topk(k).values)
    assert list(map(sum, plan.spectrum(*operands).counts)) == [terms.shape[1]] * 2
    assert plan.sample(*operands, n=300, beta=torch.inf)["k"].max() < 35


@pytest.mark.parametrize("semiring", ["log", "sum_times"])
def test_second_derivatives_of_networks(semiring):
    dtype = torch.float64 if semiring == "log" else torch.complex128
    x, y, z = (torch.rand(n, 33, dtype=dtype, device="cuda") for n in (33, 33, 1))

    def curvature(contract):
        return torch.func.jvp(torch.func.grad(lambda x: contract(x).abs()), (x,), (y,))

    def enumerated(x):
        if semiring == "log":
            return (x[:, :, None] + y + z).logsumexp((0, 1, 2))
        return (x[:, :, None] * y * z).sum()

    expected = curvature(enumerated)
    for path in every_path_of_sums("cuda"):
        with forcing("cuda", path):
            ours = curvature(lambda x: tt.einsum("ab,bc,ac->", x, y, z, semiring=semiring))
        torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
@pytest.mark.parametrize("written", [LOPSIDED, LOPSIDED_SUM], ids=lambda x: x.name)
def test_users_semirings(written, dtype):
    a, b = (whole_numbers(*shape, dtype=dtype, device="cuda") for shape in [(65, 201), (201, 3)])
    for path in CUDA_PATHS:
        with forcing("cuda", path):
            assert_is_as_written(written, a, b, b[0])


@pytest.mark.parametrize("shapes", [((2, 35, 19), (19, 67)), ((3, 300), (300, 2))], ids=str)
@pytest.mark.parametrize("written", [BENT, SOFT], ids=lambda x: x.name)
def test_users_sums_with_gradients(written, shapes):
    a, b, tangent = (torch.randn(x, device="cuda") for x in (*shapes, shapes[1]))
    paths = [{"sums": sums, "split": split} for sums in ("strided", "tiled") for split in SPLITS]
    assert_sum_is_as_written(written, a, b, b[0], paths)
    expected = torch.func.jvp(lambda b: written.product(a, b), (b,), (tangent,))
    for path in paths:
        with forcing("cuda", path):
            actual = torch.func.jvp(lambda b: tt.matmul(a, b, written.semiring), (b,), (tangent,))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=name_of)
@pytest.mark.parametrize(
    "case",
    [
        convolutions.Case((2, 2, 5, 12), (2, 1, 3, 9), padding="same", has_bias=True),
        convolutions.Case((3, 4, 3, 5, 7), (9, 4, 2, 2, 3), (1, 2, 2), 1),
        convolutions.Case((1, 1, 73, 90), (1, 1, 72, 87)),
        convolutions.Case((1, 300, 2, 9), (4, 300, 2, 2), padding=1),
        convolutions.Case((1, 1, 9000), (1, 1, 2)),
        sparse_matrices.Case([3, 0, 70, 1, 9], 9, 8, "shuffled", values_batch=(2,)),
        sparse_matrices.Case([2, 17000, 0], 30, 1, index_dtype=torch.int32),
        sparse_matrices.Case([5, 600], 30, 37),
    ],
)
def test_convolutions_and_sparse_products(case, dtype):
    table = case.table()
    for path in every_path_of_structures("cuda"):
        with forcing("cuda", path):
            for semiring, kind in ("min_plus", "late_nan"), ("max_times", "ties"):
                operands = case.operands(kind, semiring, dtype, "cuda")
                function = case.function(semiring, "cuda")
                assert_winners_are_right(function, table, *operands, semiring, dtype.itemsize > 2)
            operands = case.operands("normal", "log", dtype, "cuda")
            assert_sums_are_right(case.function("log", "cuda"), table, *operands)


def test_the_bounds_messages(monkeypatch):
    monkeypatch.setattr(_bound, "FORCED_ENTRIES", 600)
    edges = list(networkx.grid_2d_graph(6, 12).edges)
    problem = tt.problems.coloring(
        dict(zip(edges, torch.randn(len(edges)).tolist(), strict=True)), 3
    )
    expected = problem.solve(method="contract")[0].item()
    assert problem.solve(method="bound", device="cuda")[0].item() == pytest.approx(expected)
