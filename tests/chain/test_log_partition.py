"""The forward algorithm, beside a sum over every path."""

import itertools
import math
from functools import partial

import pytest
import torch
from torch import func

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.matmul.test_log_modes import EVERY_MODE
from tests.support.code_paths import every_path_of_chains, forcing
from tests.support.sequences import SHARINGS, each_sequence, make_sequences, moved, textbook_sum

NAMES = "emissions", "transitions", "initial", "final", "lengths"


def ours(*tensors):
    return tt.log_partition(**dict(zip(NAMES, tensors, strict=False)))


def every_path(*tensors):
    totals = []
    for emissions, transitions, initial, final in each_sequence(*tensors):
        length, states = emissions.shape
        paths = torch.tensor(list(itertools.product(range(states), repeat=length)))
        marks = torch.nn.functional.one_hot(paths, states).to(emissions.device) == 1
        moves = marks[:, :-1, :, None] & marks[:, 1:, None, :]
        scores = [
            torch.where(chosen, x, 0).flatten(1).sum(1)
            for chosen, x in [
                (marks, emissions),
                (moves, transitions[: length - 1]),
                (marks[:, 0], initial),
                (marks[:, -1], final),
            ]
        ]
        total = sum(scores)
        is_possible = total > -math.inf
        some = torch.where(is_possible.any(), total, 0).logsumexp(0)
        totals.append(torch.where(is_possible.any(), some, -math.inf))
    return torch.stack(totals)


def tensors_on(device, *args, **kwargs):
    return list(moved(make_sequences(*args, **kwargs), device).values())


def with_gradients(function, tensors):
    leaves = [x.detach().requires_grad_() for x in tensors[:4]]
    totals = function(*leaves, *tensors[4:])
    weights = totals.new_ones(len(totals)).cumsum(0) / len(totals)
    return totals, *torch.autograd.grad(totals, leaves, weights, materialize_grads=True)


def assert_matches(reference, tensors, function=ours, tolerance=1e-10):
    expected = with_gradients(reference, [*(x.double() for x in tensors[:4]), *tensors[4:]])
    actual = with_gradients(function, tensors)
    assert all(x.dtype == tensors[0].dtype for x in actual)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


@pytest.mark.parametrize("kind", ["normal", "forbidden"])
@pytest.mark.parametrize("sharing", SHARINGS)
def test_values_and_gradients_match_brute_force(device, dtype, sharing, kind):
    for shape in (7, 5, 3), (3, 1, 4), (2, 11, 1), (2, 10, 2):
        tensors = tensors_on(device, shape, sharing, kind, dtype)
        assert_matches(every_path, tensors, tolerance=max(30 * torch.finfo(dtype).eps, 1e-12))


@pytest.mark.parametrize("sharing", ["shared", "by_both"])
@pytest.mark.parametrize("shape", [(18, 12, 35), (17, 10, 67)], ids=str)
def test_every_code_path(device, sharing, shape):
    tensors = tensors_on(device, shape, sharing)
    tensors[0] *= 20
    for path in every_path_of_chains(device):
        with forcing(device, path):
            assert_matches(textbook_sum, tensors, tolerance=1e-4)


@pytest.mark.parametrize("scale", [1, 150, 3000])
@pytest.mark.parametrize("shape", [(9, 130, 5), (3, 12, 43), (3, 7, 257)], ids=str)
def test_steps_that_the_table_takes_beside_those_that_it_cannot(device, shape, scale):
    *scores, lengths = tensors_on(device, shape, "shared", "forbidden", torch.float64)
    tensors = [*(x * scale for x in scores), lengths]
    expected = with_gradients(textbook_sum, tensors)
    for path in every_path_of_chains(device):
        with forcing(device, path):
            torch.testing.assert_close(with_gradients(ours, tensors), expected)


@pytest.mark.parametrize("special", [math.inf, math.nan, 1e300])
@pytest.mark.parametrize("spoiled", [0, 1], ids=["emission", "transition"])
def test_special_scores_give_shared_transitions_the_gradient_of_copies(device, spoiled, special):
    torch.manual_seed(0)
    scores = [torch.randn(x, dtype=torch.float64).to(device) for x in [(2, 20, 11), (11, 11)]]
    scores[spoiled].view(-1)[47] = special
    emissions, transitions = scores
    copies = transitions.repeat(2, 19, 1, 1)
    for weights in [1, 1], [0, 1]:
        shared, each = (
            func.vjp(partial(tt.log_partition, emissions), x)[1](emissions.new_tensor(weights))[0]
            for x in (transitions, copies)
        )
        torch.testing.assert_close(shared, each.sum((0, 1)), equal_nan=True)


def test_rounding_does_not_grow_with_the_length(device):
    emissions = torch.full((1, 20_000, 2), 0.7, device=device, requires_grad=True)
    total = tt.log_partition(emissions, emissions.new_zeros(2, 2))
    assert total.item() == pytest.approx(20_000 * (0.7 + math.log(2)), rel=1e-6)
    total.backward()
    assert (emissions.grad - 0.5).abs().max() < 1e-4


def test_it_nears_the_best_path_as_scores_grow(device):
    emissions, transitions = (1e4 * x.nan_to_num() for x in tensors_on(device, (4, 9, 5))[:2])
    leaf = emissions.requires_grad_()
    soft, hard = tt.log_partition(leaf, transitions), tt.viterbi(leaf, transitions).scores
    torch.testing.assert_close(soft, hard)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), leaf) for x in (soft, hard)))


def test_broadcast_scores_and_an_empty_batch(device):
    emissions = torch.randn(3, 4, 2, dtype=torch.float64, device=device)
    shapes = (1, 3, 1, 2), (), (3, 1)
    assert_matches(every_path, [emissions, *(torch.randn(x).to(emissions) for x in shapes)])
    assert tt.log_partition(emissions[:0], emissions[0, :2]).shape == (0,)


def test_transitions_are_never_expanded(device):
    tensors = tensors_on(device, (16, 65, 64))
    assert peak_bytes(lambda: with_gradients(ours, tensors), device) < 32 * tensors[0].nbytes


@pytest.mark.parametrize("mode", EVERY_MODE)
def test_modes(device, mode):
    *tensors, lengths = tensors_on(device, (2, 3, 2), dtype=torch.float64)
    emissions, transitions, initial, final = (x.nan_to_num() for x in tensors)
    # The modes map the second argument, and hand it on with a dimension less.
    inputs = initial, torch.stack([emissions, emissions.cos()]), transitions

    def through(function):
        def model(initial, emissions, transitions):
            scores = emissions.reshape(-1, 2, 3, 2).sum(0)
            return function(scores, transitions, initial, final, lengths).sin()

        return EVERY_MODE[mode](model, inputs)

    torch.testing.assert_close(through(ours), through(textbook_sum))


def test_padding_stays_out_of_higher_derivatives(device):
    *tensors, lengths = tensors_on(device, (5, 4, 2), "by_both", dtype=torch.float64)
    assert tensors[1].isnan().any()

    def hessian(function):
        return func.hessian(lambda *x: function(*x, lengths).square().sum(), (0, 1))(*tensors)

    torch.testing.assert_close(hessian(ours), hessian(textbook_sum))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(device, dynamic):
    torch.compiler.reset()
    backend = "aot_eager" if dynamic else "inductor"
    compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic, backend=backend)
    for turn, shape in enumerate([(3, 6, 4), (5, 9, 7)][: 1 + dynamic]):
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            assert_matches(textbook_sum, tensors_on(device, shape, dtype=torch.float64), compiled)


def test_export_and_lengths_that_cannot_be_checked(device):
    class Model(torch.nn.Module):
        def forward(self, emissions, transitions, lengths):
            return tt.log_partition(emissions, transitions, lengths=lengths)

    batch, time = torch.export.dims("batch", "time")
    example, inputs = (
        [tensors_on(device, x)[i] for i in (0, 1, 4)] for x in [(3, 6, 4), (5, 9, 4)]
    )
    shapes = {0: batch, 1: time}, None, {0: batch}
    program = torch.export.export(Model(), tuple(example), dynamic_shapes=shapes).module()
    torch.testing.assert_close(program(*inputs), Model()(*inputs))
    inputs[2][:2] = torch.tensor([0, 10])
    assert program(*inputs).isnan().tolist() == [True, True, False, False, False]
    with pytest.raises(ValueError, match="lengths holds 0"):
        Model()(*inputs)


@pytest.mark.cuda
def test_a_cuda_graph():
    tensors, graph = tensors_on("cuda", (4, 12, 5)), torch.cuda.CUDAGraph()
    with_gradients(ours, tensors)
    with torch.cuda.graph(graph):
        results = with_gradients(ours, tensors)
    tensors[0].mul_(3)
    graph.replay()
    torch.testing.assert_close(results, with_gradients(ours, tensors))


def test_autocast_and_the_meta_device(device):
    emissions, transitions = torch.ones(2, 3, 4, device=device), torch.ones(4, 4, device=device)
    with torch.autocast(device, torch.bfloat16):
        total = tt.log_partition(emissions.bfloat16(), transitions)
    torch.testing.assert_close(total, emissions.new_full((2,), 5 + 3 * math.log(4)))
    assert tt.log_partition(emissions.to("meta"), transitions.to("meta")).shape == (2,)


def test_an_offset_of_the_emissions_costs_no_accuracy(device):
    emissions, *others = tensors_on(device, (2, 40, 5))
    assert_matches(textbook_sum, [emissions - 1e4, *others], tolerance=2e-5)


def test_second_derivatives_of_a_single_step(device):
    transitions = torch.zeros(2, 2, device=device, requires_grad=True)
    total = tt.log_partition(transitions.new_zeros(2, 1, 2), transitions).sum()
    assert not torch.autograd.grad(total, transitions, create_graph=True)[0].any()


@pytest.mark.parametrize("huge", [-1e30, -1e300])
@pytest.mark.parametrize("offsets", [[-1, 0, 1], [-2, -1, 0, 1]])
def test_steps_after_a_huge_score_keep_their_marginals(device, huge, offsets):
    emissions = torch.tensor([[[huge, huge], [0, 5], [5, 0], [0, 5]]], dtype=torch.float64)
    band = tt.Banded(torch.zeros(len(offsets), 2, dtype=torch.float64, device=device), offsets)
    found = tt.marginals(emissions.to(device), band)
    torch.testing.assert_close(found.cpu(), emissions.softmax(2))


def test_marginals_can_be_edited_before_backward(device):
    emissions = torch.randn(1, 4, 3, dtype=torch.float64, device=device, requires_grad=True)
    found = tt.marginals(emissions, emissions.new_zeros(3, 3)).mul_(2)
    gradients = [
        torch.autograd.grad(x.square().sum(), emissions) for x in (found, 2 * emissions.softmax(2))
    ]
    torch.testing.assert_close(*gradients)
