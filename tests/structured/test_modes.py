"""Convolutions and csr_matmul under each of PyTorch's modes."""

import math

import pytest
import torch
from torch import func
from torch.autograd import functional

import torch_tropical as tt
from tests.support import convolutions, sparse_matrices
from tests.support.code_paths import OPS
from tests.support.structured import sum_of_terms

CASES = {
    "conv": convolutions.Case((2, 2, 3, 4), (4, 1, 2, 2), (1, 2), 1, has_bias=True),
    "channels last": convolutions.Case((1, 2, 3, 3), (2, 2, 2, 2), layouts=("channels_last",) * 2),
    "csr": sparse_matrices.Case([2, 1, 3], 4, 2, "distinct"),
    "csr batch": sparse_matrices.Case([2, 1, 3], 4, 2, "distinct", values_batch=(2,)),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(params=["max_plus", "max_times", "log"])
def semiring(request):
    return request.param


def prepared(case, semiring, device, dtype=torch.float64, seed=0, **options):
    operands = case.operands("normal", semiring, dtype, device, seed)
    return case.function(semiring, device, **options), [x for x in operands if x is not None]


def with_gradients(function, operands):
    leaves = [x.detach().requires_grad_() for x in operands]
    values = function(*leaves)
    return values, *torch.autograd.grad(values.square().sum(), leaves)


def test_gradcheck(device, case, semiring):
    function, operands = prepared(case, semiring, device)
    inputs = [x.requires_grad_() for x in operands]
    options = {"check_batched_grad": True, "fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


def test_hessians(device, case, semiring):
    function, operands = prepared(case, semiring, device)

    def loss(*inputs):
        return function(*inputs).sin().sum()

    every = tuple(range(len(operands)))
    expected = functional.hessian(loss, tuple(operands))
    if semiring == "log":
        addend = [] if len(operands) == 3 else [None]
        defined = functional.hessian(
            lambda *x: sum_of_terms(case.table(), *x, *addend).sin().sum(), tuple(operands)
        )
        torch.testing.assert_close(expected, defined)
    torch.testing.assert_close(func.hessian(loss, every)(*operands), expected)
    torch.testing.assert_close(func.jacrev(func.jacrev(loss, every), every)(*operands), expected)
    torch.testing.assert_close(functional.hessian(loss, tuple(operands), vectorize=True), expected)


def test_second_derivatives_tap_by_tap(device):
    with convolutions.tap_by_tap():
        test_hessians(device, CASES["conv"], "log")


def test_vmap_over_each_operand(device, case, semiring):
    function, operands = prepared(case, semiring, device)
    functions = [function, *(func.grad(lambda *x: function(*x).sin().sum(), i) for i in (0, 1))]
    if semiring != "log":
        functions.append(lambda *x: function(*x, return_indices=True).indices)
    for position in range(len(operands)):
        samples = [prepared(case, semiring, device, seed=seed)[1][position] for seed in range(3)]
        before, after = operands[:position], operands[position + 1 :]
        dims = *[None] * len(before), -1, *[None] * len(after)
        for each in functions:
            mapped = func.vmap(each, dims)(*before, torch.stack(samples, -1), *after)
            torch.testing.assert_close(
                mapped, torch.stack([each(*before, x, *after) for x in samples])
            )


def test_vmap_over_no_samples(device, case, semiring):
    function, operands = prepared(case, semiring, device)
    for position in 0, 1:
        dims = tuple(0 if i == position else None for i in range(len(operands)))
        empty = [x[None][:0] if dim == 0 else x for x, dim in zip(operands, dims, strict=True)]
        assert func.vmap(function, dims)(*empty).shape == (0, *function(*operands).shape)
        gradient = func.grad(lambda *x: function(*x).sum(), position)
        assert func.vmap(gradient, dims)(*empty).shape == empty[position].shape


@pytest.mark.parametrize("function", [tt.csr_matmul, OPS.csr_matmul])
def test_vmap_over_patterns(device, function, semiring):
    patterns = [sparse_matrices.pattern_of(x, 4, seed=x[0]) for x in ([2, 1, 3], [4, 0, 2])]
    offsets, columns = (torch.stack(x).to(device) for x in zip(*patterns, strict=True))
    values, dense = prepared(CASES["csr"], semiring, device)[1]

    def both(*pattern):
        gradient = func.grad(lambda x: function(*pattern, values, x, semiring).clamp(min=-9).sum())
        return function(*pattern, values, dense, semiring), gradient(dense)

    expected = [torch.stack(x) for x in zip(*map(both, offsets, columns), strict=True)]
    torch.testing.assert_close(list(func.vmap(both)(offsets, columns)), expected)


@pytest.mark.parametrize("channels_last", [False, True])
def test_opcheck_of_convolutions(device, channels_last):
    x, weight, c = prepared(CASES["conv"], "log", device, torch.float32)[1]
    check_operators("_conv", c, x, weight, [1, 2], [1, 0, 0, 1], [1, 1], channels_last)


@pytest.mark.parametrize("sparse_is_a", [False, True])
def test_opcheck_of_sparse_products(device, sparse_is_a):
    operands, pattern = prepared(CASES["csr"], "log", device)[1], CASES["csr"].pattern(device)
    arguments = (
        operands[1][0].clone(),
        *operands[:: 1 if sparse_is_a else -1],
        *pattern,
        sparse_is_a,
    )
    check_operators("_csr", *arguments)
    torch.library.opcheck(OPS._csr_with_columns, (*arguments, "min_plus"))
    torch.library.opcheck(OPS.csr_matmul.default, (*pattern, *operands))
    torch.library.opcheck(OPS.csr_matmul.indices, (*pattern, *operands, "max_min", True))


def check_operators(name, c, a, b, *pattern):
    def check(suffix, *arguments):
        operator = getattr(OPS, name + suffix).default
        torch.library.opcheck(operator, arguments)
        return operator(*arguments)

    product = *(x.requires_grad_() for x in (c, a, b)), *pattern
    check("", *product, "max_times")
    values, indices = check("_with_indices", None, *product[1:], "max_plus")
    grad = torch.ones_like(values)
    check("_backward", grad, grad, indices, a.detach(), b.detach(), *pattern)
    normalizers = check("_with_normalizers", *product, "log")[1]
    check("_weights", normalizers, a, b, None, None, grad, 1, "log", *pattern)


@pytest.mark.parametrize(
    ("backend", "semiring"),
    [("aot_eager", "max_times"), ("aot_eager", "log"), ("inductor", "max_plus")],
)
def test_compile(device, case, semiring, backend):
    function, operands = prepared(case, semiring, device)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    torch.testing.assert_close(
        with_gradients(compiled, operands), with_gradients(function, operands)
    )
    if backend == "aot_eager" and semiring != "log":
        results = [each(*operands, return_indices=True) for each in (compiled, function)]
        torch.testing.assert_close(*results)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = tt.nn.TropicalConv2d(2, 3, (3, 2), padding="same")
        self.erosion = tt.nn.Erosion2d(3, 3, temperature=0.5)

    def forward(self, x, row_offsets, columns, values):
        pixels = self.erosion(self.conv(x)).flatten(2).mT
        return tt.csr_matmul(row_offsets, columns, values, pixels, return_indices=True)


def test_export_with_dynamic_shapes(device, tmp_path):
    def inputs(shape, lengths):
        offsets, columns = sparse_matrices.pattern_of(lengths, math.prod(shape[2:]))
        tensors = torch.randn(shape), offsets, columns, torch.randn(len(columns))
        return tuple(x.to(device) for x in tensors)

    model, any_size = Model().to(device), torch.export.Dim.DYNAMIC
    shapes = [{0: any_size, 2: any_size, 3: any_size}, *[{0: any_size}] * 3]
    program = torch.export.export(model, inputs((4, 2, 5, 6), [2, 3, 4]), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    others = inputs((3, 2, 9, 40), [1, 0, 30, 2, 2])
    torch.testing.assert_close(
        torch.export.load(tmp_path / "model.pt2").module()(*others), model(*others)
    )


def test_autocast_gives_float32(device, case, semiring):
    function, operands = prepared(case, semiring, device, torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        values = function(operands[0], *(x.float() for x in operands[1:]))
    torch.testing.assert_close(values, function(*(x.float() for x in operands)), rtol=0, atol=0)


def test_inference_mode_and_meta_tensors(device, case, semiring):
    function, operands = prepared(case, semiring, device)
    expected = with_gradients(function, operands)
    with torch.inference_mode():
        assert torch.equal(function(*(x.clone() for x in operands)), expected[0])
    on_meta = with_gradients(case.function(semiring, "meta"), [x.to("meta") for x in operands])
    assert [x.shape for x in on_meta] == [x.shape for x in expected]


def test_temperature(device, case):
    function, operands = prepared(case, "log", device)
    cold, soft = (case.function("log", device, temperature=t) for t in (0, 0.3))
    hard = case.function("max_plus", device)
    torch.testing.assert_close(with_gradients(cold, operands), with_gradients(hard, operands))
    torch.testing.assert_close(soft(*operands), 0.3 * function(*(x / 0.3 for x in operands)))
    learned = torch.tensor(0.3, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda t: case.function("log", device, temperature=t)(*operands), learned
    )
    with pytest.raises(ValueError, match="Only 'log' has a temperature"):
        case.function("max_plus", device, temperature=1)(*operands)


@pytest.mark.cuda
def test_cuda_graphs_on_a_side_stream(case, semiring, either_mode):
    function, operands = prepared(case, semiring, "cuda")
    with_gradients(function, operands)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradients(function, operands)
    for seed in 1, 2:
        for x, fresh in zip(operands, prepared(case, semiring, "cuda", seed=seed)[1], strict=True):
            x.copy_(fresh)
        graph.replay()
        torch.testing.assert_close(results, with_gradients(function, operands))
