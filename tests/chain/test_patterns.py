"""Bands, sparse transitions and blocks of time, in every kernel and beside the dense matrix."""

import itertools
import math

import pytest
import torch

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.code_paths import every_path_of_chains, forcing
from tests.support.sequences import KINDS, SHARINGS, assert_same, moved, textbook, textbook_sum
from tests.support.transitions import FORMS, OFFSETS, make_patterned, on_dense, on_form

# Few states, a warp's and more; the float32 pass; several strips, and more than a block's threads.
SHAPES = [(5, 37, 3), (3, 35, 8), (6, 19, 13), (3, 20, 37), (2, 70, 67), (2, 18, 301), (1, 5, 1100)]
DTYPES = [torch.float32, torch.float64, torch.float16]


def best_paths(emissions, transitions, **options):
    return textbook(emissions=emissions, transitions=transitions, **options)


def variants(shape, form, kinds):
    for turn, sharing in enumerate(SHARINGS, shape[2] + FORMS.index(form)):
        dtype = torch.float32 if sharing == "shared" else DTYPES[turn % 3]
        yield make_patterned(shape, form, sharing, kinds[turn % len(kinds)], dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_best_paths_are_those_of_the_dense_matrix(device, shape, form):
    for inputs in variants(shape, form, ["normal", "ties", "forbidden"]):
        expected = on_dense(best_paths, form)(**inputs)
        for path in every_path_of_chains(device):
            with forcing(device, path):
                scores, paths = on_form(tt.viterbi, form)(**moved(inputs, device))
            assert_same(paths, expected[1])
            if path.get("split") == "always":  # Blocks of time sum in another order.
                torch.testing.assert_close(scores.cpu(), expected[0])
            else:
                assert_same(scores, expected[0])


def derivatives(function, inputs, form):
    """The totals, their gradients, and the gradients of a loss on those."""
    inputs = {name: x.detach().requires_grad_(x.is_floating_point()) for name, x in inputs.items()}
    leaves = [x for x in inputs.values() if x.requires_grad]
    totals = function(**inputs)
    plain = torch.autograd.grad(totals.sum(), leaves, retain_graph=True, materialize_grads=True)
    first = torch.autograd.grad(totals.sum(), leaves, create_graph=True, materialize_grads=True)
    # PyTorch detaches the gradient that passes through the constructor of a sparse tensor.
    loss = sum(x.square().sum() for x in first[: 1 if form == "coo" else 2])
    return totals, plain, first, torch.autograd.grad(loss, leaves, materialize_grads=True)


@pytest.mark.parametrize("form", ["dense", "skipping", "band", "gaps", "wide", "coo"])
@pytest.mark.parametrize("shape", SHAPES[:-1], ids=str)
def test_sums_are_those_of_the_dense_matrix(device, shape, form):
    for turn, sharing in enumerate(["shared", "by_both"], shape[2]):
        kind = ["normal", "forbidden"][turn % 2]
        inputs = make_patterned(shape, form, sharing, kind, torch.float64)
        # Some steps then lie too far apart for a table of weights.
        inputs["emissions"][0, ::3] *= 300
        expected = derivatives(on_dense(textbook_sum, form), inputs, form)
        for path in every_path_of_chains(device):
            with forcing(device, path):
                actual = derivatives(on_form(tt.log_partition, form), moved(inputs, device), form)
            torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("form", ["dense", "skipping", "band", "csr"])
@pytest.mark.parametrize("shape", [(5, 37, 3), (3, 20, 37), (2, 9, 130)], ids=str)
def test_the_k_best_are_distinct_and_in_order(device, shape, form):
    for inputs in variants(shape, form, ["normal", "ties"]):
        inputs = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
        expected = on_dense(k_best_scores, form)(**inputs, k=12)
        for path in every_path_of_chains(device):
            with forcing(device, path):
                scores, paths = on_form(tt.viterbi, form)(**moved(inputs, device), k=12)
            torch.testing.assert_close(scores.cpu(), expected)
            rescored = on_form(tt.path_score, form)(**inputs, paths=paths.transpose(0, 1).cpu())
            torch.testing.assert_close(rescored.T, expected)
            for own, count in zip(paths, expected.isfinite().sum(1), strict=True):
                assert len(own[:count].unique(dim=0)) == count


def k_best_scores(emissions, transitions, initial, final, lengths, k):
    """Keeps the k best scores that end in each state."""
    batch, time, states = emissions.shape
    matrices, results = transitions.expand(batch, time - 1, states, states), []
    for i, length in enumerate(lengths):
        best = torch.full((k, states), -math.inf, dtype=torch.float64)
        best[0] = initial[i] + emissions[i, 0]
        for step in range(1, length):
            terms = (best[..., None] + matrices[i, step - 1]).flatten(0, 1)
            best = terms.topk(k, 0).values + emissions[i, step]
        results.append((best + final).flatten().topk(k).values)
    return torch.stack(results)


@pytest.mark.parametrize("states", [2, 5, 8])
def test_nan_and_infinity_cross_blocks_of_time(device, states):
    for seed in range(6):
        inputs = make_patterned((4, 50, states), "dense", kind="ties", seed=seed)
        inputs["emissions"][:, :, 1:] = KINDS["not_finite"](inputs["emissions"][:, :, 1:]).round()
        inputs["emissions"][2, 8 * seed, 0] = [math.inf, math.nan][seed % 2]
        expected = textbook(**inputs), tt.log_partition(**inputs)
        with forcing(device, {"split": "always"}):
            assert_same(tt.viterbi(**moved(inputs, device)), expected[0])
            totals = tt.log_partition(**moved(inputs, device)).cpu()
        torch.testing.assert_close(totals, expected[1], equal_nan=True)


@pytest.mark.parametrize("form", ["skipping", "band", "coo"])
@pytest.mark.parametrize("states", [4, 20, 200])
def test_nan_stays_in_its_sequence(device, form, states):
    inputs = make_patterned((3, 40, states), form)
    expected = on_dense(best_paths, form)(**inputs), on_dense(textbook_sum, form)(**inputs)
    inputs["emissions"][1, 20] = math.nan
    scores, paths = on_form(tt.viterbi, form)(**moved(inputs, device))
    totals = on_form(tt.log_partition, form)(**moved(inputs, device)).cpu()
    assert scores[1].isnan() and totals[1].isnan()  # noqa: PT018
    assert ((paths >= -1) & (paths < states)).all()
    assert_same((scores[::2], paths[::2]), [x[::2] for x in expected[0]])
    torch.testing.assert_close(totals[::2], expected[1][::2].float())


@pytest.mark.parametrize("diagonals", [3, 9, 17, 23, 31, 40, 70])
@pytest.mark.parametrize("states", [65, 1440, 3100])
def test_bands_of_each_width_agree_with_their_sparse_form(device, diagonals, states):
    torch.manual_seed(0)
    emissions, values = torch.randn(2, 30, states), torch.randn(diagonals, states)
    offsets = torch.arange(diagonals) - diagonals // 2
    targets = torch.arange(states).expand(diagonals, -1)
    ends = torch.stack([targets - offsets[:, None], targets])
    exists = (ends[0] >= 0) & (ends[0] < states)
    sparse = torch.sparse_coo_tensor(ends[:, exists], values[exists], (states, states))
    band = tt.Banded(values.masked_fill(~exists, math.nan).to(device), offsets)
    assert_same(tt.viterbi(emissions.to(device), band), tt.viterbi(emissions, sparse))


def test_more_states_than_shared_memory_holds(device):
    torch.manual_seed(0)
    states, planted = 70_000, torch.tensor([[69_990, 69_993, 69_991, 69_991]])
    emissions = 50 * torch.nn.functional.one_hot(planted, states).float().to(device)
    band = tt.Banded(torch.randn(6, states, device=device), OFFSETS["band"])
    assert_same(tt.viterbi(emissions, band).paths, planted)
    assert_same(tt.sample_paths(emissions, band)[0], planted)
    torch.testing.assert_close(tt.marginals(emissions, band), emissions / 50)


@pytest.mark.parametrize("form", ["band", "gaps", "coo"])
def test_no_dense_matrix_is_made(device, form):
    inputs = moved(make_patterned((2, 20, 2000), form), device)
    transitions = on_form(lambda _, x: x, form)(inputs["emissions"], inputs["transitions"])
    for function in tt.viterbi, tt.marginals:

        def call(function=function):
            return function(inputs["emissions"], transitions, lengths=inputs["lengths"])

        assert peak_bytes(call, device) < 2000 * 2000 * 2


def test_the_best_of_duplicate_entries_counts(device):
    ends, values = torch.tensor([[0, 0, 1], [1, 1, 0]]), torch.tensor([2.0, 3, 4])
    transitions = torch.sparse_coo_tensor(ends, values, (2, 2)).to(device)
    emissions = torch.zeros(1, 3, 2, device=device)
    assert tt.viterbi(emissions, transitions).scores == 7
    assert tt.log_partition(emissions, transitions).item() == pytest.approx(7 + math.log(2))
    with pytest.raises(RuntimeError, match="duplicate entries"):
        tt.viterbi(emissions, transitions.requires_grad_())


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_leaf_gets_a_sparse_gradient(device, layout):
    transitions = torch.tensor([[1.0, 2], [3, 0]], device=device).to_sparse(layout=layout)
    for function, time in itertools.product([tt.log_partition, best_score], [1, 2]):
        emissions = transitions.values().new_zeros(1, time, 2)
        (gradient,) = torch.autograd.grad(
            function(emissions, transitions.requires_grad_()).sum(), transitions
        )
        dense = transitions.detach().to_dense().log().clamp(max=0) + transitions.detach().to_dense()
        (expected,) = torch.autograd.grad(function(emissions, dense.requires_grad_()).sum(), dense)
        torch.testing.assert_close(gradient.to_dense(), expected)


def best_score(*arguments):
    return tt.viterbi(*arguments).scores
