"""Derivatives, transforms, tracing and autocast."""

import io
import itertools
import math

import pytest
import torch
from torch import func

import torch_tropical as tt
from benchmarks.memory import scratch_bytes
from tests.support.sequences import SHARINGS, assert_same, make_sequences, moved, textbook

NAMES = "emissions", "transitions", "initial", "final", "lengths"


def decode(*tensors):
    return tt.viterbi(**dict(zip(NAMES, tensors, strict=False)))


def reference(*tensors):
    return textbook(**dict(zip(NAMES, tensors, strict=False)))


def tensors_on(device, *args, **kwargs):
    return list(moved(make_sequences(*args, **kwargs), device).values())


def with_gradients(function, tensors):
    leaves = [x.detach().requires_grad_() for x in tensors[:4]]
    scores, paths = function(*leaves, *tensors[4:])
    weights = torch.arange(1, len(scores) + 1).to(scores)
    return scores, paths, torch.autograd.grad(scores, leaves, weights, materialize_grads=True)


@pytest.mark.parametrize("kind", ["normal", "forbidden", "not_finite"])
@pytest.mark.parametrize("sharing", SHARINGS)
def test_gradients(device, dtype, sharing, kind):
    for shape in (12, 6, 3), (3, 1, 4):
        tensors = tensors_on(device, shape, sharing, kind, dtype)
        expected = with_gradients(reference, [x.cpu() for x in tensors])
        assert_same(with_gradients(decode, tensors), expected)


def test_half_precision_gradients_are_summed_in_float32(device):
    transitions = torch.zeros(1, 1, dtype=torch.bfloat16, device=device, requires_grad=True)
    tt.viterbi(transitions.new_zeros(1, 1025, 1), transitions).scores.backward()
    assert transitions.grad.item() == 1024


def test_transitions_are_never_expanded(device):
    tensors = tensors_on(device, (16, 65, 64))
    assert scratch_bytes(lambda: with_gradients(decode, tensors), device) < 8 * tensors[0].nbytes
    expanded = tensors[1].expand(2, 16, 64, 64, 64)
    mapped = func.vmap(decode, (None, 0))
    assert scratch_bytes(lambda: mapped(tensors[0], expanded), device) < 8 * tensors[0].nbytes


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd, func.hessian])
def test_torch_func(device, transform):
    *tensors, lengths = tensors_on(device, (2, 3, 2), "by_time", dtype=torch.float64)

    def derivatives(function):
        return transform(lambda *x: function(*x, lengths)[0] ** 2, (0, 1, 2, 3))(*tensors)

    torch.testing.assert_close(derivatives(decode), derivatives(reference))


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorized_hessian(device, strategy):
    *tensors, lengths = tensors_on(device, (2, 3, 2), "by_time", dtype=torch.float64)

    def hessian(function):
        return torch.autograd.functional.hessian(
            lambda *x: function(*x, lengths)[0].square().sum(),
            tuple(tensors),
            vectorize=True,
            outer_jacobian_strategy=strategy,
        )

    expected = func.hessian(lambda *x: reference(*x, lengths)[0].square().sum(), (0, 1, 2, 3))
    torch.testing.assert_close(hessian(decode), expected(*tensors))


def test_gradcheck_in_both_modes_and_twice(device):
    tensors = tensors_on(device, (2, 3, 2), dtype=torch.float64)[:4]
    leaves = [x.nan_to_num().requires_grad_() for x in tensors]
    assert torch.autograd.gradcheck(lambda *x: decode(*x)[0], leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda *x: decode(*x)[0] ** 2, leaves)


@pytest.mark.parametrize("states", [3, 40])
@pytest.mark.parametrize("sharing", ["shared", "by_both"])
def test_vmap_over_any_arguments(device, sharing, states):
    samples = [tensors_on(device, (2, 4, states), sharing, seed=seed) for seed in range(3)]
    stacks = [torch.stack(x, -1).nan_to_num() for x in zip(*samples, strict=True)]
    for dims in list(itertools.product([-1, None], repeat=5))[:-1]:
        tensors = [x if dim else x[..., 0] for x, dim in zip(stacks, dims, strict=True)]

        def one_by_one(*tensors, dims=dims):
            pairs = list(zip(tensors, dims, strict=True))
            results = [reference(*[x[..., i] if dim else x for x, dim in pairs]) for i in range(3)]
            return [torch.stack(x) for x in zip(*results, strict=True)]

        expected = with_gradients(lambda *x: [y.flatten(0, 1) for y in one_by_one(*x)], tensors)
        mapped = func.vmap(decode, dims)
        assert_same([y.flatten(0, 1) for y in mapped(*tensors)], expected[:2])
        actual = with_gradients(lambda *x, f=mapped: [y.flatten(0, 1) for y in f(*x)], tensors)
        assert_same(actual, expected)


def test_nested_vmap_of_grad(device):
    emissions, transitions = torch.randn(2, 4, 5, 3).to(device), torch.randn(3, 3, 3).to(device)
    gradient = func.grad(lambda *x: decode(*x).scores.sum(), 1)
    actual = func.vmap(func.vmap(gradient, (None, 0)), (0, None))(emissions, transitions)
    expected = [torch.stack([gradient(x, y) for y in transitions]) for x in emissions]
    assert_same(actual, torch.stack(expected))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(device, dynamic):
    torch.compiler.reset()
    backend = "aot_eager" if dynamic else "inductor"
    compiled = torch.compile(decode, fullgraph=True, dynamic=dynamic, backend=backend)
    for turn, shape in enumerate([(3, 6, 4), (5, 9, 7)][: 1 + dynamic]):
        tensors = tensors_on(device, shape, "by_time", "forbidden")
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            assert_same(with_gradients(compiled, tensors), with_gradients(reference, tensors))


def test_an_exported_program_is_saved_and_has_gradients(device):
    class Decoder(torch.nn.Module):
        def forward(self, emissions, transitions, initial, final, lengths):
            return decode(emissions, transitions, initial, final, lengths)

    batch, time = torch.export.Dim("batch"), torch.export.Dim("time", min=3)
    sizes = {0: batch, 1: time}, None, {0: batch}, None, {0: batch}
    example = tuple(tensors_on(device, (3, 6, 4)))
    torch.export.save(
        torch.export.export(Decoder(), example, dynamic_shapes=sizes), file := io.BytesIO()
    )
    module, tensors = torch.export.load(file).module(), tensors_on(device, (5, 9, 4))
    assert isinstance(module(*tensors), tt.ScoresAndPaths)
    assert_same(with_gradients(module, tensors), with_gradients(reference, tensors))


def test_meta_and_inference_mode(device):
    scores, paths = decode(*tensors_on("meta", (3, 6, 4)))
    assert (scores.shape, paths.shape, paths.dtype) == ((3,), (3, 6), torch.int64)
    with torch.inference_mode():
        tensors = tensors_on(device, (3, 6, 4))
        assert_same(decode(*tensors), reference(*tensors))


def test_autocast_widens_half_precision(device):
    emissions, transitions, initial, *rest = tensors_on(device, (3, 6, 4), dtype=torch.bfloat16)
    tensors = emissions, transitions.expand(3, 5, 4, 4), initial.float(), *rest
    expected = with_gradients(lambda x, *rest: reference(x.float(), *rest), tensors)
    with torch.autocast(device, torch.bfloat16):
        assert_same(decode(*tensors), expected[:2])
        assert_same(with_gradients(decode, tensors), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("states", [5, 50, 500])
def test_cuda_graph(states):
    tensors, fresh = (tensors_on("cuda", (3, 6, states), seed=seed) for seed in (0, 1))
    decode(*tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = decode(*tensors)
    scores, paths = reference(*fresh)
    fresh[4][0], scores[0], paths[0] = 7, math.nan, -1
    torch._foreach_copy_(tensors, fresh)
    graph.replay()
    assert_same(result, (scores, paths))


def test_trainable_transitions_export_with_a_dynamic_time(device):
    class Crf(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.transitions = torch.nn.Parameter(torch.randn(3, 3))

        def forward(self, emissions):
            return tt.viterbi(emissions, self.transitions)

    torch.manual_seed(0)
    crf, example = Crf().to(device), torch.randn(2, 5, 3, device=device)
    exported = torch.export.export(crf, (example,), dynamic_shapes=({1: torch.export.Dim("T")},))
    for time in 2, 9:
        emissions = torch.randn(2, time, 3, device=device)
        torch.testing.assert_close(exported.module()(emissions), crf(emissions))
