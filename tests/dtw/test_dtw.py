"""Distances and gradients, beside enumeration and the textbook's recursion."""

import doctest
import itertools
import math

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import OPS, forcing
from tests.support.warping import (
    assert_curvature_is_right,
    assert_warps_right,
    enumerated,
    make_cost,
    textbook,
    with_gradient,
)

both_temperatures = pytest.mark.parametrize("temperature", [0, 0.5])


@both_temperatures
@pytest.mark.parametrize("band", [None, 0, 1])
def test_small_pairs_equal_enumeration(device, temperature, band):
    for shape in itertools.product(range(1, 6), repeat=2):
        matrix = make_cost(shape, "ties", torch.float64, seed=sum(shape)).requires_grad_()
        distance = enumerated(matrix, temperature, band)
        expected = distance.detach()[None], torch.autograd.grad(distance, matrix)[0][None]
        assert_warps_right(matrix[None].to(device), expected, temperature=temperature, band=band)
        torch.testing.assert_close(textbook(matrix[None], None, None, temperature, band), expected)


@both_temperatures
@pytest.mark.parametrize(
    ("shape", "band"),
    [
        ((2, 1, 70), None),
        ((2, 70, 1), None),
        ((2, 67, 3), 1),
        ((5, 31, 33), None),
        ((2, 32, 32), 30),
        ((2, 33, 31), None),
        ((2, 64, 65), 0),
        ((2, 97, 97), 0),
        ((2, 100, 130), 7),
        ((2, 130, 75), 40),
    ],
    ids=str,
)
def test_every_instruction_set(device, temperature, shape, band):
    cost = make_cost(shape, "ties")
    options = {"temperature": temperature, "band": band}
    expected = textbook(cost, **options)
    for path in [{"isa": isa} for isa in OPS._cpu_isas()] if device == "cpu" else [{}]:
        with forcing(device, path):
            assert_warps_right(cost.to(device), expected, **options)
            assert_warps_right(cost.to(device, torch.float64), expected, **options)


@pytest.mark.parametrize("isa", OPS._cpu_isas())
def test_second_derivatives_on_every_instruction_set(isa):
    with forcing("cpu", {"isa": isa}):
        assert_curvature_is_right(make_cost((1, 70, 45), "forbidden"), temperature=0.5, band=9)


def test_second_derivatives_across_strips(device, dtype):
    cost = make_cost((2, 70, 45), dtype=dtype).to(device)
    assert_curvature_is_right(cost, row_lengths=[70, 33], column_lengths=[40, 45], temperature=0.5)


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 80), st.integers(1, 80)),
    kind=st.sampled_from(["uniform", "ties", "signed", "forbidden"]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    temperature=st.sampled_from([0, 0.1, 2]),
    band=st.none() | st.integers(0, 40),
    data=st.data(),
)
def test_random_pairs(device, shape, kind, dtype, temperature, band, data):
    cost = make_cost(shape, kind, dtype, data.draw(st.integers(0, 99)))
    options = {"temperature": temperature, "band": band}
    for dim, name in enumerate(["row_lengths", "column_lengths"]):
        lengths = st.lists(st.integers(1, shape[dim + 1]), min_size=shape[0], max_size=shape[0])
        options[name] = data.draw(st.none() | lengths)
        for matrix, length in zip(cost, options[name] or [], strict=False):
            matrix.movedim(dim, 0)[length:] = math.nan
    assert_warps_right(cost.to(device), **options)


@both_temperatures
def test_dtypes_and_strides(device, dtype, temperature):
    cost = make_cost((3, 37, 41), dtype=dtype).to(device)
    expected = textbook(cost, temperature=temperature)
    batch_innermost = cost.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    stepped = cost.repeat_interleave(2, 2)[..., 1::2]
    for same in cost, cost.mT.contiguous().mT, batch_innermost, stepped:
        assert_warps_right(same, expected, temperature=temperature)
    assert_warps_right(cost[:1, :1].expand(2, 37, 41), temperature=temperature)


def test_the_docstrings_example():
    example = doctest.DocTestParser().get_doctest(
        tt.dtw.__doc__, {"torch": torch, "tt": tt}, "dtw", None, 0
    )
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 5)


def test_ties_go_diagonally_and_then_up(device):
    def path_of(cost):
        return with_gradient(cost[None].to(device))[1][0].nonzero().tolist()

    assert path_of(torch.zeros(2, 4)) == [[0, 0], [0, 1], [0, 2], [1, 3]]
    blocked = torch.zeros(3, 3)
    blocked[1, 1] = 1
    assert path_of(blocked) == [[0, 0], [0, 1], [1, 2], [2, 2]]


@both_temperatures
def test_lengths_of_every_kind(device, temperature):
    cost, lengths = make_cost((3, 9, 9)).to(device), [9, 1, 4]
    expected = textbook(cost, lengths, lengths[::-1], temperature)
    for kind in list, numpy.array, torch.IntTensor, lambda x: torch.tensor(x, device=device):
        options = {"row_lengths": kind(lengths), "column_lengths": kind(lengths[::-1])}
        assert_warps_right(cost, expected, temperature=temperature, **options)


@both_temperatures
def test_an_impossible_pair_has_zero_gradient(device, temperature):
    cost = make_cost((4, 40, 40)).to(device)
    cost[0, 35], cost[1, 0, 0], cost[2, -1, -1] = math.inf, math.inf, math.inf
    distances = tt.dtw(cost.requires_grad_(), temperature=temperature)
    assert distances[:3].tolist() == [math.inf] * 3
    (gradient,) = torch.autograd.grad(distances.square().sum(), cost)  # Which passes down inf.
    assert not gradient[:3].any()
    torch.testing.assert_close(gradient[3, 0, 0], 2 * distances[3])


@both_temperatures
def test_nan_counts_only_inside_the_band(device, temperature):
    cost = make_cost((3, 70, 70))
    cost[0, 40, 43] = cost[1, 40, 42] = math.nan
    cost.view(torch.int32)[2, 31, 31] = -1  # Another NaN, at the edge of a strip.
    for wide in cost, cost.double():
        distances, gradient = with_gradient(wide.to(device), temperature=temperature, band=2)
        assert distances.isnan().tolist() == [False, True, True]
        assert not gradient.triu(3).any()
        assert not gradient.tril(-3).any()
    assert_warps_right(cost[:1].to(device), temperature=temperature, band=2)


@both_temperatures
def test_a_nan_with_every_bit_set_crosses_strips(device, temperature):
    cost = torch.full((1, 70, 40), -1, device=device).view(torch.float64)
    assert with_gradient(cost, temperature=temperature)[0].isnan().item()


@both_temperatures
def test_minus_infinity_attracts_every_path(device, temperature):
    cost = make_cost((1, 40, 40))
    cost[0, 30, 5] = -math.inf
    distances, gradient = with_gradient(cost.to(device), temperature=temperature)
    assert (distances.item(), gradient[0, 30, 5].item()) == (-math.inf, pytest.approx(1))


def test_extreme_temperatures(device):
    cost = make_cost((2, 40, 50)).to(device)
    for tiny in 1e-30, 5e-324:
        torch.testing.assert_close(with_gradient(cost, temperature=tiny), with_gradient(cost))
    assert_warps_right(cost, temperature=1e20)


def test_a_band_wider_than_the_pair_changes_nothing(device):
    cost = make_cost((2, 9, 40)).to(device)
    for band in 8, 40, 10**30:
        assert torch.equal(tt.dtw(cost, temperature=1, band=band), tt.dtw(cost, temperature=1))


@both_temperatures
def test_an_empty_batch(device, temperature):
    distances, gradient = with_gradient(torch.ones(0, 3, 4, device=device), [], [], temperature)
    assert (distances.shape, gradient.shape) == ((0,), (0, 3, 4))


@both_temperatures
def test_many_pairs_on_any_number_of_threads(device, temperature, set_threads):
    few = make_cost((5, 35, 6))
    expected = [torch.cat([x] * 900) for x in textbook(few, temperature=temperature)]
    for threads in 1, 3:
        set_threads(threads)
        assert_warps_right(few.repeat(900, 1, 1).to(device), expected, temperature=temperature)


@both_temperatures
def test_a_pair_ten_times_the_usual_size(device, temperature):
    assert_warps_right(make_cost((1, 2560, 2000)).to(device), temperature=temperature)


@pytest.mark.parametrize("shape", [(1, 3, 100_000), (1, 100_000, 3)], ids=str)
def test_float32_is_as_accurate_for_long_series(device, shape):
    """The offset would swallow the differences between paths, if sums were in float32."""
    cost = (make_cost(shape) + 1000).to(device)
    for temperature in 0, 1:
        expected = [x.cpu() for x in with_gradient(cost.double(), temperature=temperature)]
        distances, gradient = with_gradient(cost, temperature=temperature)
        torch.testing.assert_close(distances.cpu(), expected[0].float(), rtol=2e-7, atol=0)
        torch.testing.assert_close(gradient.cpu(), expected[1].float(), rtol=0, atol=1e-5)
        assert gradient[0, 0, 0].item() == pytest.approx(1, abs=1e-7)


@pytest.mark.cuda
@both_temperatures
def test_more_strips_than_the_device_holds_at_once(temperature):
    cost = make_cost((40, 9000, 70), "ties")
    expected = with_gradient(cost.double(), temperature=temperature)
    assert_warps_right(cost.cuda(), expected, temperature=temperature)


@pytest.mark.cuda
@both_temperatures
def test_more_than_two_to_the_31_cells(temperature):
    if torch.cuda.mem_get_info()[0] < 2**35:
        pytest.skip("needs 32 GiB of GPU memory")
    side = 47_000
    line = make_cost((2 * side,), "ties").cuda()
    cost = line.as_strided((1, side, side), (0, 1, 1))
    distances, gradient = with_gradient(cost, temperature=temperature, band=0)
    assert distances.item() == line[::2].sum().item()
    assert gradient[0].diagonal().eq(1).all()
    assert gradient.sum().item() == side
