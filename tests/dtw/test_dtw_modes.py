"""dtw under each of PyTorch's modes."""

import math

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional

import torch_tropical as tt
from tests.support.code_paths import OPS
from tests.support.warping import enumerated, make_cost, with_gradient

both_temperatures = pytest.mark.parametrize("temperature", [0.0, 0.7])


def doubles(*shape, device="cpu", seed=0):
    return make_cost(shape, "signed", torch.float64, seed).to(device)


def losses(temperature):
    """Ours and its definition. The cube makes the factor of the gradient depend on the costs."""
    return (
        lambda x: (tt.dtw(x, [3, 2], [4, 3], temperature, band=1) ** 3).sum(),
        lambda x: sum(enumerated(m, temperature, 1) ** 3 for m in (x[0], x[1, :2, :3])),
    )


@both_temperatures
def test_gradcheck(device, temperature):
    def distances(cost):
        return tt.dtw(cost, [3, 2], None, temperature)

    cost = doubles(2, 3, 4, device=device).requires_grad_()
    assert torch.autograd.gradcheck(distances, cost, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(
        distances, cost, check_fwd_over_rev=True, check_batched_grad=True
    )


@both_temperatures
@pytest.mark.parametrize(
    "modes", ["f", "r", "ff", "fr", "rf", "rr", "fff", "ffr", "rfr", "frr", "rrr", "frrr", "rffr"]
)
def test_derivatives_of_every_order_and_mode(device, temperature, modes):
    def derivative(function, mode, seed):
        along = doubles(2, 3, 4, device=device, seed=seed)
        if mode == "f":
            return lambda x: func.jvp(function, (x,), (along,))[1]
        return lambda x: (func.grad(function)(x) * along).sum()

    results = []
    for function in losses(temperature):
        for seed, mode in enumerate(reversed(modes), 1):
            function = derivative(function, mode, seed)
        results.append(function(doubles(2, 3, 4, device=device)))
    torch.testing.assert_close(*results)


@both_temperatures
def test_hessians(device, temperature):
    cost, (ours, defined) = doubles(2, 3, 4, device=device), losses(temperature)
    expected = functional.hessian(defined, cost)
    torch.testing.assert_close(func.hessian(ours)(cost), expected)
    torch.testing.assert_close(func.jacrev(func.jacfwd(ours))(cost), expected)
    for outer in "reverse-mode", "forward-mode":
        actual = functional.hessian(ours, cost, vectorize=True, outer_jacobian_strategy=outer)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_derivatives_of_visits(device, transposed):
    def visits(cost, amounts):
        arguments = cost, None, None, 0.7, 1
        return OPS._dtw_visits(amounts, transposed, OPS._dtw_with_steps(*arguments)[1], *arguments)

    inputs = [doubles(1, 3, 4, device=device, seed=seed).requires_grad_() for seed in (0, 1)]
    assert torch.autograd.gradcheck(visits, inputs, check_forward_ad=True)


@both_temperatures
def test_nan_in_the_tangents_of_padding_and_forbidden_cells(device, temperature):
    cost, along = doubles(3, 4, 5, device=device), doubles(3, 4, 5, device=device, seed=1)
    cost[0, 3:], cost[1, 1, 2], cost[2, 2] = math.nan, math.inf, math.inf

    def derivatives(tangent):
        def distances(x):
            return tt.dtw(x, [3, 4, 4], None, temperature)

        def forward(function):
            return lambda x: func.jvp(function, (x,), (tangent,))[1]

        gradient = func.grad(lambda x: distances(x).sum())
        functions = forward(distances), forward(gradient), forward(forward(gradient))
        return [function(cost) for function in functions]

    expected = derivatives(along)
    torch.testing.assert_close(derivatives(along.where(cost.isfinite(), math.nan)), expected)
    assert not any(x[2].any() for x in expected)


@both_temperatures
def test_vmap(device, temperature):
    cost, lengths = doubles(2, 3, 4, 5, device=device), torch.tensor([[4, 1], [2, 3], [4, 4]])

    def distances(cost, lengths):
        return tt.dtw(cost, lengths, [5, 2], temperature)

    for function in distances, func.grad(lambda *given: distances(*given).sum()):
        expected = torch.stack([function(cost[:, i], lengths[i]) for i in range(3)])
        assert torch.equal(func.vmap(function, (1, 0))(cost, lengths), expected)
        expected = torch.stack([function(cost[:, 0], x) for x in lengths])
        assert torch.equal(func.vmap(function, (None, 0))(cost[:, 0], lengths), expected)


@both_temperatures
def test_lengths_out_of_range_that_cannot_be_read(device, temperature):
    cost = doubles(1, 40, 5, device=device).requires_grad_()
    lengths = torch.tensor([[0], [41], [-(2**63)], [2**63 - 1], [40]])
    distances = func.vmap(lambda x: tt.dtw(cost, x, None, temperature))(lengths)
    assert distances.isnan().flatten().tolist() == [True] * 4 + [False]
    (gradient,) = torch.autograd.grad(distances.sum(), cost)
    assert torch.equal(gradient, with_gradient(cost, temperature=temperature)[1])


@both_temperatures
def test_opcheck(device, temperature):
    cost = make_cost((2, 5, 4)).to(device).requires_grad_()
    arguments = cost, None, None, temperature, None
    padded = cost, torch.tensor([5, 2], device=device), None, temperature, 1
    torch.library.opcheck(OPS._dtw, padded)
    torch.library.opcheck(OPS._dtw_with_steps, arguments)
    steps = OPS._dtw_with_steps(*arguments)[1]
    grad = torch.ones(2, device=device, requires_grad=True)
    torch.library.opcheck(OPS._dtw_gradient, (grad, steps, *arguments))
    if temperature:
        amounts = doubles(2, 5, 4, device=device).requires_grad_()
        torch.library.opcheck(OPS._dtw_visits, (amounts, True, steps, *arguments))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(device, backend):
    def distances(cost, lengths, temperature, band):
        return tt.dtw(cost.mT, lengths, None, temperature, band)

    torch.compiler.reset()
    compiled = torch.compile(distances, fullgraph=True, dynamic=True, backend=backend)
    for shape, *options in ((2, 5, 6), 0.5, 2), ((3, 40, 35), 0.5, 2), ((3, 7, 4), 0, None):
        cost = make_cost(shape).to(device).requires_grad_()
        lengths = torch.arange(shape[0], device=device) + 2
        results = [function(cost, lengths, *options) for function in (compiled, distances)]
        assert torch.equal(*results)
        assert torch.equal(*(torch.autograd.grad(x.sum(), cost)[0] for x in results))


def test_forward_mode_inside_a_compiled_graph(device):
    def tangent(cost):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(cost, cost.cos())
            return forward_ad.unpack_dual(tt.dtw(dual, temperature=1)).tangent

    cost = doubles(2, 4, 5, device=device)
    torch.compiler.reset()
    expected = (with_gradient(cost, temperature=1)[1] * cost.cos()).sum((1, 2))
    compiled = torch.compile(tangent, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(cost), expected)


class Distances(torch.nn.Module):
    def forward(self, cost, lengths):
        return tt.dtw(cost, lengths, temperature=0.5, band=3)


def test_export_with_dynamic_shapes(device, tmp_path):
    batch, rows, columns = torch.export.dims("batch", "rows", "columns")
    program = torch.export.export(
        Distances(),
        (make_cost((2, 5, 6)).to(device), torch.tensor([5, 3])),
        dynamic_shapes=[(batch, rows, columns), (batch,)],
    )
    torch.export.save(program, tmp_path / "dtw.pt2")
    cost, lengths = make_cost((3, 40, 9)).to(device).requires_grad_(), torch.tensor([40, 1, 7])
    distances = torch.export.load(tmp_path / "dtw.pt2").module()(cost, lengths)
    expected = with_gradient(cost, lengths, temperature=0.5, band=3)
    torch.testing.assert_close((distances, *torch.autograd.grad(distances.sum(), cost)), expected)


def test_autocast_gives_float32(device):
    cost = make_cost((2, 9, 7), dtype=torch.bfloat16).to(device).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        results = tt.dtw(cost, temperature=1), OPS._dtw(cost, None, None, 1, None)
    expected, gradient = with_gradient(cost.float(), temperature=1)
    for distances in results:
        torch.testing.assert_close(distances, expected, rtol=0, atol=0)
        assert torch.equal(torch.autograd.grad(distances.sum(), cost)[0], gradient.bfloat16())


def test_inference_mode(device):
    cost = make_cost((2, 9, 7)).to(device).requires_grad_()
    with torch.inference_mode():
        made_inside = cost.clone()
        results = [tt.dtw(x, [9, 3]) for x in (cost, made_inside)]
    for distances in *results, tt.dtw(made_inside, [9, 3]):
        assert torch.equal(distances, tt.dtw(cost, [9, 3]))


@both_temperatures
def test_meta_tensors(temperature):
    cost = torch.empty(2, 9, 7, dtype=torch.float16, device="meta")
    results = with_gradient(cost, [9, 3], None, temperature)
    assert [(x.shape, x.dtype, x.is_meta) for x in results] == [
        (shape, cost.dtype, True) for shape in ((2,), cost.shape)
    ]


@pytest.mark.cuda
@both_temperatures
def test_cuda_graphs_on_a_side_stream(temperature):
    cost, lengths = make_cost((3, 100, 70)).cuda(), torch.tensor([100, 40, 7], device="cuda")
    with_gradient(cost, lengths, None, temperature)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradient(cost, lengths, None, temperature)
    for seed in 1, 2:
        cost.copy_(make_cost(cost.shape, seed=seed))
        lengths.copy_(lengths.roll(1))
        graph.replay()
        expected = with_gradient(cost, lengths, None, temperature)
        torch.testing.assert_close(results, expected, rtol=0, atol=0)
