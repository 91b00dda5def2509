"""Reading sparse tensors as compressed rows."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sparse import LAYOUTS, coo, csr, random_pattern, stored_as
from torch_tropical._sparse.layouts import check_rows, compressed_rows


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    batch=st.sampled_from([(), (1,), (3,), (2, 3)]),
    sides=st.tuples(st.integers(0, 6), st.integers(0, 6)),
    entries=st.integers(0, 20),
    transposed=st.booleans(),
)
def test_the_rows_are_those_of_the_dense_matrix(device, layout, batch, sides, entries, transposed):
    torch.manual_seed(entries)
    dense = torch.randint(3, (*batch, *sides), device=device).float().requires_grad_()
    present = random_pattern(dense.shape, entries).to(device)
    rows = compressed_rows("a", stored_as(layout, dense, present), transposed)
    expected, kept = (dense.mT, present.mT) if transposed else (dense, present)
    assert rows.row_offsets.tolist() == [0, *kept.sum(-1).flatten().cumsum(0).tolist()]
    assert rows.columns.tolist() == kept.nonzero()[:, -1].tolist()
    assert torch.equal(rows.values, expected[kept])
    if present.any():
        grad = torch.rand_like(rows.values)
        gradients = (torch.autograd.grad(x, dense, grad)[0] for x in (rows.values, expected[kept]))
        assert torch.equal(*gradients)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_leaf_gets_its_own_layout_and_pattern(device, layout):
    dense = torch.rand(4, 5, device=device)
    leaf = stored_as(layout, dense, dense > 0.4).requires_grad_()
    (gradient,) = torch.autograd.grad(compressed_rows("a", leaf).values.square().sum(), leaf)
    assert gradient.layout == leaf.layout
    assert torch.equal(gradient.to_dense(), 2 * dense * (dense > 0.4))


@pytest.mark.parametrize("transposed", [False, True])
def test_stored_rows_are_not_copied(device, transposed):
    matrix = csr([0, 1, 2], [1, 0], torch.ones(2, device=device), (2, 3))
    rows = compressed_rows("a", matrix.mT if transposed else matrix, transposed)
    stored = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    assert [x.data_ptr() for x in rows] == [x.data_ptr() for x in stored]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_duplicates_stay_and_refuse_a_gradient(device, layout, transposed):
    def values_of(values):
        if layout == "coo":
            matrix = coo([[0, 0, 0], [1, 0, 1]], values, (2, 2))
        else:
            matrix = csr([0, 3, 3], [1, 0, 1], values, (2, 2))
        return compressed_rows("a", matrix, transposed).values

    values = torch.tensor([1.0, 2, 4], device=device)
    assert sorted(values_of(values).tolist()) == [1, 2, 4]
    with pytest.raises(RuntimeError, match="a holds duplicate entries"):
        values_of(values.requires_grad_()).sum().backward()


def test_unsorted_columns_refuse_a_gradient(device):
    matrix = csr([0, 2], [1, 0], torch.ones(2, device=device, requires_grad=True), (1, 2))
    with pytest.raises(RuntimeError, match="unsorted indices"):
        compressed_rows("a", matrix).values.sum().backward()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: csr([0, 2, 1], [0, 1], x, (2, 2)), "must rise"),
        (lambda x: csr([0, 9, 2], [0, 1], x, (2, 2)), "must rise"),
        (lambda x: csr([0, 1, 2], [0, 2], x, (2, 2)), "not from 0 to 1"),
        (lambda x: csr([0, 2], [0, 1], x, (2, 2)), "does not fit"),
        (lambda x: csr([0, 1, 2], [0], x, (2, 2)), "does not fit"),
        (lambda x: csr([[0, 0, 0], [0, 1, 1]], [[0], [1]], x[:, None], (2, 2, 2)), "must rise"),
        (lambda x: csr([[0, 1, 1], [1, 1, 1]], [[0], [1]], x[:, None], (2, 2, 2)), "must rise"),
        (lambda x: coo([[0, 1], [2, 0]], x, (2, 2)), "not from 0 to 1"),
        (lambda x: coo([[0, 0], [0, 2], [0, 0]], x, (2, 2, 2)), "not from 0 to 1"),
        (lambda x: coo([[0, -1], [0, 0]], x, (2, 2)), "not from 0 to 1"),
        (lambda x: coo([[1, 0], [0, 0]], x, (2, 2), is_coalesced=True), "marked as coalesced"),
        (lambda x: x.diag().to_sparse_bsr(1), "accepted sparse layouts"),
        (lambda x: x.diag().to_sparse(1), "no dense dimension"),
        (lambda x: x.to_sparse(), "must be a matrix"),
    ],
)
def test_refusals(device, build, message, transposed):
    matrix = build(torch.ones(2, device=device))
    with pytest.raises(RuntimeError, match=message):
        check_rows("a", *compressed_rows("a", matrix, transposed)[:2], 2)
