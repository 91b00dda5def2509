"""The log semiring in every mode of PyTorch, beside the eager expression."""

import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

import torch_tropical as tt
from tests.matmul.test_modes import ALL, MODES, by_rows, total
from tests.support.code_paths import OPS, forcing
from tests.support.eager import WAYS_IN, Eager, random_inputs
from tests.torch.test_compile import step

HIGHER_MODES = {
    "jacfwd_twice": lambda f, x: by_rows(func.jacfwd(func.jacfwd(total(f), ALL), ALL)(*x)),
    "jacrev_twice": lambda f, x: by_rows(func.jacrev(func.jacrev(total(f), ALL), ALL)(*x)),
    "jacrev_of_jacfwd": lambda f, x: by_rows(func.jacrev(func.jacfwd(total(f), ALL), ALL)(*x)),
    "third_order": lambda f, x: func.jacfwd(func.hessian(total(f), 2), 1)(*x),
    "hvp": lambda f, x: torch.autograd.functional.hvp(total(f), x, x),
}
EVERY_MODE = MODES | HIGHER_MODES


class Model(torch.nn.Module):
    def __init__(self, *ways):
        super().__init__()
        self.ways = ways or tuple(WAYS_IN.values())

    def forward(self, c, a, b):
        return [
            x for way in self.ways for x in (way.matmul(a, b, "log"), way.addmm(c, a, b, "log"))
        ]


def assert_step_is_right(model, inputs):
    torch.testing.assert_close(step(model, inputs), step(Model(Eager, Eager), inputs))


@pytest.mark.parametrize("mode", EVERY_MODE)
def test_mode_matches_eager(device, mode, way):
    def through(way):
        def model(*inputs):
            plain, with_addend = Model(way)(*inputs)
            return (plain + 2 * with_addend).sin()

        return EVERY_MODE[mode](model, random_inputs(device))

    with forcing(device, {"sums": "factored"} if way is tt else {}):
        actual = through(way)
    torch.testing.assert_close(actual, through(Eager))
    assert all(x.any() for x in tree_leaves(actual))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("names", ["a", "b", "c", "ab", "ac", "bc"])
def test_only_some_inputs_of_addmm_need_gradients(device, names, create_graph):
    inputs = dict(zip("cab", random_inputs(device), strict=True))
    leaves = [inputs[name].requires_grad_() for name in names]

    def through(way):
        values = way.addmm(*inputs.values(), "log")
        return torch.autograd.grad(values.sum(), leaves, create_graph=create_graph)

    torch.testing.assert_close(through(tt), through(Eager))


def test_gradcheck_with_a_row_of_zeros_and_one_tensor_twice(device):
    a = torch.randn(3, 3, dtype=torch.float64, device=device, requires_grad=True)
    mask = a.new_tensor([[0, 0, 0], [-torch.inf] * 3, [0, -torch.inf, 0]])

    def model(a):
        return tt.addmm(a + mask, a + mask, a, "log").exp() + tt.matmul(a, a, "log")

    assert torch.autograd.gradcheck(model, a, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(model, a, check_fwd_over_rev=True, check_batched_grad=True)


@pytest.mark.parametrize(
    "shapes", [((), (4,), (4,)), ((3,), (3, 4), (4,)), ((5,), (4,), (2, 4, 5))]
)
def test_vmap_over_any_arguments(device, shapes):
    stacks = [torch.randn(*shape, 3, dtype=torch.float64, device=device) for shape in shapes]
    for dims in list(itertools.product([-1, None], repeat=3))[:-1]:
        inputs = [stack if dim else stack[..., 0] for stack, dim in zip(stacks, dims, strict=True)]

        def results(way, dims=dims, inputs=inputs):
            def model(*x):
                return way.addmm(*x, "log").sin().sum()

            def derivatives(*x):
                return func.grad(model, ALL)(*x), func.jvp(model, x, tuple(y.cos() for y in x))

            return func.vmap(derivatives, dims)(*inputs)

        torch.testing.assert_close(results(tt), results(Eager))


def test_one_dynamic_graph_serves_every_shape(device):
    torch.compiler.reset()
    compiled = torch.compile(Model(), fullgraph=True, dynamic=True)
    assert_step_is_right(compiled, random_inputs(device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_step_is_right(compiled, random_inputs(device, 7, 9, 6))


@pytest.mark.cuda
def test_reduced_overhead():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(Model(), fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_step_is_right(compiled, random_inputs("cuda", seed=seed))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.cuda
def test_a_cuda_graph_repairs_what_it_was_not_captured_on():
    inputs, graph = random_inputs("cuda", 40, 50, 60), torch.cuda.CUDAGraph()
    with forcing("cuda", {"sums": "factored"}):
        step(Model(), inputs)
        with torch.cuda.graph(graph):
            results = step(Model(), inputs)
    for captured in inputs:
        captured.mul_(500)
    graph.replay()
    torch.testing.assert_close(results, step(Model(Eager, Eager), inputs))


def test_transforms_inside_a_compiled_graph(device):
    def derivatives(way, c, a, b):
        def loss(*inputs):
            return way.addmm(*inputs, "log").sin().sum()

        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(loss(c, forward_ad.make_dual(a, a.cos()), b)).tangent
        return tangent, func.vmap(func.grad(loss, ALL), (None, 0, None))(c, a, b)

    torch.compiler.reset()
    compiled = torch.compile(derivatives, fullgraph=True, backend="aot_eager")
    inputs = random_inputs(device)
    torch.testing.assert_close(compiled(tt, *inputs), derivatives(Eager, *inputs))


def test_export_save_and_load(device, tmp_path):
    m, k, n = torch.export.dims("m", "k", "n")
    shapes = {0: n}, {1: m, 2: k}, {0: k, 1: n}
    program = torch.export.export(Model(), random_inputs(device), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2")
    assert_step_is_right(loaded.module(), random_inputs(device, 7, 9, 6))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_opcheck(device, dtype):
    c, a, b = (x.requires_grad_() for x in random_inputs(device, dtype=dtype))
    torch.library.opcheck(OPS.matmul, (a, b, "log"))
    torch.library.opcheck(OPS._sum_terms, (c, a, b, "log"))
    values, normalizers = OPS._sum_terms(c, a, b, "log")
    z = torch.randn_like(values, dtype=normalizers.dtype, requires_grad=True)
    torch.library.opcheck(OPS._weigh_terms, (normalizers, a, b, None, None, z, 1, "log"))


def test_the_meta_device():
    results, expected = (step(Model(), random_inputs(device)) for device in ("meta", "cpu"))
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]


def test_autocast(device, way):
    inputs = random_inputs(device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        actual = step(Model(way), inputs)
    expected = step(Model(Eager), [x.float() for x in inputs])
    torch.testing.assert_close(actual, [*expected[:2], *(x.bfloat16() for x in expected[2:])])


def test_the_layer_learns(device):
    torch.manual_seed(0)
    teacher, layer = (tt.nn.TropicalLinear(8, 4, semiring="log", device=device) for _ in range(2))
    x = 2 * torch.randn(256, 8, device=device)
    torch.testing.assert_close(layer(x), Eager.addmm(layer.bias, x, layer.weight.T, "log"))
    optimizer, target, losses = torch.optim.Adam(layer.parameters(), 0.05), teacher(x).detach(), []
    for _ in range(150):
        optimizer.zero_grad()
        losses.append((layer(x) - target).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 100


@pytest.mark.parametrize("special", [torch.inf, -torch.inf])
def test_infinite_entries_get_the_same_gradient_in_every_mode(device, special):
    a = torch.tensor([special, 1, special], device=device)
    f = lambda a: tt.matmul(a, torch.zeros_like(a), "log")  # noqa: E731
    (expected,) = torch.autograd.grad(f(a.requires_grad_()), a)
    (with_graph,) = torch.autograd.grad(f(a), a, create_graph=True)
    compiled = torch.compile(func.grad(f), backend="aot_eager", fullgraph=True)
    for actual in with_graph, func.grad(f)(a), func.jacfwd(f)(a), compiled(a.detach()):
        torch.testing.assert_close(actual, expected)


def test_padding_of_nan_stays_out_of_second_derivatives(device):
    _, a, b = random_inputs(device)
    padded = torch.cat([a, torch.full_like(a[..., :1, :], torch.nan)], -2)

    def second_derivative(way, rows):
        def loss(rows, b):
            return way.matmul(rows, b, "log")[..., : a.shape[-2], :].square().sum()

        return func.jvp(func.grad(loss, 1), (rows, b), (rows, b))[1]

    torch.testing.assert_close(second_derivative(tt, padded), second_derivative(Eager, a))
