"""Bad arguments, to the functions and to the operator of stored programs."""

import math

import numpy as np
import pytest
import torch

import torch_tropical as tt
from tests.support.sequences import assert_same, make_sequences, moved, textbook

OPERATOR = torch.ops.torch_tropical._viterbi


def arguments(**changes):
    ends = {"initial": None, "final": None, "lengths": None}
    return (
        {"emissions": torch.zeros(2, 4, 3), "transitions": torch.zeros(1, 1, 3, 3)} | ends | changes
    )


BAD_TENSORS = [
    ("emissions", torch.zeros(4, 3), r"has shape \[4, 3\]"),
    ("emissions", torch.zeros(2, 0, 3), "at least one step"),
    ("emissions", torch.zeros(2, 4, 0), "one state"),
    ("emissions", torch.zeros(2, 4, 3).long(), "int64, but the accepted dtypes are float16"),
    ("emissions", torch.zeros(2, 4, 3).to_sparse(), "dense"),
    ("transitions", torch.zeros(3, 4), r"has shape \[3, 4\]"),
    ("transitions", torch.zeros(2, 4, 3, 3), r"must broadcast to \[2, 3, 3, 3\]"),
    ("transitions", torch.zeros(3, 1, 3, 3), r"must broadcast to \[2, 3, 3, 3\]"),
    ("transitions", torch.zeros(0, 1, 3, 3), r"must broadcast to \[2, 3, 3, 3\]"),
    ("transitions", torch.zeros(1, 1, 3, 3).double(), "float64.*float32"),
    ("initial", torch.zeros(2, 4), r"must broadcast to \[2, 3\]"),
    ("final", torch.zeros(1, 2, 3), r"has shape \[1, 2, 3\]"),
    ("lengths", torch.ones(3).long(), r"has shape \[3\]"),
    ("lengths", torch.ones(2), "float32"),
    ("lengths", torch.ones(2).bool(), "bool"),
]


@pytest.mark.parametrize("function", [tt.viterbi, OPERATOR], ids=["tt", "operator"])
@pytest.mark.parametrize(("name", "value", "message"), BAD_TENSORS)
def test_errors_name_the_argument(function, name, value, message):
    with pytest.raises(RuntimeError, match=f"{name} .*{message}"):
        function(**arguments(**{name: value}))


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("transitions", torch.zeros(3, 3, 3), RuntimeError, "ambiguous"),
        ("transitions", None, TypeError, "None, but must be a tensor"),
        ("initial", torch.zeros(3, device="meta"), RuntimeError, "on meta"),
        ("lengths", 4, TypeError, "int, but must be a tensor, a list or a NumPy array"),
        ("lengths", [None, 2], TypeError, "must hold integers"),
        ("lengths", np.array([1.5, 2]), RuntimeError, "integer dtype"),
        ("lengths", np.array(["1", "2"]), TypeError, "must hold integers"),
        ("lengths", np.array([0, 4]), ValueError, "0, but must be from 1 to the padded length, 4"),
        ("lengths", [1.5, 2], RuntimeError, "integer dtype"),
        ("lengths", [0, 4], ValueError, "0, but must be from 1 to the padded length, 4"),
        ("lengths", torch.tensor([1, 5]), ValueError, "holds 5"),
    ],
)
def test_errors_of_the_function_alone(name, value, error, message):
    with pytest.raises(error, match=f"{name} .*{message}"):
        tt.viterbi(**arguments(**{name: value}))


@pytest.mark.parametrize("states", [3, 40, 300])
def test_unchecked_lengths_give_nan_and_no_path(device, states):
    inputs = make_sequences((5, 4, states))
    scores, paths = textbook(**inputs)
    bad = [0, 1, 4]
    inputs["lengths"][bad] = torch.tensor([0, -(2**40), 5])
    scores[bad], paths[bad] = math.nan, -1
    inputs["final"] = inputs["final"][None]
    assert_same(OPERATOR(**moved(inputs, device)), (scores, paths))


@pytest.mark.cuda
def test_errors_on_cuda():
    emissions, transitions = torch.zeros(2, 4, 3).cuda(), torch.zeros(1, 1, 3, 3).cuda()
    with pytest.raises(ValueError, match="lengths holds 5"):
        tt.viterbi(emissions, transitions, lengths=torch.tensor([1, 5]).cuda())
    with pytest.raises(RuntimeError, match="lengths is on cpu"):
        OPERATOR(emissions, transitions, None, None, torch.tensor([1, 2]))


@pytest.mark.parametrize("form", [list, torch.tensor])
def test_lengths_are_checked_under_torch_func(device, form):
    emissions, transitions = torch.zeros(2, 4, 3, device=device), torch.zeros(3, 3, device=device)

    def total(transitions, lengths):
        return tt.viterbi(emissions, transitions, lengths=lengths).scores.sum()

    assert torch.func.grad(total)(transitions, form([4, 2]))[0, 0] == 4
    with pytest.raises(ValueError, match="lengths holds 9"):
        torch.func.grad(total)(transitions, form([9, 2]))


def sparse(ends, shape=(3, 3), dtype=torch.float32):
    values = torch.zeros(len(ends[0]), dtype=dtype)
    return torch.sparse_coo_tensor(torch.tensor(ends), values, shape, check_invariants=False)


@pytest.mark.parametrize("function", [tt.viterbi, tt.log_partition, tt.marginals, tt.sample_paths])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mask": torch.tensor([[1] * 4, [0] * 4]).bool()}, ValueError, "no step of sequence 1"),
        ({"mask": torch.ones(2, 4)}, RuntimeError, "mask is torch.float32"),
        ({"mask": torch.ones(4, 2).bool()}, RuntimeError, r"mask .* of shape \[2, 4\]"),
        ({"mask": [[True] * 4] * 2}, TypeError, "mask is .*list"),
        ({"mask": torch.ones(2, 4).bool(), "lengths": [4, 4]}, ValueError, "lengths and mask"),
        ({"transitions": tt.Banded(torch.zeros(3, 2), [0, 1])}, RuntimeError, r"must be \[2, 3\]"),
        ({"transitions": tt.Banded(None, [0])}, TypeError, "the band's values"),
        ({"transitions": tt.Banded(torch.zeros(1, 3).double(), [0])}, RuntimeError, "float64"),
        ({"transitions": sparse([[0], [1]], (4, 4))}, RuntimeError, r"must be \[3, 3\]"),
        ({"transitions": sparse([[0], [1]], dtype=torch.int64)}, RuntimeError, "int64"),
        ({"transitions": sparse([[0], [3]])}, RuntimeError, "index that is not from 0 to 2"),
        ({"transitions": sparse([[0, 1], [3, 0]])}, RuntimeError, "index that is not from 0 to 2"),
        ({"transitions": sparse([[-1], [0]])}, RuntimeError, "index that is not from 0 to 2"),
    ],
)
def test_errors_of_masks_and_patterns(function, changes, error, message):
    with pytest.raises(error, match=message):
        function(**arguments(**changes))


@pytest.mark.parametrize("starts", [[0, 2, 1, 2], [1, 1, 2, 2], [0, 1, 2, 9], [0, 0, 0, 1]])
def test_sparse_rows_that_do_not_follow_each_other(device, starts):
    parts = torch.tensor(starts), torch.tensor([0, 1]), torch.zeros(2)
    matrix = torch.sparse_csr_tensor(*(x.to(device) for x in parts), (3, 3), check_invariants=False)
    with pytest.raises(RuntimeError, match=r"transitions .* must rise from 0 to its 2 entries"):
        tt.viterbi(torch.zeros(2, 4, 3, device=device), matrix)


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([0, 1, 0], ValueError, "no offset twice"),
        ([0.5], TypeError, "a sequence of integers"),
        (2, TypeError, "a sequence of integers"),
        (torch.zeros(2), RuntimeError, "integer dtype"),
        (torch.zeros(1, 1).long(), RuntimeError, "must be a vector"),
    ],
)
def test_errors_of_offsets(offsets, error, message):
    with pytest.raises(error, match=f"offsets .*{message}"):
        tt.Banded(torch.zeros(2, 3), offsets)


@pytest.mark.parametrize(
    ("function", "changes", "error", "message"),
    [
        (tt.viterbi, {"k": 0}, ValueError, "k is 0"),
        (tt.viterbi, {"k": 1.5}, TypeError, "k is"),
        (tt.sample_paths, {"n": -1}, ValueError, "n is -1"),
        (tt.sample_paths, {"generator": 0}, TypeError, "must be a torch.Generator"),
        (tt.path_score, {"paths": torch.zeros(2, 4)}, RuntimeError, "integer dtype"),
        (tt.path_score, {"paths": torch.zeros(4).long()}, RuntimeError, r"end with \[2, 4\]"),
        (tt.path_score, {"paths": torch.full((2, 4), 3)}, ValueError, "paths holds 3"),
        (tt.path_score, {"paths": -torch.eye(2, 4).long()}, ValueError, "paths holds -1"),
    ],
)
def test_errors_of_single_functions(function, changes, error, message):
    with pytest.raises(error, match=message):
        function(**arguments(**changes))
