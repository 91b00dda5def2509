"""c ⊕ (a ⊗ b), and the gradients of all three."""

import itertools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import torch_tropical as tt
from tests.support.code_paths import OPS
from tests.support.data_kinds import INF, NAN
from tests.support.layouts import LAYOUTS
from tests.support.operands import make_addend, make_operands
from tests.support.reference import (
    assert_every_path_is_right,
    assert_gradients_are_right,
    assert_identical,
)

# Those of c, a and b.
SHAPES = [
    ((3, 2), (3, 4), (4, 2)),
    ((), (4,), (4,)),
    ((2, 1), (4,), (2, 4, 3)),
    ((3,), (2, 3, 4), (4,)),
    ((2, 1, 1, 2), (2, 1, 2, 3), (3, 3, 2)),
    ((2, 3), (2, 0), (0, 3)),
    ((3,), (0, 2), (2, 3)),
]
LARGER_SHAPES = [
    ((67, 70), (67, 20), (20, 70)),
    ((9, 1), (5, 9, 6), (6, 7)),
    ((5, 9, 1), (9, 6), (5, 6, 1)),
    ((3, 2), (3, 3000), (3000, 2)),
]


def inputs_of(shapes, kind, semiring, dtype, device):
    a, b = make_operands(*shapes[1:], kind, semiring, dtype, device)
    return make_addend(a, b, semiring, shapes[0]), a, b


def test_values_and_indices_equal_the_reference(device, algebra):
    semiring, dtype = algebra
    for shapes, kind in itertools.product(SHAPES + LARGER_SHAPES, ["normal", "mostly_zero"]):
        c, a, b = inputs_of(shapes, kind, semiring, dtype, device)
        assert_every_path_is_right(a, b, semiring, c=c, note=kind)


@pytest.mark.parametrize(
    "shapes",
    [((2, 3, 5, 7), (2, 3, 5, 4), (4, 7)), ((2, 3, 5, 1), (5, 4), (2, 3, 4, 1))],
    ids=["shared b", "shared a"],
)
def test_an_addend_in_any_layout(device, shapes):
    c, a, b = inputs_of(shapes, "normal", "min_plus", torch.float32, device)
    for layout in LAYOUTS.values():
        assert_every_path_is_right(a, b, "min_plus", c=layout(c))


@pytest.mark.parametrize(
    ("semiring", "addend", "row", "value", "index"),
    [
        ("max_plus", 3, [0, 2], 3, -2),
        ("max_plus", 2, [0, 2], 3, 1),
        ("max_plus", NAN, [NAN], NAN, -2),
        ("max_plus", 9, [0, NAN], NAN, 1),
        ("max_plus", -INF, [-INF], -INF, -1),
        ("min_plus", 5, [], 5, -2),
        ("min_plus", INF, [], INF, -1),
        ("max_times", -1, [], 0, -1),
        ("max_times", 0, [], 0, -2),
        ("max_times", -INF, [-INF], -INF, -2),
    ],
)
def test_known_answers(device, semiring, addend, row, value, index):
    c, a = (torch.tensor(x, dtype=torch.float32, device=device) for x in (addend, row))
    b = torch.ones_like(a)
    values, indices = OPS._addmm_with_indices(c, a, b, semiring, index_dtype=torch.int16)
    assert_identical(values, c.new_tensor(value))
    assert indices == index
    (grad,) = torch.autograd.grad(tt.addmm(c.requires_grad_(), a, b, semiring), c)
    assert grad == (index == -2)


@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_equal_the_reference(device, semiring, dtype, create_graph):
    for shapes in SHAPES + LARGER_SHAPES:
        c, a, b = inputs_of(shapes, "ties", semiring, dtype, device)
        assert_gradients_are_right(a, b, semiring, c=c, create_graph=create_graph)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_gradcheck(device, semiring, shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(x, dtype=torch.float64, device=device).requires_grad_() for x in shapes]

    def values(*inputs):
        return OPS.addmm(*inputs, semiring)

    options = {"nondet_tol": 1e-12, "fast_mode": True}
    assert gradcheck(values, inputs, check_forward_ad=True, **options)
    assert gradgradcheck(values, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("wanted", [0, 1, 2])
def test_one_gradient_alone(device, semiring, wanted):
    inputs = inputs_of(LARGER_SHAPES[1], "ties", semiring, torch.float32, device)
    leaves = [x.clone().requires_grad_() for x in inputs]
    expected = torch.autograd.grad(tt.addmm(*leaves, semiring).sum(), leaves)[wanted]
    inputs[wanted].requires_grad_()
    tt.addmm(*inputs, semiring).sum().backward()
    assert_identical(inputs[wanted].grad, expected)


def test_the_gradient_of_c_needs_only_narrow_indices(device):
    c, a, b = inputs_of(SHAPES[0], "normal", "max_times", torch.float32, device)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        tt.addmm(c.requires_grad_(), a, b, "max_times")
    assert [(x.dtype, x.shape) for x in saved] == [(torch.int16, (3, 2))]


def test_an_infinite_term_that_loses_sends_no_nan(device):
    c, a, b = (torch.tensor(x, device=device) for x in (1.0, [2.0], [-INF]))
    grads = torch.func.grad(lambda *inputs: tt.addmm(*inputs, "max_times"), (0, 1, 2))(c, a, b)
    assert [x.item() for x in grads] == [1, 0, 0]
