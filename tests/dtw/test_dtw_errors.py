"""Bad arguments of dtw, and of its operators when they are called directly."""

import math

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import OPS
from tests.support.warping import make_cost

COST = torch.ones(2, 3, 4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cost": [[1.0]]}, TypeError, "cost is list, but must be a tensor"),
        ({"cost": COST[0]}, RuntimeError, r"cost has shape \[3, 4\], but must have \(batch, rows"),
        ({"cost": COST[:, :0]}, RuntimeError, "at least one cell"),
        ({"cost": COST[..., :0]}, RuntimeError, "at least one cell"),
        ({"cost": COST.long()}, RuntimeError, "cost has dtype int64, but the accepted dtypes"),
        ({"cost": COST.to_sparse()}, RuntimeError, "cost is sparse"),
        ({"row_lengths": [3, 4]}, ValueError, "row_lengths holds 4, but must be from 1 to"),
        ({"column_lengths": [0, 4]}, ValueError, "column_lengths holds 0"),
        ({"row_lengths": [3]}, RuntimeError, r"row_lengths has shape \[1\]"),
        ({"row_lengths": [1.0, 2.0]}, RuntimeError, "must have an integer dtype"),
        ({"temperature": -1}, ValueError, "temperature is -1, but must be finite and 0 or more"),
        ({"temperature": math.nan}, ValueError, "temperature is nan"),
        ({"temperature": math.inf}, ValueError, "temperature is inf"),
        ({"temperature": torch.ones(())}, TypeError, "temperature is Tensor, but must be a number"),
        ({"band": -1}, ValueError, "band is -1, but must be 0 or more"),
        ({"band": 0.25}, TypeError, "band is float, but must be an integer"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        tt.dtw(**{"cost": COST, **arguments})


def test_the_operators_check_their_arguments(device):
    cost = COST.to(device)
    shared = {"row_lengths": None, "column_lengths": None, "temperature": 1, "band": None}
    shared["cost"] = cost
    steps = OPS._dtw_with_steps(**shared)[1]
    gradient = {**shared, "grad": cost[:, 0, 0], "steps": steps}
    visits = {**shared, "amounts": cost.double(), "transposed": False, "steps": steps}
    unaligned = steps.new_zeros(steps.numel() + 1)[1:].view(steps.shape)
    lengths = torch.tensor([1, 2], device=device)
    for operator, good, bad, message in [
        (OPS._dtw, shared, {"cost": cost[0]}, "cost has shape"),
        (OPS._dtw, shared, {"cost": cost[:, :0]}, "at least one cell"),
        (OPS._dtw, shared, {"cost": cost[:1, :1, :1].expand(1, 2**30, 2**30)}, "too many cells"),
        (OPS._dtw, shared, {"cost": cost.int()}, "cost has dtype int32"),
        (OPS._dtw, shared, {"row_lengths": lengths[:1]}, r"row_lengths must be .* shape \[2\]"),
        (OPS._dtw, shared, {"column_lengths": lengths.int()}, "column_lengths must be .* int64"),
        (OPS._dtw, shared, {"temperature": math.nan}, "temperature is nan"),
        (OPS._dtw, shared, {"band": -1}, "band is -1"),
        (OPS._dtw_gradient, gradient, {"grad": cost[0, 0]}, "grad must be"),
        (OPS._dtw_gradient, gradient, {"grad": lengths}, "grad has dtype int64"),
        (OPS._dtw_gradient, gradient, {"steps": steps[:, 1:]}, "steps must be"),
        (OPS._dtw_gradient, gradient, {"steps": unaligned}, "steps must be aligned"),
        (OPS._dtw_gradient, gradient, {"temperature": 0}, "steps must be .* uint8"),
        (OPS._dtw_visits, visits, {"amounts": cost}, "amounts must be .* float64"),
        (OPS._dtw_visits, visits, {"temperature": 0}, "temperature is 0"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            operator(**{**good, **bad})


@pytest.mark.cuda
def test_the_operator_refuses_lengths_on_another_device():
    with pytest.raises(RuntimeError, match=r"row_lengths must be .* on cuda"):
        OPS._dtw(COST.cuda(), torch.tensor([1, 2]), None, 0, None)


@pytest.mark.parametrize("step", [0, 1, 2, 3, 255])
def test_any_steps_keep_a_path_inside_its_region(device, step):
    cost, lengths = make_cost((2, 40, 50)).to(device), torch.tensor([40, 35], device=device)
    steps = torch.full((*cost.shape, 1), step, dtype=torch.uint8, device=device)
    marks = OPS._dtw_gradient(cost.new_ones(2), steps, cost, lengths, lengths, 0, 3)
    assert marks.sum((1, 2)).tolist() == {0: [40, 35], 1: [4, 4], 2: [4, 4]}.get(step, [0, 0])
