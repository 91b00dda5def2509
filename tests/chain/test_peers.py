"""Beside the packages that users come from. The CRF layer's is in tests/nn."""

import numpy as np
import pytest
import torch
from torch.nn.functional import ctc_loss

import torch_tropical as tt
from tests.support.alignments import ctc_likelihood, make_transcripts


@pytest.mark.parametrize("shape", [(5, 12, 4), (4, 150, 40), (2, 1500, 400)], ids=str)
def test_ctc_loss(device, shape):
    logits, targets, *lengths = make_transcripts(shape, dtype=torch.float64, classes=6)
    logits, targets = logits.nan_to_num().to(device).requires_grad_(), (targets % 6).to(device)
    log_probs = logits.log_softmax(2)
    ours = -ctc_likelihood(targets, *(x.to(device) for x in lengths), logits.dtype)(log_probs)
    theirs = ctc_loss(log_probs.transpose(0, 1), targets, *lengths, reduction="none")
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(x.sum(), logits, retain_graph=True) for x in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("time", "states"), [(50, 3), (30_000, 2), (20_000, 8), (300, 70)])
def test_hmmlearn(device, time, states):
    hmm = pytest.importorskip("hmmlearn.hmm")
    random = np.random.default_rng(0)
    model = hmm.GaussianHMM(states, "spherical")
    model.startprob_ = random.dirichlet(np.ones(states))
    model.transmat_ = random.dirichlet(np.ones(states), states)
    model.means_, model.covars_ = random.normal(size=(states, 1)), np.ones(states)
    observed = random.normal(size=(time, 1))
    normal = torch.distributions.Normal(torch.tensor(model.means_.T), 1)
    emissions = normal.log_prob(torch.tensor(observed))[None].to(device)
    transitions, initial = (
        torch.tensor(x, device=device).log() for x in (model.transmat_, model.startprob_)
    )

    score, path = tt.viterbi(emissions, transitions, initial=initial)
    their_score, their_path = model.decode(observed)
    assert score.item() == pytest.approx(their_score, rel=1e-11)
    assert path[0].tolist() == their_path.tolist()
    total, probabilities = model.score_samples(observed)
    assert tt.log_partition(emissions, transitions, initial=initial).item() == pytest.approx(total)
    marginals = tt.marginals(emissions, transitions, initial=initial)
    np.testing.assert_allclose(marginals[0].cpu(), probabilities, atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("blank", [0, 5])
@pytest.mark.parametrize("shape", [(6, 20, 7), (3, 400, 150), (1, 3000, 900)], ids=str)
def test_torchaudio(device, shape, blank):
    functional = pytest.importorskip("torchaudio.functional")
    inputs = make_transcripts(shape, dtype=torch.float64, classes=30, blank=blank)
    log_probs, targets, frames, counts = (x.to(device) for x in inputs)
    log_probs = log_probs.log_softmax(2)
    ours = tt.forced_align(log_probs, targets.int(), frames, counts, blank)
    for i in counts.nonzero()[:, 0]:  # It takes one utterance at a time, and no empty targets.
        own = log_probs[None, i, : frames[i]], targets[None, i, : counts[i]].int()
        theirs = functional.forced_align(*own, blank=blank)
        torch.testing.assert_close([x[None, i, : frames[i]] for x in ours], list(theirs))
