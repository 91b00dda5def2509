"""Convolutions beside their definition, on every code path."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.code_paths import every_path_of_structures, forcing
from tests.support.convolutions import Case, cases, tap_by_tap
from tests.support.operands import ALGEBRAS, FLOATS, kinds_for
from tests.support.reference import assert_identical
from tests.support.structured import assert_sums_are_right, assert_winners_are_right, best_terms

# Each fills several tiles or slabs, or takes a branch that small cases miss.
LARGE = {
    "depthwise": Case((2, 3, 70, 150), (3, 1, 3, 3), padding=1),
    "filters": Case((3, 40, 9, 30), (37, 40, 3, 3), padding="same", has_bias=True),
    "slabs of rows": Case((1, 1, 100, 140), (1, 1, 95, 90), padding=(2, 1)),
    "small images": Case((150, 2, 5, 6), (4, 1, 2, 3), padding=1),
    "long line": Case((1, 2, 20000), (2, 1, 9), padding=4),
    "long dilation": Case((2, 2, 9000), (5, 2, 3), dilation=4000, padding=300),
    "no tile fits": Case((1, 1, 50000), (1, 1, 3), dilation=20000),
    "strided": Case((2, 6, 41, 90), (8, 3, 4, 5), (2, 3), (3, 2), (2, 1), True),
    "volume": Case((1, 4, 9, 12, 33), (8, 4, 3, 3, 3), padding=2),
    "channels last": Case((2, 9, 20, 21), (9, 1, 3, 3), padding=1, layouts=("channels_last",) * 2),
    "int32 indices": Case((2, 400, 10, 11), (3, 400, 10, 9)),
    "few outputs": Case((1, 2, 300, 200), (2, 1, 300, 200), stride=(300, 200)),
    "one column": Case((2, 3, 2, 300, 1), (4, 3, 2, 9, 1), padding=(0, 4, 0), has_bias=True),
    "common divisor": Case((1, 2, 500), (2, 2, 20), stride=12, padding=7, dilation=10),
    "one by one": Case((2, 70, 12, 16), (19, 70, 1, 1)),
}
EMPTY = {
    "no images": Case((0, 2, 5), (3, 2, 2)),
    "no filters": Case((2, 2, 5), (0, 2, 2)),
    "no channels": Case((2, 0, 40), (3, 0, 2), has_bias=True, groups=1),
    "only padding": Case((2, 2, 0), (3, 2, 2), padding=20, has_bias=True),
    "windows in the padding": Case((2, 2, 3, 20), (4, 2, 2, 2), padding=4),
    "taps around the input": Case((1, 1, 2), (1, 1, 2), padding=30, dilation=7),
}


def check_winners(case, kind, semiring, dtype, device, seed=0):
    operands, table = case.operands(kind, semiring, dtype, device, seed), case.table()
    # Products of whole numbers add up exactly, in any order.
    is_exact = semiring != "max_times" or kind == "ties"
    for path in every_path_of_structures(device):
        with forcing(device, path):
            assert_winners_are_right(case.function(semiring), table, *operands, semiring, is_exact)


def check_log(case, kind, dtype, device, seed=0):
    operands, table = case.operands(kind, "log", dtype, device, seed), case.table()
    for path in every_path_of_structures(device):
        with forcing(device, path):
            assert_sums_are_right(case.function("log"), table, *operands)


@settings(max_examples=250)
@given(cases(), st.sampled_from(ALGEBRAS), st.data())
def test_values_indices_and_gradients_match_the_definition(device, case, algebra, data):
    kind = data.draw(st.sampled_from(kinds_for(algebra[1])))
    check_winners(case, kind, *algebra, device, data.draw(st.integers(0, 99)))


@given(cases(), st.sampled_from(FLOATS), st.sampled_from(["normal", "half_zero", "mostly_zero"]))
def test_log_matches_the_definition(device, case, dtype, kind):
    check_log(case, kind, dtype, device)


@settings(max_examples=30)
@given(cases(), st.sampled_from(FLOATS), st.sampled_from(["normal", "half_zero"]))
def test_log_tap_by_tap(device, case, dtype, kind):
    with tap_by_tap():
        operands = case.operands(kind, "log", dtype, device)
        assert_sums_are_right(case.function("log"), case.table(), *operands)


@pytest.mark.parametrize("semiring", ["max_plus", "min_plus", "max_times"])
@pytest.mark.parametrize("late", [None, -9.0, 0.0, 9.0, math.inf, -math.inf, math.nan])
@pytest.mark.parametrize("offset", [-9, 9])
def test_scores_of_one_sign_and_a_late_surprise(device, semiring, offset, late):
    """CUDA compares such scores as integers, and the CPU has a loop for finite entries."""
    case = Case((1, 31, 3, 37), (8, 31, 3, 3), padding=1)
    x, weight, _ = case.operands("normal", semiring, torch.float32, device)
    x, weight = x + offset, weight.abs() + 0.5
    if late is not None:
        x[0, 20, 1, 5] = x[0, 30, 2, 30] = late
    expected = best_terms(case.table(), x, weight, None, semiring)[0]
    for path in every_path_of_structures(device):
        with forcing(device, path):
            assert_identical(case.function(semiring)(x, weight), expected)


def test_each_semiring_and_dtype_on_each_kind_of_data(device, algebra):
    for turn, kind in enumerate(kinds_for(algebra[1])):
        filters = 8 if turn % 2 else 2
        case = Case((1, 2, 4, 36), (filters, 1, 2, 3), padding=(2, 1), has_bias=turn % 3 == 0)
        check_winners(case, kind, *algebra, device)


@pytest.mark.parametrize("name", LARGE)
def test_large_convolutions(device, name):
    check_winners(LARGE[name], "ties", "max_plus", torch.float32, device)
    check_log(LARGE[name], "normal", torch.float32, device)


@pytest.mark.parametrize("name", EMPTY)
def test_outputs_without_terms_are_the_zero_or_the_bias(device, name):
    for semiring in "min_plus", "max_times":
        for dtype in torch.float32, torch.int64:
            check_winners(EMPTY[name], "ties", semiring, dtype, device)
    check_log(EMPTY[name], "normal", torch.float32, device)


@pytest.mark.parametrize("weight", [math.inf, math.nan])
def test_padding_adds_no_term_whatever_its_weight(device, weight):
    x = torch.arange(40.0, device=device).view(1, 1, 40)
    for path in every_path_of_structures(device):
        with forcing(device, path):
            y = tt.conv1d(x, torch.tensor([[[weight, 0.0, 0.0]]], device=device), padding=1)
        assert_identical(y[0, 0], torch.tensor([1.0] + [weight] * 39))


def test_the_first_term_inside_wins_where_all_products_are_minus_infinity(device):
    x, weight = torch.ones(1, 1, 40, device=device), torch.full((1, 1, 3), -math.inf, device=device)
    for path in every_path_of_structures(device):
        with forcing(device, path):
            _, k = tt.conv1d(x, weight, padding=2, semiring="max_times", return_indices=True)
        assert k.flatten().tolist() == [2, 1] + [0] * 40


def test_gradients_in_deterministic_mode(device, either_mode):
    check_winners(LARGE["strided"], "normal", "max_plus", torch.float32, device)
    check_winners(LARGE["small images"], "ties", "max_times", torch.float32, device)


def test_deterministic_gradients_repeat_bit_for_bit(device, set_threads):
    case, results = LARGE["filters"], []
    x, weight, _ = case.operands("normal", "max_plus", torch.float32, device)
    inputs = x.requires_grad_(), weight.requires_grad_()
    grad = torch.randn_like(case.function("max_plus")(*inputs))
    torch.use_deterministic_algorithms(True)
    try:
        for threads in 1, 2, 3:
            set_threads(threads)
            outputs = [case.function(semiring)(*inputs) for semiring in ("max_plus", "log")]
            results.append(torch.autograd.grad(outputs, inputs, [grad, grad]))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, results[0] * 2, results[1] + results[2]))


@pytest.mark.parametrize("semiring", ["max_plus", "log"])
def test_a_weight_that_a_million_outputs_share_has_an_accurate_gradient(device, semiring):
    weight = torch.zeros(1, 1, 1, 1, device=device, requires_grad=True)
    tt.conv2d(
        torch.zeros(1, 1, 1000, 1000, device=device), weight, semiring=semiring
    ).mean().backward()
    assert weight.grad.item() == pytest.approx(1, rel=2e-6)


def test_it_has_the_shapes_and_layouts_of_pytorchs_convolution(device):
    x, weight = torch.randn(2, 4, 9, 8, device=device), torch.randn(6, 2, 3, 2, device=device)
    last = x.contiguous(memory_format=torch.channels_last)
    for images in x, last, x[0]:
        for options in {"stride": (2, 1), "padding": [1]}, {"padding": "valid", "dilation": 2}:
            ours = tt.conv2d(images, weight, groups=2, **options)
            theirs = torch.nn.functional.conv2d(images, weight, groups=2, **options)
            assert (ours.shape, ours.stride()) == (theirs.shape, theirs.stride())


@pytest.mark.parametrize("shape", [(6, 1, 3, 3), (6, 4, 1, 1)], ids=str)
def test_a_channels_last_weight_with_dimensions_of_size_one(shape):
    x, weight = torch.randn(2, shape[1], 5, 5), torch.randn(shape)
    for own in weight, weight.to(memory_format=torch.channels_last):
        assert tt.conv2d(x, own).stride() == torch.nn.functional.conv2d(x, own).stride()


def test_pooling_a_whole_signal_takes_little_memory(set_threads):
    set_threads(2)
    x, weight = torch.randn(2, 1, 2**16), torch.zeros(1, 1, 2**16)
    assert peak_bytes(lambda: tt.conv1d(x, weight, stride=2**16), "cpu") < 8 * x.nbytes


def test_max_pooling_is_a_convolution_with_zeros(device):
    x = torch.randn(2, 3, 17, 40, device=device)
    ours = tt.conv2d(x, x.new_zeros(3, 1, 3, 3), stride=2, padding=1, groups=3)
    assert torch.equal(ours, torch.nn.functional.max_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int16])
def test_bytes_are_converted_to_the_weights_dtype(device, dtype):
    x = torch.randint(256, (3, 9, 9), dtype=torch.uint8, device=device)
    weight = torch.randint(-9, 9, (2, 3, 3, 3), device=device).to(dtype)
    assert_identical(tt.conv2d(x, weight), tt.conv2d(x.to(dtype), weight))
