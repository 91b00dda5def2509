"""The functions on sequences in each of PyTorch's modes, with bands, masks and the k best."""

import doctest
import io
import itertools
import math

import pytest
import torch
from torch import func

import torch_tropical as tt
from tests.matmul.test_log_modes import EVERY_MODE
from tests.support.alignments import make_transcripts, make_weights
from tests.support.sequences import assert_same, moved, textbook_sum
from tests.support.transitions import as_dense, in_form, make_patterned

MASK = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0]]).bool()


def every_score(emissions, dense, initial):
    """Of the paths through the steps that MASK keeps, with those paths as one-hot tensors."""
    for i, mask in enumerate(MASK):
        times = mask.nonzero()[:, 0].tolist()
        paths = torch.tensor(list(itertools.product(range(3), repeat=len(times))))
        marks = torch.zeros(len(paths), 4, 3, dtype=torch.float64)
        marks[:, times] = torch.nn.functional.one_hot(paths, 3).double()
        marks, paths = marks.to(emissions.device), paths.to(emissions.device)
        moves = dense.flatten().expand(len(paths), -1).gather(1, paths[:, :-1] * 3 + paths[:, 1:])
        first = initial.gather(0, paths[:, 0])
        yield (marks * emissions[i]).sum((1, 2)) + moves.sum(1) + first, marks


DEFINITIONS = {
    "log_partition": lambda scores, _: (scores - 5).exp().sum().log() + 5,
    "marginals": lambda scores, marks: (scores.softmax(0)[:, None, None] * marks).sum(0),
    "k_best": lambda scores, _: scores.topk(3).values,
}
FUNCTIONS = {
    "log_partition": tt.log_partition,
    "marginals": tt.marginals,
    "k_best": lambda *x, **options: tt.viterbi(*x, **options, k=3).scores,
}


@pytest.mark.parametrize("mode", EVERY_MODE)
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("marginals", "dense"),
        ("marginals", "gaps"),
        ("log_partition", "falling"),
        ("k_best", "gaps"),
    ],
)
def test_every_mode_of_differentiation(device, mode, name, form):
    given = moved(make_patterned((2, 4, 3), form, dtype=torch.float64), device)
    emissions = given["emissions"].nan_to_num()
    # The modes map the second argument, and hand it on with a dimension less.
    inputs = given["final"], torch.stack([emissions, emissions.cos()]), given["transitions"]

    def ours(initial, emissions, scores):
        emissions = emissions.reshape(-1, 2, 4, 3).sum(0)
        return FUNCTIONS[name](
            emissions, in_form(scores, form, 3), initial=initial, mask=MASK
        ).sin()

    def defined(initial, emissions, scores):
        each = every_score(
            emissions.reshape(-1, 2, 4, 3).sum(0), as_dense(scores, form, 3), initial
        )
        return torch.stack([DEFINITIONS[name](*x) for x in each]).sin()

    torch.testing.assert_close(EVERY_MODE[mode](ours, inputs), EVERY_MODE[mode](defined, inputs))


@pytest.mark.parametrize("sharing", ["shared", "by_batch", "by_both"])
@pytest.mark.parametrize("form", ["dense", "band", "gaps"])
def test_vmap_over_any_arguments(device, form, sharing):
    samples = [
        make_patterned((2, 4, 3), form, sharing, "normal", torch.float64, i) for i in range(3)
    ]
    stacks = [
        torch.stack([x[name] for x in samples], -1).nan_to_num().to(device)
        for name in ("emissions", "transitions", "final")
    ]
    stacks.append(torch.stack([MASK, ~MASK, MASK | True], -1).to(device))

    def loss(emissions, scores, final, mask):
        arguments, options = (emissions, in_form(scores, form, 3)), {"final": final, "mask": mask}
        best, paths = tt.viterbi(*arguments, **options, k=2)
        parts = best, tt.path_score(*arguments, paths[:, 1], **options)
        parts += tt.marginals(*arguments, **options), tt.log_partition(*arguments, **options)
        return sum(x.sin().sum() for x in parts)

    for dims in list(itertools.product([-1, None], repeat=4))[:-1]:
        tensors = [x if dim else x[..., 0] for x, dim in zip(stacks, dims, strict=True)]
        gradient = func.grad_and_value(loss, (0, 1, 2))
        gradients, values = func.vmap(gradient, dims)(*tensors)
        for i in range(3):
            own = [x[..., i] if dim else x for x, dim in zip(tensors, dims, strict=True)]
            torch.testing.assert_close((tuple(x[i] for x in gradients), values[i]), gradient(*own))
        leaves = [x.clone().requires_grad_() for x in tensors[:3]]
        summed = torch.autograd.grad(func.vmap(loss, dims)(*leaves, tensors[3]).sum(), leaves)
        for actual, each, dim in zip(summed, gradients, dims, strict=False):
            torch.testing.assert_close(actual, each.movedim(0, -1) if dim else each.sum(0))


def test_vmap_draws_samples(device):
    emissions = torch.eye(3, device=device).log()[:, None, None].expand(3, 2, 5, 3)
    draw = func.vmap(lambda x: tt.sample_paths(x, x.new_zeros(3, 3), 4), randomness="different")
    assert_same(draw(emissions), torch.arange(3)[:, None, None, None].expand(3, 4, 2, 5))


class Everything(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form = form

    def forward(self, emissions, scores, mask):
        arguments = emissions, in_form(scores, self.form, emissions.shape[2])
        best, paths = tt.viterbi(*arguments, mask=mask, k=2)
        samples = tt.sample_paths(1e6 * emissions, *arguments[1:], 2, mask=mask)
        floats = best, tt.path_score(*arguments, paths[:, 1], mask=mask)
        floats += tt.marginals(*arguments, mask=mask), tt.log_partition(*arguments, mask=mask)
        return floats, (paths, samples)

    def inputs(self, batch, time, device, seed=0):
        given = make_patterned((batch, time, 6), self.form, dtype=torch.float64, seed=seed)
        mask = (torch.rand(batch, time) < 0.7).index_fill(1, torch.tensor(1), True)
        emissions = torch.randn_like(given["emissions"])
        return tuple(x.to(device) for x in (emissions, given["transitions"], mask))


class Aligning(torch.nn.Module):
    def forward(self, scores, weights, targets, frames, counts):
        labels, of_labels = tt.forced_align(scores, targets, frames, counts)
        totals, paths = tt.monotonic_align(weights, frames, counts.clamp(min=1))
        return (of_labels, totals), (labels, paths)

    def inputs(self, batch, time, device, seed=0):
        scores, *rest = make_transcripts((batch, time, time // 2), seed=seed, classes=9)
        weights = make_weights((1, batch * time, time // 2), seed=seed)[0].view(batch, time, -1)
        return tuple(x.to(device) for x in (scores, weights, *rest))


MODELS = {form: Everything(form) for form in ("dense", "band", "gaps")} | {"aligning": Aligning()}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def step(model, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs[:2]]
    floats, integers = model(*leaves, *inputs[2:])
    return floats, integers, torch.autograd.grad(sum(x.sin().sum() for x in floats), leaves)


@each_model
@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(device, model, dynamic):
    torch.compiler.reset()
    backend = "aot_eager" if dynamic else "inductor"
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic, backend=backend)
    for turn, sizes in enumerate([(3, 10), (5, 15)][: 1 + dynamic]):
        inputs = model.inputs(*sizes, device)
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            torch.testing.assert_close(step(compiled, inputs), step(model, inputs))


@each_model
def test_export(device, model):
    example, inputs = model.inputs(3, 10, device), model.inputs(5, 15, device)
    sizes = [[torch.export.Dim.AUTO] * x.dim() for x in example]
    torch.export.save(
        torch.export.export(model, example, dynamic_shapes=sizes), file := io.BytesIO()
    )
    torch.testing.assert_close(step(torch.export.load(file).module(), inputs), step(model, inputs))


def test_a_band_is_an_argument_of_an_exported_program(device):
    class Decoder(torch.nn.Module):
        def forward(self, emissions, band):
            return tt.viterbi(emissions, band)

    emissions, values, _ = MODELS["gaps"].inputs(3, 10, device)
    program = torch.export.export(Decoder(), (emissions, in_form(values, "gaps", 6)))
    torch.export.save(program, file := io.BytesIO())
    other = emissions, in_form(-values, "gaps", 6)
    assert_same(torch.export.load(file).module()(*other), tt.viterbi(*other))


@each_model
def test_inference_mode_and_the_meta_device(device, model):
    inputs = model.inputs(3, 10, device)
    expected = step(model, inputs)[:2]
    with torch.inference_mode():
        torch.testing.assert_close(model(*(x.clone() for x in inputs)), expected)
    on_meta = model(*(x.to("meta") for x in inputs))
    for actual, own in zip(*(itertools.chain(*x) for x in (on_meta, expected)), strict=True):
        assert (actual.shape, actual.dtype) == (own.shape, own.dtype)


@each_model
def test_a_default_device_and_dtype_change_nothing(device, model):
    inputs = model.inputs(3, 10, device)
    expected = step(model, inputs)
    torch.set_default_dtype(torch.float16)
    try:
        with torch.device("meta"):
            actual = step(model, inputs)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(actual, expected)


@each_model
def test_deterministic_mode_repeats_itself(device, model, either_mode):
    inputs = model.inputs(40, 60, device)
    compare = (
        assert_same if torch.are_deterministic_algorithms_enabled() else torch.testing.assert_close
    )
    compare(step(model, inputs), step(model, inputs))


@pytest.mark.cuda
@each_model
def test_a_cuda_graph(model):
    inputs, graph = model.inputs(3, 300, "cuda"), torch.cuda.CUDAGraph()
    step(model, inputs)
    with torch.cuda.graph(graph):
        results = step(model, inputs)
    for seed in 1, 2:
        torch._foreach_copy_(inputs, model.inputs(3, 300, "cuda", seed))
        graph.replay()
        torch.testing.assert_close(results, step(model, inputs))


def test_a_masked_sequence_that_cannot_be_read_is_nan(device):
    emissions, transitions = torch.zeros(2, 4, 3, device=device), torch.zeros(3, 3, device=device)
    masks = (MASK & torch.tensor([[True], [False]]))[None].to(device)

    def results(mask):
        functions = tt.viterbi, tt.log_partition, tt.marginals
        return [function(emissions, transitions, mask=mask) for function in functions]

    (scores, paths), totals, marginals = func.vmap(results)(masks)
    assert scores.isnan().tolist() == totals.isnan().tolist() == [[False, True]]
    assert (paths[0, 1] == -1).all()
    assert not marginals[0, 1].any()


def test_tangents_of_forbidden_entries_may_be_nan(device):
    """As are those of the logarithm of a probability of 0."""
    inputs = moved(make_patterned((4, 6, 3), "dense", "shared", "forbidden", torch.float64), device)
    *tensors, lengths = inputs.values()
    clean = tuple(torch.rand_like(x).where(x > -math.inf, 0) for x in tensors)
    tangents = tuple(x.where(x != 0, math.nan) for x in clean)

    def ours(emissions, transitions, initial, final):
        return tt.log_partition(
            emissions, transitions, initial=initial, final=final, lengths=lengths
        )

    expected = func.jvp(lambda *x: textbook_sum(*x, lengths), tuple(tensors), clean)
    torch.testing.assert_close(func.jvp(ours, tuple(tensors), tangents), expected)


PUBLIC = [tt.Banded, tt.viterbi, tt.path_score, tt.log_partition, tt.marginals, tt.sample_paths]


@pytest.mark.parametrize("public", [*PUBLIC, tt.forced_align, tt.monotonic_align, tt.nn.CRF])
def test_the_example_in_the_docstring(public):
    names = {"torch": torch, "tt": tt}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
