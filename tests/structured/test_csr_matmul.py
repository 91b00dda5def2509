"""Products of compressed rows beside their definition, on every code path."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import every_path_of_structures, forcing
from tests.support.operands import ALGEBRAS, FLOATS, kinds_for
from tests.support.sparse_matrices import Case, cases
from tests.support.structured import assert_sums_are_right, assert_winners_are_right

LARGE = {
    "many rows": Case([0, 3, 16, 7] * 3000, 5000, 1),
    "one hub": Case([2, 0, 200_000, 1, 300], 1000, 2, "shuffled"),
    "long rows": Case([3000, 0, 129, 128, 4100], 9000, 40, "distinct", torch.int32),
    "wide": Case([4, 0, 9] * 20, 50, 1030),
    "slices": Case([5] * 100, 100_000, 70),
    "batch": Case([600, 3, 0, 1500], 70, 5, values_batch=(3,), dense_batch=(3,)),
}
EMPTY = {
    "no entries": Case([0, 0, 0], 4, 20),
    "no rows": Case([], 4, 3),
    "no columns": Case([0, 0], 0, 3, "distinct"),
    "no width": Case([2, 1], 4, 0),
    "no batch": Case([2, 1], 4, 3, values_batch=(0,)),
}


def check_winners(case, kind, semiring, dtype, device, seed=0):
    operands, table = case.operands(kind, semiring, dtype, device, seed), case.table()
    # Products of whole numbers add up exactly, in any order. A batch's sum rounds once more.
    is_exact = (semiring != "max_times" or kind == "ties") and (
        dtype.itemsize > 2 or case.values_batch == case.dense_batch
    )
    function = case.function(semiring, device)
    for path in every_path_of_structures(device):
        with forcing(device, path):
            assert_winners_are_right(function, table, *operands, semiring, is_exact)


def check_log(case, kind, dtype, device):
    operands, table = case.operands(kind, "log", dtype, device), case.table()
    for path in every_path_of_structures(device):
        with forcing(device, path):
            assert_sums_are_right(case.function("log", device), table, *operands)


@settings(max_examples=250)
@given(cases(), st.sampled_from(ALGEBRAS), st.data())
def test_values_indices_and_gradients_match_the_definition(device, case, algebra, data):
    kind = data.draw(st.sampled_from(kinds_for(algebra[1])))
    check_winners(case, kind, *algebra, device, data.draw(st.integers(0, 99)))


@given(cases(), st.sampled_from(FLOATS), st.sampled_from(["normal", "half_zero", "mostly_zero"]))
def test_log_matches_the_definition(device, case, dtype, kind):
    check_log(case, kind, dtype, device)


def test_each_semiring_and_dtype_on_each_kind_of_data(device, algebra):
    for turn, kind in enumerate(kinds_for(algebra[1])):
        case = Case([3, 0, 1, 40], 9, 70 if turn % 2 else 3, "shuffled" if turn % 3 else "sorted")
        check_winners(case, kind, *algebra, device)


@pytest.mark.parametrize("name", LARGE)
def test_large_products(device, name):
    check_winners(LARGE[name], "ties", "min_plus", torch.float32, device)
    check_log(LARGE[name], "normal", torch.float32, device)


@pytest.mark.parametrize("name", EMPTY)
def test_rows_without_entries_are_the_zero(device, name):
    for semiring in "min_plus", "max_times":
        for dtype in torch.float32, torch.int64:
            check_winners(EMPTY[name], "ties", semiring, dtype, device)
    check_log(EMPTY[name], "normal", torch.float32, device)


def test_gradients_in_deterministic_mode(device, either_mode):
    check_winners(LARGE["batch"], "normal", "max_plus", torch.float32, device)
    check_winners(LARGE["long rows"], "ties", "max_times", torch.float32, device)


def test_deterministic_gradients_repeat_bit_for_bit(device, set_threads):
    case, results = Case([20] * 3000, 30, 40), []
    inputs = [x.requires_grad_() for x in case.operands("normal", "log", torch.float32, device)[:2]]
    grad = torch.randn(3000, 40, device=device)
    functions = [case.function(semiring, device) for semiring in ("max_plus", "log")]
    torch.use_deterministic_algorithms(True)
    try:
        for threads in 1, 2, 3:
            set_threads(threads)
            results.append(torch.autograd.grad([f(*inputs) for f in functions], inputs, [grad] * 2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, results[0] * 2, results[1] + results[2]))


@pytest.mark.parametrize("semiring", ["max_plus", "log"])
def test_a_column_that_a_million_rows_share_has_an_accurate_gradient(device, semiring):
    rows = 10**6
    offsets, columns = (
        torch.arange(rows + 1, device=device),
        torch.zeros(rows, device=device).long(),
    )
    dense = torch.zeros(1, device=device, requires_grad=True)
    tt.csr_matmul(
        offsets, columns, torch.zeros(rows, device=device), dense, semiring
    ).mean().backward()
    assert dense.grad.item() == pytest.approx(1, rel=2e-6)


def test_the_operator_in_torch_ops(device):
    case = Case([2, 0, 3], 4, 5)
    arguments = (
        *case.pattern(device),
        *case.operands("normal", "max_plus", torch.float32, device)[:2],
    )
    operator = torch.ops.torch_tropical.csr_matmul
    values, k = tt.csr_matmul(*arguments, "min_plus", return_indices=True)
    assert torch.equal(operator(*arguments), tt.csr_matmul(*arguments))
    assert torch.equal(operator(*arguments, "min_plus"), values)
    assert torch.equal(operator(*arguments, return_indices=True)[0], operator(*arguments))
    assert all(map(torch.equal, operator(*arguments, "min_plus", return_indices=True), (values, k)))


@pytest.mark.parametrize(
    ("position", "wrong", "error", "message"),
    [
        (0, torch.zeros(3), RuntimeError, "row_offsets must be a vector of int32 or int64"),
        (0, torch.zeros(0).long(), RuntimeError, "row_offsets is empty"),
        (0, torch.zeros(1).long(), RuntimeError, "0 rows and 4 columns cannot have entries"),
        (1, [0, 1, 2], TypeError, "columns is list, but must be a tensor"),
        (2, torch.ones(4), RuntimeError, "values must end in a dimension of 3"),
        (2, torch.ones(3).double(), RuntimeError, "must have the same dtype"),
        (3, torch.ones(()), RuntimeError, "dense must have one"),
        (3, torch.ones(0, 2), RuntimeError, "2 rows and 0 columns cannot have entries"),
        (4, "or_and", RuntimeError, "the accepted dtypes in or_and are bool"),
        (4, "plus", ValueError, "the accepted semirings are"),
        (4, "log", ValueError, "no winning term"),
        (5, "yes", TypeError, "return_indices is 'yes'"),
    ],
)
def test_wrong_arguments_are_named(position, wrong, error, message):
    pattern = torch.tensor([0, 2, 3]), torch.tensor([0, 1, 2])
    arguments = [*pattern, torch.ones(3), torch.ones(4, 2), "max_plus", True]
    arguments[position] = wrong
    with pytest.raises(error, match=message):
        tt.csr_matmul(*arguments)


def test_batches_that_do_not_broadcast_are_named():
    with pytest.raises(RuntimeError, match=r"values \[2, 1\] and dense \[3, 1, 1\]"):
        tt.csr_matmul(
            torch.tensor([0, 1]), torch.tensor([0]), torch.ones(2, 1), torch.ones(3, 1, 1)
        )
