"""Sums over paths, beside loops in PyTorch, pytorch-crf, F.ctc_loss and hmmlearn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, func
from torch.nn.functional import ctc_loss

import torch_tropical as tt
from benchmarks.contenders import OURS
from benchmarks.measure import Record
from benchmarks.sequence_case import LOOP, SequenceCase, check_all_agree, one_thread
from tests.support.alignments import ctc_likelihood

BOTH = "with gradients"
Shape = tuple[int, int, int]


def plain_loop(emissions: Tensor, transitions: Tensor) -> Tensor:
    alpha, *later = emissions.unbind(1)
    for emission in later:
        alpha = (alpha[:, :, None] + transitions).logsumexp(1) + emission
    return alpha.logsumexp(1)


def _gradients(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
    leaves = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*leaves).sum(), leaves)


def _timed(case: SequenceCase, modes: dict[str, dict], device: str) -> Record:
    for calls in modes.values():
        check_all_agree(calls, 5e-2)  # The loops drift in float32.
    return case.timed(modes, device)


def partition(shape: Shape, device: str) -> Record:
    case = SequenceCase(shape, semiring="log")
    tensors, functions = case.tensors(device), {OURS: tt.log_partition, LOOP: plain_loop}
    modes = {
        "values": {name: partial(f, *tensors) for name, f in functions.items()},
        BOTH: {name: partial(_gradients, f, *tensors) for name, f in functions.items()},
    }
    return _timed(case, modes, device)


def likelihood_by_real_products(layer: torch.nn.Module, emissions: Tensor, tags: Tensor) -> Tensor:
    """The quickest loop that PyTorch allows. It underflows where scores lie far apart."""
    score = emissions.gather(2, tags[..., None]).sum()
    score = score + layer.transitions[tags[:, :-1], tags[:, 1:]].sum()
    score = score + (layer.start_transitions[tags[:, 0]] + layer.end_transitions[tags[:, -1]]).sum()
    first, *later = emissions.exp().unbind(1)
    alpha, weights, scales = first * layer.start_transitions.exp(), layer.transitions.exp(), []
    for emission in later:
        scales.append(alpha.sum(1, keepdim=True))
        alpha = (alpha / scales[-1]) @ weights * emission
    return score - torch.cat(scales).log().sum() - (alpha @ layer.end_transitions.exp()).log().sum()


def crf(shape: Shape, device: str) -> Record:
    case = SequenceCase(shape, semiring="log", data="CRF")
    emissions = case.tensors(device)[0].requires_grad_()
    tags = torch.randint(shape[2], shape[:2], device=device)
    ours = tt.nn.CRF(shape[2], batch_first=True).to(device)

    def step(likelihood: Callable[..., Tensor], layer: torch.nn.Module) -> tuple[Tensor, ...]:
        return torch.autograd.grad(likelihood(emissions, tags), [emissions, *layer.parameters()])

    calls = {
        OURS: partial(step, ours, ours),
        "loop of real products": partial(step, partial(likelihood_by_real_products, ours), ours),
    }
    if find_spec("torchcrf") and shape[1] * shape[2] ** 2 < 10**6:  # It stores every term.
        from torchcrf import CRF

        theirs = CRF(shape[2], batch_first=True).to(device)
        theirs.load_state_dict(ours.state_dict())
        calls["pytorch-crf"] = partial(step, partial(theirs, mask=tags >= 0), theirs)
    gradient = func.grad(lambda own, x: func.functional_call(ours, own, (x, tags)), (0, 1))
    parameters = {name: x.detach() for name, x in ours.named_parameters()}
    under_func = {OURS: lambda: gradient(parameters, emissions.detach())}
    return _timed(case, {BOTH: calls, "torch.func.grad": under_func}, device)


def loss_on_marginals(shape: Shape, device: str) -> Record:
    case = SequenceCase(shape, semiring="log", data="loss on the marginals")
    tensors = case.tensors(device)

    def by_loop(emissions: Tensor, transitions: Tensor) -> Tensor:
        total = plain_loop(emissions, transitions).sum()
        return torch.autograd.grad(total, emissions, create_graph=True)[0]

    calls = {
        name: partial(_gradients, lambda *x, f=f: f(*x).square(), *tensors)
        for name, f in {OURS: tt.marginals, LOOP: by_loop}.items()
    }
    return _timed(case, {BOTH: calls}, device)


def ctc(shape: Shape, device: str) -> Record:
    """The time includes gathering the emissions, but not making the band from the targets."""
    (batch, frames, labels), classes = shape, 32
    torch.manual_seed(0)
    logits = torch.randn(batch, frames, classes, device=device)
    targets = torch.randint(1, classes, (batch, labels), device=device)
    lengths = torch.full((batch,), frames), torch.full((batch,), labels)
    likelihood = ctc_likelihood(targets, lengths[0], lengths[1].to(device))

    def ours(x: Tensor) -> Tensor:
        return -likelihood(x.log_softmax(2))

    def theirs(x: Tensor) -> Tensor:
        return ctc_loss(x.log_softmax(2).transpose(0, 1), targets, *lengths, reduction="none")

    calls = {OURS: partial(_gradients, ours, logits)}
    check_all_agree(calls | {"F.ctc_loss": partial(_gradients, theirs, logits.double())}, 1e-4)
    calls["F.ctc_loss"] = partial(_gradients, theirs, logits)
    case = SequenceCase(shape, "band of 3", semiring="log", data="CTC")
    return case.timed({BOTH: calls}, device)


def posteriors(shape: Shape, device: str) -> Record:
    case = SequenceCase(shape, dtype="float64", semiring="log", data="marginals")
    emissions, transitions = case.tensors(device)
    transitions = transitions.log_softmax(1)
    calls = {OURS: lambda: tt.marginals(emissions, transitions)[0]}
    if device == "cpu" and find_spec("hmmlearn"):
        from hmmlearn.base import BaseHMM

        class Given(BaseHMM):
            def _compute_log_likelihood(self, scores: Sequence[float]) -> Sequence[float]:
                return scores

        model = Given(shape[2], implementation="scaling")
        model.transmat_, model.startprob_ = transitions.exp().numpy(), [1 / shape[2]] * shape[2]
        calls["hmmlearn"] = lambda: torch.from_numpy(model.predict_proba(emissions[0].numpy()))
    check_all_agree(calls, 1e-9)
    return case.timed({"values": calls}, device)


def partitions(device: str) -> Iterator[Record]:
    # The loop's backward pass stores every term.
    large = (32, 256, 1024) if device == "cuda" else (8, 32, 512)
    for shape in (64, 512, 32), (64, 5120, 32), large, (1024, 32, 9), (1, 2000, 2):
        yield partition(shape, device)
    with one_thread():
        yield from (crf(shape, device) for shape in [(32, 256, 37), (32, 2560, 37), (32, 256, 200)])
        yield loss_on_marginals((32, 256, 37), device)
        yield from (ctc((32, frames, 100), device) for frames in (500, 5000))
        for shape in (1, 100_000, 2), (1, 100_000, 8), (1, 1_000_000, 8):
            yield posteriors(shape, device)
