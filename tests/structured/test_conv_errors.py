import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import OPS

X, WEIGHT = torch.ones(2, 4, 5, 6), torch.ones(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"x": [1.0]}, TypeError, "x is list, but must be a tensor"),
        ({"x": X[0, 0]}, RuntimeError, "conv2d takes an x of 3 or 4 dimensions"),
        ({"x": X.to_sparse()}, RuntimeError, "x is sparse"),
        ({"x": X.double()}, RuntimeError, "x and weight must have the same dtype"),
        (
            {"x": X.byte(), "weight": WEIGHT.char()},
            RuntimeError,
            "does not fit in the weight's int8",
        ),
        ({"x": X.bool(), "weight": WEIGHT.bool()}, RuntimeError, "the accepted dtypes in max_plus"),
        ({"x": X[:, :3]}, RuntimeError, "an x of 4 channels, but x has 3"),
        ({"x": X[..., :2]}, RuntimeError, r"window \[3, 3\] .* larger than the input \[5, 2\]"),
        ({"dilation": 3}, RuntimeError, "larger than the input"),
        ({"weight": WEIGHT[..., :0]}, RuntimeError, "must not be empty"),
        ({"weight": WEIGHT[:, :1], "groups": 4}, RuntimeError, "a multiple of 4 filters"),
        ({"groups": 0}, ValueError, "groups is 0, but must be 1 or more"),
        ({"bias": 1.0}, TypeError, "bias is float"),
        ({"bias": torch.ones(6, 1)}, RuntimeError, r"bias must have shape \[6\]"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"stride": 1.5}, TypeError, "stride is float"),
        ({"stride": (1, 1, 1)}, ValueError, "stride has 3 numbers"),
        ({"padding": -1}, ValueError, "padding is -1"),
        ({"padding": 2**62}, ValueError, "must be at most"),
        ({"padding": 2**30}, RuntimeError, "out of memory"),
        ({"padding": "full"}, ValueError, "must be 'same', 'valid' or numbers"),
        ({"padding": "same", "stride": 2}, ValueError, "needs a stride of 1"),
        ({"semiring": "plus"}, ValueError, "the accepted semirings"),
        ({"semiring": "log", "return_indices": True}, ValueError, "no winning term"),
        ({"return_indices": "no"}, TypeError, "return_indices is 'no'"),
        (
            {
                "x": X[:1, :1, :1, :1].expand(1, 1, 2**16, 2**16),
                "weight": X[0, 0, 0, 0].expand(1, 1, 2**16, 2**16),
            },
            RuntimeError,
            "a filter may have at most 1073741824 weights",
        ),
    ],
)
def test_a_wrong_argument_is_named(wrong, error, message):
    with pytest.raises(error, match=message):
        tt.conv2d(**{"x": X, "weight": WEIGHT} | wrong)


@pytest.mark.parametrize(
    "pattern",
    [
        ([1], [0, 0], [1]),
        ([1, 0], [0] * 4, [1, 1]),
        ([1, 1], [0, 0], [1, 1]),
        ([1, 1], [0] * 4, [9, 1]),
    ],
)
def test_the_operator_checks_its_arguments_too(pattern):
    with pytest.raises(RuntimeError, match=r"must agree|out of range|larger than"):
        OPS._conv(None, X, WEIGHT, *pattern, False, "max_plus")
