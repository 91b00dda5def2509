"""matmul, matmul_with_indices and addmm with an operand in one of PyTorch's sparse layouts."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.operands import ALGEBRAS, entries, kinds_for
from tests.support.reference import assert_identical
from tests.support.structured import Table, assert_sums_are_right, assert_winners_are_right

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
LAYOUTS = [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo]


def random_mask(shape, layout):
    """The matrices of a compressed batch must have as many entries each."""
    scores = torch.rand(shape)
    if layout == torch.sparse_coo:
        return scores < 0.4
    return scores.flatten(-2).argsort().view(shape) < math.prod(shape[-2:]) * 0.4


def masked(x, mask, layout):
    """Unlike to_sparse it stores zeros. Gradients reach x through the tensor's values."""
    if layout == torch.sparse_coo:
        return torch.sparse_coo_tensor(mask.nonzero().T, x[mask], x.shape)
    by_rows = layout == torch.sparse_csr
    lines, kept = (x, mask) if by_rows else (x.mT, mask.mT)
    shape = *x.shape[:-2], int(mask.sum()) // math.prod(x.shape[:-2])
    offsets = torch.constant_pad_nd(kept.sum(-1).cumsum(-1), (1, 0))
    within, values = kept.nonzero()[:, -1].reshape(shape), lines[kept].view(shape)
    return torch.sparse_compressed_tensor(
        offsets, within.contiguous(), values, x.shape, layout=layout
    )


def table_of(a_shape, b_shape, mask, sparse_is_a):
    a, b = (np.arange(math.prod(shape)).reshape(shape) for shape in (a_shape, b_shape))
    a, b = (np.where(mask, a, -1), b) if sparse_is_a else (a, np.where(mask, b, -1))
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    in_a, in_b = left[..., :, None, :], right.swapaxes(-1, -2)[..., None, :, :]
    table = Table(*np.broadcast_arrays(np.where(in_b < 0, -1, in_a), in_b, np.arange(a_shape[-1])))
    shape = *table.k.shape[:-3], *a_shape[-2:-1], *b_shape[-2:][1:], a_shape[-1]
    return table.map(lambda x: x.reshape(shape))


@st.composite
def products(draw):
    m, k, n = (draw(st.integers(1, most)) for most in (6, 9, 20))
    sparse_batch, dense_batch = draw(
        st.sampled_from([((), ()), ((), (2, 3)), ((3,), ()), ((2,), (2,)), ((2, 1), (4, 1, 3))])
    )
    sparse_is_a, is_vector = draw(st.booleans()), not dense_batch and draw(st.booleans())
    if sparse_is_a:
        return (*sparse_batch, m, k), (k,) if is_vector else (*dense_batch, k, n), True
    return (k,) if is_vector else (*dense_batch, n, k), (*sparse_batch, k, m), False


def prepared(product, layout, has_addend, kind, semiring, dtype, device):
    a_shape, b_shape, sparse_is_a = product
    torch.manual_seed(0)
    mask = random_mask(a_shape if sparse_is_a else b_shape, layout)
    table = table_of(a_shape, b_shape, mask.numpy(), sparse_is_a)
    a, b, c = (
        entries(shape, -1, kind, semiring, dtype).to(device)
        for shape in (a_shape, b_shape, table.k.shape[:-1][-1:])
    )

    def multiply(a, b, c, return_indices=False):
        sparse = masked(a if sparse_is_a else b, mask.to(device), layout)
        operands = (sparse, b) if sparse_is_a else (a, sparse)
        if c is None:
            return (tt.matmul_with_indices if return_indices else tt.matmul)(*operands, semiring)
        values = tt.addmm(c, *operands, semiring)
        assert values.is_contiguous()
        return (values, None) if return_indices else values

    return multiply, table, a, b, c if has_addend else None


@settings(max_examples=150)
@given(products(), st.sampled_from(LAYOUTS), st.booleans(), st.sampled_from(ALGEBRAS), st.data())
def test_they_match_the_definition(device, product, layout, has_addend, algebra, data):
    kind = data.draw(st.sampled_from(kinds_for(algebra[1])))
    is_exact = (algebra[0] != "max_times" or kind == "ties") and algebra[1].itemsize > 2
    arguments = prepared(product, layout, has_addend, kind, *algebra, device)
    assert_winners_are_right(*arguments, algebra[0], is_exact)


@given(products(), st.sampled_from(LAYOUTS), st.booleans())
def test_log_matches_the_definition(device, product, layout, has_addend):
    assert_sums_are_right(
        *prepared(product, layout, has_addend, "half_zero", "log", torch.float64, device)
    )


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_gradient_has_the_operands_layout_and_pattern(device, layout, batch):
    torch.manual_seed(0)
    x, dense = torch.randn(*batch, 5, 5, device=device), torch.randn(5, 5, device=device)
    mask = random_mask(x.shape, layout).to(device)
    for order in 1, -1:
        sparse, filled = masked(x, mask, layout).requires_grad_(), x.where(mask, -math.inf)
        ours, expected = (
            torch.autograd.grad(tt.matmul(*(leaf, dense)[::order]).sum(), leaf)[0]
            for leaf in (sparse, filled.requires_grad_())
        )
        assert (ours.layout, ours._nnz()) == (layout, sparse._nnz())
        assert torch.equal(ours.to_dense(), expected)


def test_duplicates_are_parallel_edges(device):
    indices = torch.tensor([[1, 0, 1, 1], [0, 1, 0, 1]], device=device)
    values, dense = torch.tensor([2.0, 0, 3, 1], device=device), torch.zeros(2, device=device)
    best, k = tt.matmul_with_indices(torch.sparse_coo_tensor(indices, values), dense)
    assert (best.tolist(), k.tolist()) == ([0, 3], [1, 0])
    with pytest.raises(RuntimeError, match="duplicate entries and needs a gradient"):
        tt.matmul(torch.sparse_coo_tensor(indices, values.requires_grad_()), dense)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)], ids=str)
def test_a_matrix_without_entries(device, layout, shape):
    sparse = torch.zeros(shape, device=device).to_sparse(layout=layout)
    dense, c = torch.ones(shape[1], 2, device=device), torch.ones(2, device=device)
    values, k = tt.matmul_with_indices(sparse, dense, "min_plus", index_dtype=torch.int16)
    assert_identical(values, torch.full((shape[0], 2), math.inf))
    assert_identical(k, torch.full((shape[0], 2), -1, dtype=torch.int16))
    assert_identical(tt.addmm(c, sparse, dense, "log"), torch.ones(shape[0], 2))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("offsets", "columns"), [([0, 1, 2], [0, 3]), ([0, 3, 2], [0, 1])])
def test_a_malformed_tensor_never_passes_for_a_sound_one(device, batch, offsets, columns):
    parts = (torch.tensor(x, device=device).repeat(*batch, 1) for x in (offsets, columns, [1.0, 1]))
    sparse = torch.sparse_csr_tensor(*parts, (*batch, 2, 3), check_invariants=False)
    with pytest.raises(RuntimeError, match=r"index|must rise"):
        tt.matmul(torch.ones(2, device=device), sparse)
    if device == "cuda":
        assert tt.matmul(sparse, torch.ones(3, device=device))[..., 1].isnan().all()
    else:
        with pytest.raises(RuntimeError, match=r"index|must rise"):
            tt.matmul(sparse, torch.ones(3))


def test_out_temperature_and_autocast(device):
    torch.manual_seed(0)
    x, dense = torch.rand(4, 5, device=device) + 1, torch.randn(5, 3, device=device)
    sparse, out = x.to_sparse_csr(), torch.empty(0, device=device)
    assert tt.matmul(sparse, dense, "log", temperature=0.3, out=out) is out
    torch.testing.assert_close(out, tt.matmul(x, dense, "log", temperature=0.3))
    with torch.autocast(device, torch.bfloat16):
        assert_identical(tt.matmul(sparse, dense.bfloat16()), tt.matmul(x, dense.bfloat16()))


def test_a_compiled_function_may_take_one(device):
    sparse, dense = torch.eye(3, device=device).to_sparse_csr(), torch.ones(3, 2, device=device)
    torch.compiler.reset()
    compiled = torch.compile(lambda a, b: tt.matmul(a, b.cos()) * 2, backend="aot_eager")
    assert torch.equal(compiled(sparse, dense), (dense.cos() + 1) * 2)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (torch.eye(3).to_sparse(), "both sparse"),
        (torch.ones(4, 2), "inner sizes must be equal"),
        (torch.ones(3, 2).double(), "same dtype"),
        (torch.ones(()), "at least one dimension"),
    ],
)
def test_wrong_operands_are_named(other, message):
    with pytest.raises(RuntimeError, match=message):
        tt.matmul(torch.eye(3).to_sparse_csr(), other)
