"""Scores and paths."""

import itertools
import math
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import OPS, forcing
from tests.support.layouts import LAYOUTS
from tests.support.processes import ROOT
from tests.support.sequences import (
    KINDS,
    SHARINGS,
    assert_same,
    brute_force,
    make_sequences,
    moved,
    textbook,
)

# Each width of the CUDA kernel for few states; then blocks that run all steps, or one, for single
# sequences and for groups.
SHAPES = [(37, 70, 2), (9, 35, 3), (40, 19, 7), (5, 34, 16), (3, 37, 17), (3, 6, 32), (2, 1, 40)]
SHAPES += [
    (3, 7, 33),
    (301, 3, 64),
    (2, 40, 65),
    (301, 3, 70),
    (2, 4, 300),
    (19, 3, 600),
    (11, 3, 1100),
]


@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(1, 4)),
    sharing=st.sampled_from(list(SHARINGS)),
    kind=st.sampled_from(["normal", "ties", "forbidden"]),
    omitted=st.sets(st.sampled_from(["initial", "final"])),
    seed=st.integers(0, 999),
)
def test_matches_brute_force(device, shape, sharing, kind, omitted, seed):
    inputs = make_sequences(shape, sharing, kind, seed=seed)
    inputs = {name: x for name, x in inputs.items() if name not in omitted}
    assert_same(tt.viterbi(**moved(inputs, device)), brute_force(**inputs))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_kernel(device, dtype, shape):
    for turn, sharing in enumerate(SHARINGS):
        if shape[0] * shape[2] ** 2 > 2e6 and SHARINGS[sharing][0]:
            shape = (2, *shape[1:])
        kind = list(KINDS)[(turn + sum(shape) + dtype.itemsize // 4) % len(KINDS)]
        inputs = make_sequences(shape, sharing, kind, dtype)
        assert_same(tt.viterbi(**moved(inputs, device)), textbook(**inputs))


@pytest.mark.parametrize("states", [1, 2, 5, 31, 64, 67])
def test_every_instruction_set(states):
    for sharing, kind in itertools.product(["shared", "by_time"], KINDS):
        inputs = make_sequences((3, 12, states), sharing, kind)
        expected = textbook(**inputs)
        for isa, sums in itertools.product(OPS._cpu_isas(), ["factored", "strided"]):
            with forcing("cpu", {"isa": isa, "sums": sums}):
                assert_same(tt.viterbi(**inputs), expected)


@pytest.mark.parametrize("shape", [(33, 4, 3), (303, 3, 70), (33, 3, 600)], ids=str)
def test_families_of_sequences_share_transitions(device, dtype, shape):
    """vmap makes such batches."""
    inputs = make_sequences(shape, kind="ties", dtype=dtype)
    inputs["final"] = inputs["final"][None]
    inputs["transitions"] = matrices = torch.randn(3, 1, shape[2], shape[2]).to(dtype)
    expected = textbook(**inputs | {"transitions": matrices.repeat_interleave(shape[0] // 3, 0)})
    assert_same(torch.ops.torch_tropical._viterbi(**moved(inputs, device)), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 9, 3), (9, 10, 20), (9, 10, 45), (5, 6, 70)], ids=str)
def test_any_strides(device, layout, shape):
    for sharing, dtype in zip(SHARINGS, [torch.float32, torch.float16] * 2, strict=True):
        inputs = moved(make_sequences(shape, sharing, dtype=dtype), device)
        inputs["emissions"].nan_to_num_()
        inputs["transitions"].nan_to_num_()
        inputs = {name: LAYOUTS[layout](x) for name, x in inputs.items()}
        assert_same(tt.viterbi(**inputs), textbook(**moved(inputs, "cpu")))


@pytest.mark.parametrize("states", [2, 40, 70, 1100])
def test_impossible_sequences_and_nan_stay_in_their_rows(device, states):
    emissions = torch.zeros(3, 4, states, device=device)
    emissions[0, 2] = -math.inf
    emissions[1, 1, 1] = math.nan
    scores, paths = tt.viterbi(emissions, torch.ones(states, states, device=device))
    assert_same(scores, torch.tensor([-math.inf, math.nan, 3]))
    assert paths.tolist() == [[-1] * 4, [0, 1, 0, 0], [0] * 4]


def test_a_score_that_overflows_half_precision_keeps_its_path(device):
    emissions = torch.tensor([[[-6e4, -5e4]] * 2], dtype=torch.float16, device=device)
    scores, paths = tt.viterbi(emissions, emissions.new_zeros(2, 2))
    assert (scores.tolist(), paths.tolist()) == ([-math.inf], [[1, 1]])


@pytest.mark.parametrize("shape", [(1, 200_000, 2), (70_000, 3, 2), (70_000, 2, 33)], ids=str)
def test_long_sequences_and_huge_batches(device, shape):
    torch.manual_seed(0)
    planted = torch.randint(shape[2], shape[:2], device=device)
    emissions = torch.nn.functional.one_hot(planted, shape[2]).float()
    scores, paths = tt.viterbi(emissions, emissions.new_zeros(shape[2], shape[2]))
    assert_same((scores, paths), (torch.full(shape[:1], float(shape[1])), planted))


def test_an_empty_batch(device):
    emissions = torch.zeros(0, 3, 2, device=device, requires_grad=True)
    transitions = torch.ones(2, 2, device=device, requires_grad=True)
    scores, paths = tt.viterbi(emissions, transitions, lengths=[])
    scores.sum().backward()
    assert (scores.shape, paths.shape) == ((0,), (0, 3))
    assert_same(transitions.grad, torch.zeros(2, 2))


def test_lengths_of_any_kind(device):
    inputs = make_sequences((4, 6, 3))
    expected, lengths = textbook(**inputs), inputs.pop("lengths")
    arrays = lengths.numpy(), lengths.flip(0).short().numpy()[::-1], list(lengths.numpy())
    for form in lengths.tolist(), lengths.to(torch.uint8), lengths.to(device, torch.int32), *arrays:
        assert_same(tt.viterbi(**moved(inputs, device), lengths=form), expected)


def test_the_manual_runs():
    page = (ROOT / "docs/viterbi.md").read_text("utf-8")
    block = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    exec(block, names := {})
    assert names["paths"].tolist() == [[0, 0, 1], [1, 1, -1]]
