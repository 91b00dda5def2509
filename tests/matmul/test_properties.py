"""Random combinations of semiring, dtype, shape, layout, special values and addend."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.layouts import LAYOUTS
from tests.support.operands import (
    ALGEBRAS,
    FLOATS,
    SEMIRINGS,
    kinds_for,
    make_addend,
    make_operands,
)
from tests.support.reference import (
    assert_every_path_is_right,
    assert_gradients_are_right,
    assert_identical,
)

# The largest innermost batch size, M, N and K.
FAMILIES = {
    "any": (2, 70, 70, 70),
    "one tile and more": (1, 140, 140, 20),
    "tiny matrices": (300, 8, 8, 8),
    "small matrices": (20, 33, 33, 33),
    "tall": (2, 2500, 8, 8),
    "wide": (2, 8, 2500, 8),
    "matrix times vector": (3, 300, 1, 300),
    "vector times matrix": (3, 1, 300, 300),
    "dot": (40, 1, 1, 3000),
    "long K": (2, 6, 6, 5000),
}
# Hypothesis's own integers favour small sizes too much for so few examples.
RANDOMS = st.randoms(use_true_random=True)


def draw_product(random, device, semiring, dtype, kinds=None):
    """Returns a, b and c, which may be None."""
    bounds = random.choice(list(FAMILIES.values()))
    batches, m, n, k = (random.randint(1, x) if random.random() > 0.02 else 0 for x in bounds)
    batch = [*random.choice([[], [], [], [2], [2, 2]]), batches]

    def broadcasting_to(shape):
        if random.random() < 0.5:
            return shape
        return [random.choice([size, 1]) for size in shape[random.randint(0, len(shape)) :]]

    def operand_shape(*matrix):
        return (k,) if random.random() < 0.07 else (*broadcasting_to(batch), *matrix)

    def laid_out(x):
        name = random.choice(["contiguous", random.choice(list(LAYOUTS))])
        return LAYOUTS[name](x) if x.dim() > 0 else x

    kind, seed = random.choice(kinds or kinds_for(dtype)), random.randrange(2**16)
    shapes = operand_shape(m, k), operand_shape(k, n)
    a, b = map(laid_out, make_operands(*shapes, kind, semiring, dtype, device, seed))
    if random.random() < 0.6:
        return a, b, None
    shape = torch.matmul(*(torch.empty(x, device="meta") for x in shapes)).shape
    return a, b, laid_out(make_addend(a, b, semiring, broadcasting_to(shape)))


@settings(max_examples=30)
@given(random=RANDOMS)
def test_every_kernel_equals_the_reference(device, algebra, random):
    semiring, dtype = algebra
    a, b, c = draw_product(random, device, semiring, dtype)
    index_dtype = random.choice([torch.int16, torch.int32, torch.int64])
    assert_every_path_is_right(a, b, semiring, index_dtype, c=c)


@given(random=RANDOMS)
def test_gradients_equal_the_reference(device, either_mode, semiring, random):
    a, b, c = draw_product(random, device, semiring, random.choice(FLOATS), ["ties"])
    assert_gradients_are_right(a, b, semiring, c=c, create_graph=random.random() < 0.2)


@given(random=RANDOMS)
def test_transposing_swaps_the_operands(device, random):
    semiring, dtype = random.choice(ALGEBRAS)
    a, b, _ = draw_product(random, device, semiring, dtype)
    a, b = torch.atleast_2d(a), torch.atleast_2d(b.mT if b.dim() > 1 else b).mT
    swapped = tt.matmul_with_indices(b.mT, a.mT, semiring)
    for result, expected in zip(tt.matmul_with_indices(a, b, semiring), swapped, strict=True):
        assert_identical(result, expected.mT, f"{semiring}, {dtype}, {a.shape}, {b.shape}")


@given(
    entries=st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), max_size=40),
    semiring=st.sampled_from(SEMIRINGS),
)
def test_dot_products_of_any_floats(device, entries, semiring):
    a, b = torch.tensor(entries, device=device).reshape(-1, 2).T
    assert_every_path_is_right(a, b, semiring)


@given(random=RANDOMS)
@settings(max_examples=5)
def test_every_pattern_of_16_bits(device, semiring, random):
    """With K = 1 every term is a result, so every rounding and saturation shows."""
    patterns = torch.arange(-(2**15), 2**15).to(device, torch.int16)
    dtype = random.choice([torch.float16, torch.bfloat16, torch.int16])
    partner = patterns[random.randrange(2**16)].view(1, 1)
    assert_every_path_is_right(patterns[:, None].view(dtype), partner.view(dtype), semiring)
