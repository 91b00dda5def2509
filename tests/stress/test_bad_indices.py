"""An index out of range sends no gradient, and leads to no access outside the tensors.

A stray write to a neighbouring line shows here. Other stray accesses show under a sanitizer.
"""

import functools
import itertools

import pytest
import torch

from tests.support.code_paths import CUDA_BACKWARD_SHAPES, OPS
from tests.support.data_kinds import NAN, among, between
from tests.support.definition import gradients, product
from tests.support.operands import FLOATS, INDEX_DTYPES, SEMIRINGS, make_operands, name_of
from tests.support.reference import assert_identical
from tests.support.user_semirings import LOPSIDED, whole_numbers

SHAPES = [
    *CUDA_BACKWARD_SHAPES,
    ((2, 9, 5), (5, 96)),  # Rows of outputs that are read eight at a time.
    ((4,), (7, 4, 3)),
    ((5, 1), (1,)),
    ((2, 0), (0, 9)),
]
# On the CPU: parts of the senders, tiles of columns, and tiles of k. Then the longest K of int16.
LONG_SHAPES = [
    ((40_003, 3), (3, 5)),
    ((30, 700), (700, 300)),
    ((2, 140_001), (140_001, 3)),
    ((2, 2**15), (2**15, 9)),
]
RUN = 16


def bad_indices(count, k, index_dtype):
    low, high = torch.iinfo(index_dtype).min, torch.iinfo(index_dtype).max
    edges = [-1, -2, -3, -k, -k - 1, k, k + 1, 2 * k, low, low + 1, high - 1, high]
    in_range_if_cut = [sign * 2**bits for sign in (1, -1) for bits in (8, 16, 31, 32)]
    chosen = among((count,), [x for x in edges + in_range_if_cut if low <= x <= high])
    indices = torch.where(torch.rand(count) < 0.7, chosen, between((count,), low, high))
    return indices.masked_fill((indices >= 0) & (indices < k), low)


def spoiled(winners, k, index_dtype, share):
    """Single bad indices and runs of one, because the kernels add up a run before they send it."""
    indices, count = winners.flatten(), winners.numel()
    for length in 1, RUN:
        run = torch.arange(count) // length
        is_hit = torch.rand(count) < share
        indices = torch.where(is_hit[run], bad_indices(count, k, index_dtype)[run], indices)
    return indices.view(winners.shape).to(index_dtype)


def gradient_of_outputs(indices, k, dtype):
    """It is NaN wherever it must not be sent, so that any share of it shows."""
    is_bad = (indices < 0) | (indices > k - 1)
    return whole_numbers(indices.numel(), dtype=dtype).view(indices.shape).masked_fill(is_bad, NAN)


def by_each_kernel(grad, indices, a, b, semiring):
    backward = functools.partial(OPS._matmul_backward, grad, indices, a, b, semiring)
    for deterministic in False, True:
        yield backward(True, True, deterministic)
        yield backward(True, False, deterministic)[0], backward(False, True, deterministic)[1]


def by_each_differentiable_way(grad, indices, a, b, semiring):
    def backward(grad, a=a, b=b):
        return OPS._matmul_backward(grad, indices, a, b, semiring, True, True, False)

    yield backward(*(x.detach().requires_grad_() for x in (grad, a, b)))
    yield torch.func.vjp(backward, grad, a, b)[0]
    yield torch.func.jvp(backward, (torch.zeros_like(grad),), (grad,))[1]  # It is linear in grad.


def assert_all_are(results, expected, context):
    for name, gradient, wanted in zip("ab", zip(*results, strict=True), expected, strict=True):
        # One copy for all ways: waiting for a GPU that processes share is slow.
        for way, actual in enumerate(torch.stack(gradient).detach().cpu()):
            assert_identical(actual, wanted, f"The gradient of {name} by way {way}, {context}")


@pytest.mark.parametrize(
    ("shapes", "index_dtype"),
    [
        pytest.param(shapes, dtype, marks=[pytest.mark.full] * (shapes in LONG_SHAPES))
        for shapes, dtype in itertools.product(SHAPES + LONG_SHAPES, INDEX_DTYPES)
        if shapes[0][-1] - 1 <= torch.iinfo(dtype).max
    ],
    ids=str,
)
def test_bad_indices_send_no_gradient(device, full, shapes, index_dtype, set_threads):
    set_threads(2 if shapes in LONG_SHAPES else 1)  # On small tensors, others would only spin.
    k = shapes[0][-1]
    taking_turns = zip(SEMIRINGS, FLOATS * 2, [0.3, 0.3, 0.3, 0.3, 1], strict=False)
    every_case = itertools.product(SEMIRINGS, FLOATS, [0.3])
    cases = [*taking_turns, *(every_case if full and shapes in SHAPES else [])]
    for seed, (semiring, dtype, share) in enumerate(cases):
        a, b = make_operands(*shapes, "ties", semiring, dtype, "cpu", seed)
        indices = spoiled(product(a, b, semiring)[1], k, index_dtype, share)
        grad = gradient_of_outputs(indices, k, dtype)
        arguments = *(x.to(device, non_blocking=True) for x in (grad, indices, a, b)), semiring
        results = [*by_each_kernel(*arguments), *by_each_differentiable_way(*arguments)]
        expected = gradients(a, b, semiring, grad.nan_to_num(0))
        assert_all_are(results, expected, f"{semiring}, {dtype}")


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES, ids=name_of)
def test_bad_indices_have_no_second_derivative(device, semiring, index_dtype):
    """Beside indices of -1, whose derivatives the other tests check."""
    a, b = make_operands((3, 1, 9, 6), (2, 6, 7), "ties", semiring, torch.float64, device)
    indices = spoiled(product(a, b, semiring)[1], 6, index_dtype, 0.3).to(device)
    is_bad = (indices < 0) | (indices >= 6)

    def second_derivatives(indices):
        def total(grad, a, b):
            to_a, to_b = OPS._matmul_backward(grad, indices, a, b, semiring, True, True, False)
            return to_a.square().sum() + to_b.square().sum()

        return torch.func.grad(total, (0, 1, 2))(a.new_ones(indices.shape), a, b)

    actual, expected = map(second_derivatives, (indices, indices.masked_fill(is_bad, -1)))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert actual[0].any()
    assert not (actual[0] * is_bad).any()


def test_bad_indices_in_a_users_semiring(device, full):
    """Its kernels are compiled apart, and always read the operands."""
    for shapes in CUDA_BACKWARD_SHAPES[: None if full else 1]:
        torch.manual_seed(0)
        a, b = (whole_numbers(*shape).requires_grad_() for shape in shapes)
        winners, k = LOPSIDED.indices(a, b), a.shape[-1]
        indices = spoiled(winners, k, torch.int16, 0.3)
        grad = gradient_of_outputs(indices, k, a.dtype)
        values = LOPSIDED.terms(a, b).gather(-1, winners[..., None])[..., 0]
        expected = torch.autograd.grad(values, (a, b), grad.nan_to_num(0))
        tensors = [x.detach().to(device) for x in (grad, indices, a, b)]
        arguments = *tensors, LOPSIDED.semiring.definition
        results = [*by_each_kernel(*arguments), *by_each_differentiable_way(*arguments)]
        assert_all_are(results, expected, shapes)
