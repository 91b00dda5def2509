"""The CRF layer, beside pytorch-crf and beside all taggings."""

import io
import itertools
import math

import pytest
import torch
from torch import func

import torch_tropical as tt

ALLOWED = {
    "allowed": torch.tensor([[1, 1, 0], [1, 1, 1], [1, 0, 1]]).bool(),
    "allowed_start": torch.tensor([1, 1, 0]).bool(),
    "allowed_end": torch.tensor([1, 0, 1]).bool(),
}


def make_batch(shape, device, batch_first=True, dtype=torch.float64):
    torch.manual_seed(0)
    batch, time, tags = shape
    lengths = torch.randint(1, time + 1, (batch, 1))
    tensors = torch.randn(shape, dtype=dtype), torch.randint(tags, shape[:2]), torch.arange(time)
    tensors = *tensors[:2], tensors[2] < lengths
    return [(x if batch_first else x.transpose(0, 1).contiguous()).to(device) for x in tensors]


def with_gradients(layer, emissions, *others, **options):
    leaves = [emissions.detach().requires_grad_(), *layer.parameters()]
    likelihood = layer(leaves[0], *others, **options)
    return likelihood, torch.autograd.grad(
        likelihood.square().sum(), leaves, materialize_grads=True
    )


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [(3, 1, 2), (5, 9, 4), (6, 40, 37), (2, 12, 70)], ids=str)
def test_it_replaces_pytorch_crf(device, shape, batch_first):
    theirs = pytest.importorskip("torchcrf").CRF(shape[2], batch_first).to(device).double()
    ours = tt.nn.CRF(shape[2], batch_first).to(device).double()
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    emissions, tags, mask = make_batch(shape, device, batch_first)
    for own_mask, reduction in itertools.product(
        [mask, None], ["none", "sum", "mean", "token_mean"]
    ):
        # Its own default mask is of a dtype that torch.where no longer takes.
        their_mask = torch.ones_like(mask) if own_mask is None else mask
        torch.testing.assert_close(
            with_gradients(ours, emissions, tags, own_mask, reduction),
            with_gradients(theirs, emissions, tags, their_mask, reduction),
        )
    assert ours.decode(emissions, mask.byte()) == theirs.decode(emissions, mask)


def test_the_same_seed_gives_the_parameters_of_pytorch_crf():
    states = []
    for layer in tt.nn.CRF, pytest.importorskip("torchcrf").CRF:
        torch.manual_seed(0)
        states.append(layer(4).state_dict())
    torch.testing.assert_close(*states)


def test_constraints_and_holes_match_all_taggings(device):
    layer = tt.nn.CRF(3, **ALLOWED).to(device).double()
    assert set(layer.state_dict()) == {"start_transitions", "end_transitions", "transitions"}
    emissions = torch.randn(5, 1, 3, dtype=torch.float64, device=device)
    mask = torch.tensor([0, 1, 1, 0, 1], device=device).bool()[:, None]
    emissions[~mask] = math.nan
    scores = {}
    for tags in itertools.product(range(3), repeat=3):
        steps = tags[:-1], tags[1:]
        is_allowed = ALLOWED["allowed_start"][tags[0]] & ALLOWED["allowed_end"][tags[-1]]
        if is_allowed and ALLOWED["allowed"][steps].all():
            score = layer.start_transitions[tags[0]] + layer.end_transitions[tags[-1]]
            scores[tags] = (
                score + layer.transitions[steps].sum() + emissions[[1, 2, 4], 0, tags].sum()
            )
    total, expected = torch.stack(list(scores.values())).logsumexp(0), torch.zeros_like(emissions)
    for tags in itertools.product(range(3), repeat=3):
        padded = torch.tensor([[-100, *tags[:2], -100, tags[2]]], device=device).T
        likelihood = scores.get(tags, total - math.inf) - total
        torch.testing.assert_close(layer(emissions, padded, mask), likelihood)
        expected[[1, 2, 4], 0, tags] += likelihood.exp()
    torch.testing.assert_close(layer.marginals(emissions, mask), expected)
    ranked = [list(tags) for tags in sorted(scores, key=scores.get, reverse=True)]
    assert layer.decode(emissions, mask) == ranked[:1]
    assert layer.decode(emissions, mask, k=30) == [ranked]


def test_a_sequence_that_the_constraints_exclude(device):
    only_first, only_last = torch.eye(2).bool()
    layer = tt.nn.CRF(2, True, allowed_start=only_first, allowed_end=only_last).to(device)
    emissions, tags = torch.zeros(1, 1, 2, device=device), torch.zeros(1, 1, device=device).long()
    assert (layer.decode(emissions), layer.decode(emissions, k=2)) == ([[]], [[]])
    likelihood, gradients = with_gradients(layer, emissions, tags)
    assert likelihood == -math.inf
    assert not any(x.any() for x in gradients)


def test_float32_keeps_a_likelihood_near_zero(device):
    """It is the difference of two sums that are a million times its size."""
    layer = tt.nn.CRF(3, True).to(device)
    emissions, tags, _ = make_batch((1, 2000, 3), device, dtype=torch.float32)
    emissions = emissions + 100 + 15 * torch.nn.functional.one_hot(tags, 3)
    likelihood = layer(emissions, tags)
    assert -0.1 < likelihood < 0
    assert likelihood.item() == pytest.approx(layer.double()(emissions.double(), tags).item(), 1e-6)


def test_autocast(device):
    layer = tt.nn.CRF(4, True).to(device)
    emissions, tags, mask = make_batch((3, 6, 4), device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        likelihood = layer(emissions, tags, mask)
    torch.testing.assert_close(likelihood, layer(emissions.float(), tags, mask))


def test_gradcheck_in_every_mode(device, either_mode):
    layer = tt.nn.CRF(3, **ALLOWED).to(device).double()
    emissions, tags, mask = make_batch((3, 4, 3), device, batch_first=False)
    names, others = dict(layer.named_parameters()), (tags * 0, mask.flip(0), "none")

    def likelihoods(emissions, *parameters):
        own = dict(zip(names, parameters, strict=True))
        return func.functional_call(layer, own, (emissions, *others))

    leaves = [x.detach().requires_grad_() for x in (emissions, *names.values())]
    options = {"check_batched_grad": True, "nondet_tol": 1e-14}
    assert torch.autograd.gradcheck(likelihoods, leaves, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(likelihoods, leaves, check_fwd_over_rev=True, **options)


def test_gradients_of_each_sample(device):
    layer = tt.nn.CRF(4, True).to(device).double()
    tensors = [x[:, None] for x in make_batch((3, 6, 4), device)]
    gradient = func.grad(lambda parameters, *x: func.functional_call(layer, parameters, x))
    parameters = dict(layer.named_parameters())
    actual = func.vmap(gradient, (None, 0, 0, 0))(parameters, *tensors)
    for i, sample in enumerate(zip(*tensors, strict=True)):
        expected = torch.autograd.grad(layer(*sample), list(parameters.values()))
        torch.testing.assert_close([x[i] for x in actual.values()], list(expected))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(device, backend):
    torch.compiler.reset()
    layer = tt.nn.CRF(3, allowed=ALLOWED["allowed"]).to(device).double()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for turn, shape in enumerate([(4, 6, 3), (5, 9, 3)]):
        emissions, tags, mask = make_batch(shape, device, batch_first=False)
        inputs = emissions, tags.clamp(max=1), mask.flip(0)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            actual = with_gradients(compiled, *inputs, reduction="token_mean")
        torch.testing.assert_close(actual, with_gradients(layer, *inputs, reduction="token_mean"))


def test_export(device):
    layer = tt.nn.CRF(3, True).to(device).double()
    sizes = dict(enumerate(torch.export.dims("batch", "time")))
    example, inputs = make_batch((4, 6, 3), device), make_batch((5, 9, 3), device)
    program = torch.export.export(layer, tuple(example), dynamic_shapes=[sizes] * 3)
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(file).module()
    torch.testing.assert_close(with_gradients(loaded, *inputs), with_gradients(layer, *inputs))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"emissions": torch.zeros(4, 2, 5)}, "emissions has shape .* the 3 tags"),
        ({"tags": torch.zeros(2, 4).long()}, r"tags has shape \[2, 4\]"),
        ({"tags": torch.full((4, 2), 3)}, "tags holds 3, but must be from 0 to 2"),
        ({"tags": torch.full((4, 2), -100)}, "tags holds -100"),
        ({"tags": torch.full((4, 2), -1)}, "tags holds -1"),
        ({"mask": torch.ones(4)}, r"mask has shape \[4\]"),
        ({"mask": torch.tensor([[1, 0]] * 4)}, "mask keeps no step of sequence 1"),
        ({"reduction": "max"}, "reduction"),
    ],
)
def test_errors(changes, message):
    arguments = {"emissions": torch.zeros(4, 2, 3), "tags": torch.zeros(4, 2).long()}
    with pytest.raises(ValueError, match=message):
        tt.nn.CRF(3)(**arguments | changes)


@pytest.mark.parametrize(
    "changes", [{"num_tags": 0}, {"allowed": torch.ones(3, 3)}, {"allowed_end": [True, False]}]
)
def test_errors_of_the_constructor(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        tt.nn.CRF(**{"num_tags": 3} | changes)


@pytest.mark.parametrize("assign", [False, True])
def test_constraints_outlast_the_meta_device(device, assign):
    allowed, emissions = torch.ones(9, 9).triu().bool().T, torch.randn(7, 3, 9, device=device)
    expected = tt.nn.CRF(9, allowed=allowed, allowed_end=allowed[0]).to(device)
    with torch.device("meta"):
        crf = tt.nn.CRF(9, allowed=allowed, allowed_end=allowed[0].tolist())
        without_entries = tt.nn.CRF(9, allowed=torch.ones(9, 9).bool())
    assert crf.marginals(emissions.to("meta")).is_meta
    (crf if assign else crf.to_empty(device=device)).load_state_dict(
        expected.state_dict(), assign=assign
    )
    assert torch.equal(crf.marginals(emissions), expected.marginals(emissions))
    with pytest.raises(RuntimeError, match="made on the meta device"):
        without_entries.to_empty(device=device)
