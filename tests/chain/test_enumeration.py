"""Every function on every form of transitions, beside a list of all paths."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.sequences import SHARINGS, assert_same, moved
from tests.support.transitions import FORMS, as_dense, make_patterned, on_form

SCORES = "emissions", "transitions", "initial", "final"


class Case:
    def __init__(self, shape, form, sharing, kind, selection, seed):
        self.shape, self.form = shape, form
        self.inputs = make_patterned(shape, form, sharing, kind, torch.float64, seed)
        lengths = self.inputs.pop("lengths")
        self.mask = torch.arange(shape[1]) < lengths[:, None]
        if selection == "holes":
            order = torch.rand(shape[:2]).argsort(1)
            self.mask = self.mask.gather(1, order)
            emissions, transitions = self.inputs["emissions"], self.inputs["transitions"]
            self.inputs["emissions"] = emissions.gather(1, order[..., None].expand(shape))
            self.inputs["transitions"] = transitions.nan_to_num(0, neginf=-math.inf)
        self.selection = {"lengths": lengths} if selection == "lengths" else {"mask": self.mask}
        self.leaves = [self.inputs[name].requires_grad_() for name in SCORES]

    def __repr__(self):
        return f"Case({self.form}, {self.inputs}, {self.selection})"

    def call(self, function, device, *others, **options):
        return on_form(function, self.form)(
            *(self.inputs[name].to(device) for name in SCORES[:2]),
            *others,
            **moved({name: self.inputs[name] for name in SCORES[2:]} | self.selection, device),
            **options,
        )

    def possible_paths(self):
        """For each sequence the paths and their scores: best first, and then by the tie rule."""
        batch, time, states = self.shape
        emissions, transitions, initial, final = self.leaves
        matrices = as_dense(transitions, self.form, states).expand(batch, time - 1, -1, -1)
        for i, mask in enumerate(self.mask):
            times = mask.nonzero()[:, 0]
            own = torch.tensor(list(itertools.product(range(states), repeat=len(times)))).flip(1)
            scores = initial[i, own[:, 0]] + emissions[i, times, own].sum(1) + final[own[:, -1]]
            scores = scores + matrices[i, times[1:] - 1, own[:, :-1], own[:, 1:]].sum(1)
            paths = torch.full((len(own), time), -1).index_copy(1, times, own)
            order = scores.argsort(descending=True, stable=True)[: (scores > -math.inf).sum()]
            yield scores[order], paths[order]

    def assert_matches(self, actual, expected):
        """In values and in gradients."""
        weights = torch.rand(expected.shape, dtype=torch.float64)

        def with_gradients(x):
            x = x.cpu()
            return x, torch.autograd.grad(x, self.leaves, weights, materialize_grads=True)

        torch.testing.assert_close(with_gradients(actual), with_gradients(expected))


cases = st.builds(
    Case,
    shape=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 4)),
    form=st.sampled_from(FORMS),
    sharing=st.sampled_from(list(SHARINGS)),
    kind=st.sampled_from(["normal", "ties", "forbidden"]),
    selection=st.sampled_from(["lengths", "mask", "holes"]),
    seed=st.integers(0, 999),
)


def first_k(case, k):
    def padded(x, value):
        return torch.cat([x, x.new_full((k, *x.shape[1:]), value)])[:k]

    pairs = [(padded(x, -math.inf), padded(y, -1)) for x, y in case.possible_paths()]
    return [torch.stack(x) for x in zip(*pairs, strict=True)]


@given(case=cases)
def test_the_best_path(device, case):
    scores, paths = case.call(tt.viterbi, device)
    expected = first_k(case, 1)
    assert_same(paths, expected[1][:, 0])
    case.assert_matches(scores, expected[0][:, 0])


@given(case=cases, k=st.sampled_from([1, 2, 7, 40, 1100]))
def test_the_k_best_paths(device, case, k):
    scores, paths = case.call(tt.viterbi, device, k=k)
    expected = first_k(case, k)
    assert_same(paths, expected[1])
    case.assert_matches(scores, expected[0])


@given(case=cases)
def test_log_partition(device, case):
    expected = torch.stack([scores.logsumexp(0) for scores, _ in case.possible_paths()])
    case.assert_matches(case.call(tt.log_partition, device), expected)


@given(case=cases)
def test_marginals(device, case):
    states = torch.arange(case.shape[2])
    expected = [
        (scores.softmax(0)[:, None, None] * (paths[..., None] == states)).sum(0)
        for scores, paths in case.possible_paths()
    ]
    case.assert_matches(case.call(tt.marginals, device), torch.stack(expected))


@given(case=cases)
def test_path_scores(device, case):
    scores, paths = (x.transpose(0, 1) for x in first_k(case, 9))
    case.assert_matches(case.call(tt.path_score, device, paths.to(device)), scores)


@given(case=cases)
def test_any_other_path_scores_minus_infinity(device, case):
    paths = torch.randint(case.shape[2], (20, *case.shape[:2]))
    scores = case.call(tt.path_score, device, paths).cpu()
    for i, (_, possible) in enumerate(case.possible_paths()):
        own = paths[:, i].where(case.mask[i], -1)
        assert_same(scores[:, i] > -math.inf, (own[:, None] == possible).all(2).any(1))


@given(case=cases)
def test_samples_follow_the_distribution(device, case):
    count, generator = 2000, torch.Generator(device).manual_seed(0)
    samples = case.call(tt.sample_paths, device, count, generator).cpu()
    assert samples.shape == (count, *case.shape[:2])
    for own, (scores, paths) in zip(samples.unbind(1), case.possible_paths(), strict=True):
        if len(paths) == 0:
            assert (own == -1).all()
            continue
        seen, expected = (own[:, None] == paths).all(2).sum(0), count * scores.softmax(0)
        assert seen.sum() == count
        assert ((seen - expected).abs() <= 5 * expected.sqrt() + 4).all()


@pytest.mark.parametrize("offsets", [[], [5], [-9, 7]])
def test_a_band_without_arcs_allows_only_single_steps(device, offsets):
    emissions = torch.tensor([[[1.0, 2], [0, 0]]] * 2, device=device)
    arguments = emissions, tt.Banded(emissions.new_zeros(len(offsets), 2), offsets)
    assert_same(tt.viterbi(*arguments, lengths=[1, 2]).paths, torch.tensor([[1, -1], [-1, -1]]))
    totals = tt.log_partition(*arguments, lengths=[1, 2]).tolist()
    assert totals == pytest.approx([math.log(math.e + math.e**2), -math.inf])
