"""Random combinations of semiring, dtype, shape, layout and special values."""

import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.operands import KINDS, LAYOUTS, make_operands
from tests.reference import assert_gradients_are_right, assert_identical, assert_product_is_right

SEMIRINGS = st.sampled_from(["max_plus", "min_plus", "max_times"])


@st.composite
def products(draw, device, longest, kinds=tuple(KINDS)):
    m, n, k = (draw(st.integers(0, 9) | st.integers(0, longest)) for _ in range(3))
    batch = draw(st.lists(st.integers(1, 3), max_size=3))

    def shape(*matrix):
        if draw(st.integers(0, 9)) == 9:
            return (k,)
        own = batch[draw(st.integers(0, len(batch))) :]
        return (*(draw(st.sampled_from([size, 1])) for size in own), *matrix)

    semiring = draw(SEMIRINGS)
    kind = draw(st.sampled_from(kinds))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    seed = draw(st.integers(0, 2**16))
    operands = make_operands(shape(m, k), shape(k, n), kind, semiring, dtype, device, seed)
    return *(LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](x) for x in operands), semiring


@given(data=st.data())
def test_product_equals_the_reference(forced_device, data):
    assert_product_is_right(*data.draw(products(forced_device, longest=140)))


@given(data=st.data())
def test_gradients_equal_the_reference(device, data):
    assert_gradients_are_right(*data.draw(products(device, longest=40, kinds=["ties"])))


@given(data=st.data())
def test_transposing_swaps_the_operands(device, data):
    a, b, semiring = data.draw(products(device, longest=140))
    a, b = torch.atleast_2d(a), torch.atleast_2d(b.mT if b.dim() > 1 else b).mT
    swapped = tt.matmul_with_indices(b.mT, a.mT, semiring)
    for result, expected in zip(tt.matmul_with_indices(a, b, semiring), swapped, strict=True):
        assert_identical(result, expected.mT)


@given(
    entries=st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), max_size=40),
    semiring=SEMIRINGS,
)
def test_dot_products_of_any_floats(device, entries, semiring):
    a, b = torch.tensor(entries, device=device).reshape(-1, 2).T
    assert_product_is_right(a, b, semiring)
