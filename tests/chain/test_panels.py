"""The CPU's sums over few states, which go in vectors of steps: csrc/chain/cpu/panels.h."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.chain.test_log_partition import ours, with_gradients
from tests.chain.test_patterns import derivatives
from tests.support.code_paths import OPS, forcing
from tests.support.sequences import make_sequences, textbook_sum

IN_PANELS = [{"isa": isa, "sums": "factored", "split": "never"} for isa in OPS._cpu_isas()]


def assert_every_isa_gives(expected, compute, tolerance=1e-10):
    for path in IN_PANELS:
        with forcing("cpu", path):
            found = compute()
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("states", range(2, 8))
@settings(max_examples=8)
@given(
    time=st.sampled_from([24, 25, 64, 65, 66, 140]),
    sharing=st.sampled_from(["shared", "by_batch"]),
    kind=st.sampled_from(["normal", "forbidden"]),
    scale=st.sampled_from([1, 20, 100]),
    seed=st.integers(0, 999),
)
def test_two_orders_of_derivatives(states, time, sharing, kind, scale, seed):
    inputs = make_sequences((3, time, states), sharing, kind, torch.float64, seed)
    inputs["emissions"] = inputs["emissions"].nan_to_num(math.nan, neginf=-9) * scale
    if seed % 2:
        inputs["emissions"] = inputs["emissions"].mT.contiguous().mT
    expected = derivatives(textbook_sum, inputs, "dense")
    # The reference subtracts no shifts, which costs its second derivatives some digits.
    assert_every_isa_gives(expected, lambda: derivatives(tt.log_partition, inputs, "dense"), 1e-7)
    assert_every_isa_gives(expected[0], lambda: tt.log_partition(**inputs))


@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf, 1e300, -1e4, 300, 360, 800])
@pytest.mark.parametrize("step", [0, 1, 63, 64, 65, 299])
def test_one_step_that_no_panel_can_take(step, special):
    torch.manual_seed(0)
    tensors = [torch.randn(x).double() for x in [(3, 300, 3), (3, 3), (3,), (3,)]]
    tensors[1][0, 1] = -math.inf
    tensors[0][0, step, 0] = tensors[0][1, step] = special
    # Behind a huge score the weights are a matter of rounding.
    kept = slice(1 if special == 1e300 else None)
    with forcing("cpu", {"sums": "strided"}):
        expected = with_gradients(ours, tensors)[kept]
    assert_every_isa_gives(expected, lambda: with_gradients(ours, tensors)[kept])


@pytest.mark.parametrize("form", ["left_to_right", "unreachable", "sticky", "alternating"])
def test_states_that_fall_far_behind_and_catch_up(form):
    torch.manual_seed(0)
    emissions, transitions, ends = (torch.randn(x).double() for x in [(1, 700, 3), (3, 3), (3,)])
    emissions[:, :350, 2] += 3
    emissions[:, 350:, 0] += 3
    transitions += {
        "left_to_right": torch.ones(3, 3).triu().log(),
        "unreachable": torch.tensor([1, 0, 1]).log(),
        "sticky": 400 * torch.eye(3),
        "alternating": -200 * torch.eye(3),
    }[form]
    tensors = [emissions, transitions, ends, ends]
    expected = with_gradients(textbook_sum, tensors)
    assert_every_isa_gives(expected, lambda: with_gradients(ours, tensors), 1e-9)


@pytest.mark.parametrize("offset", [0, -1e9])
def test_marginals_add_up_to_one_at_any_length(offset):
    """Equal steps round alike, so any error in the weights would pile up."""
    emissions = (torch.tensor([0.3, 0.7], dtype=torch.float64) + offset).expand(1, 10**6, 2)
    transitions = torch.tensor([[0.1, -1.3], [-0.6, 0.2]], dtype=torch.float64)
    ones = emissions.new_ones(1, 10**6)
    assert_every_isa_gives(ones, lambda: tt.marginals(emissions, transitions).sum(2), 1e-9)
