"""Networks under the compiler, torch.func and the other modes, beside the eager expression."""

import io
import pickle

import pytest
import torch
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad, functional

import torch_tropical as tt
from tests.support.definition import MINIMIZING
from tests.support.eager import needs_jit_trace
from tests.support.networks import MULTIPLY

SHAPES = (3, 4), (4, 5), (5, 3)
PLAN = tt.plan("ab,bc,ca->a", *SHAPES, dtype=torch.float64, memory_limit=200)
WAYS = {
    "einsum": lambda x, y, z, s: tt.einsum("ab,bc,ca->a", x, y, z, semiring=s),
    "interleaved": lambda x, y, z, s: tt.einsum(
        x, [0, "b"], y, ["b", 2], z, [2, 0], [0], semiring=s
    ),
    "pairs": lambda x, y, z, s: tt.einsum(
        "ac,ca->a", tt.einsum("ab,bc", x, y, semiring=s), z, semiring=s
    ),
    "given path": lambda x, y, z, s: tt.einsum(
        "ab,bc,ca->a", x, y, z, semiring=s, optimize=[(1, 2), (0, 1)]
    ),
    "sliced plan": lambda x, y, z, s: PLAN.contract(x, y, z, semiring=s),
}


def eager(x, y, z, semiring):
    multiply = MULTIPLY[semiring]
    terms = multiply(multiply(x[:, :, None], y), z.T[:, None]).flatten(1)
    return (terms.min(1) if semiring in MINIMIZING else terms.max(1)).values


def operands(device, shapes=SHAPES):
    torch.manual_seed(0)
    return [torch.rand(shape, dtype=torch.float64, device=device) for shape in shapes]


def squared(f):
    return lambda *inputs: f(*inputs).square().sum()


def forward_mode(f, x, y, z):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(x, forward_ad.make_dual(y, y.cos()), z)).tangent


def double_backward(f, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    gradients = torch.autograd.grad(squared(f)(*leaves), leaves, create_graph=True)
    return torch.autograd.grad(sum(x.square().sum() for x in gradients), leaves)


def backward(f, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    value = f(*leaves)
    return value, torch.autograd.grad(value.square().sum(), leaves)


def stacked(x, dim=0):
    return torch.stack([x, x.flip(0), x.square()], dim)


MODES = {
    "backward": backward,
    "double backward": double_backward,
    "forward mode": forward_mode,
    "inference": lambda f, *inputs: torch.inference_mode()(f)(*inputs),
    "vmap": lambda f, x, y, z: func.vmap(f, (None, 1, 0))(x, stacked(y, 1), stacked(z)),
    "nested vmap": lambda f, x, y, z: func.vmap(func.vmap(f, (0, None, None)), (None, None, 0))(
        stacked(x), y, stacked(z)
    ),
    "backward of vmap": lambda f, x, y, z: backward(
        func.vmap(f, (None, 0, None)), x, stacked(y), z
    ),
    "per-sample gradients": lambda f, x, y, z: func.vmap(func.grad(squared(f), 1), (0, None, None))(
        stacked(x), y, z
    ),
    "jacrev": lambda f, *inputs: func.jacrev(f, (0, 2))(*inputs),
    "jacfwd": lambda f, *inputs: func.jacfwd(f, (0, 2))(*inputs),
    "hessian": lambda f, *inputs: func.hessian(squared(f), (0, 1))(*inputs),
    "vectorized hessian": lambda f, *inputs: functional.hessian(squared(f), inputs, vectorize=True),
    "vectorized forward hessian": lambda f, *inputs: functional.hessian(
        squared(f), inputs, vectorize=True, outer_jacobian_strategy="forward-mode"
    ),
    "checkpoint": lambda f, *inputs: backward(
        lambda *xs: torch.utils.checkpoint.checkpoint(f, *xs, use_reentrant=False), *inputs
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("way", WAYS)
def test_modes(device, semiring, way, mode):
    ours, theirs = (
        MODES[mode](lambda *xs, f=f: f(*xs, semiring), *operands(device))
        for f in (WAYS[way], eager)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("semiring", ["min_plus", "max_times", "max_min"])
@pytest.mark.parametrize("way", WAYS)
def test_compile(device, semiring, way):
    torch.compiler.reset()
    compiled = torch.compile(WAYS[way], fullgraph=True, backend="aot_eager")
    ours, theirs = (
        backward(lambda *xs, f=f: f(*xs, semiring), *operands(device)) for f in (compiled, eager)
    )
    torch.testing.assert_close(ours, theirs)


def test_inductor_compiles_once_for_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(WAYS["einsum"], fullgraph=True, dynamic=True)
    for stance, shapes in ("default", SHAPES), ("fail_on_recompile", [(7, 2), (2, 6), (6, 7)]):
        with torch.compiler.set_stance(stance):
            ours, theirs = (
                backward(lambda *xs, f=f: f(*xs, "max_plus"), *operands(device, shapes))
                for f in (compiled, eager)
            )
        torch.testing.assert_close(ours, theirs)


def test_an_exported_program_is_saved_and_loaded(device):
    class Model(torch.nn.Module):
        def forward(self, x, y, z):
            return WAYS["einsum"](x, y, z, "min_plus")

    rows = torch.export.Dim("rows")
    shapes = {0: rows}, None, {1: rows}
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(Model(), (*operands(device),), dynamic_shapes=shapes), file
    )
    inputs = operands(device, [(9, 4), (4, 5), (5, 9)])
    torch.testing.assert_close(
        torch.export.load(file).module()(*inputs), eager(*inputs, "min_plus")
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_aot_inductor_package(device, tmp_path):
    """It hands the operator None for an empty list."""

    class Model(torch.nn.Module):
        def forward(self, x, y, z):
            ways = [
                WAYS[way](x, y, z, "min_plus") for way in ("einsum", "given path", "sliced plan")
            ]
            return *ways, WAYS["given path"](x, y, z, "log"), tt.einsum("ab->a", x, optimize=[])

    inputs = (*operands(device),)
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(Model(), inputs), package_path=str(tmp_path / "model.pt2")
    )
    actual = torch._inductor.aoti_load_package(package)(*inputs)
    torch.testing.assert_close(actual, Model()(*inputs))
    torch.testing.assert_close(actual[0], eager(*inputs, "min_plus"))


def faked(f):
    def call(*inputs):
        with FakeTensorMode() as mode:
            return f(*map(mode.from_tensor, inputs))

    return call


TRACERS = {
    "compile": lambda f: torch.compile(f, backend="aot_eager"),
    "grad": func.grad,
    "fake": faked,
    "jit": lambda f: lambda *inputs: torch.jit.trace(f, inputs),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("size", "tracer"),
    [
        pytest.param(size, name, marks=[needs_jit_trace] if name == "jit" else [])
        for size, name in enumerate(TRACERS, 11)
    ],
)
def test_a_plan_that_is_made_inside_a_trace_serves_outside(size, tracer):
    """Each size is new to the caches."""
    inputs, plans = operands("cpu", [(size, 4), (4, 5), (5, size)]), []

    def planned(*inputs):
        plans.append(tt.plan("ab,bc,ca->", *inputs))
        assert plans[-1].slices == 1
        return plans[-1].contract(*inputs)

    TRACERS[tracer](planned)(*inputs)
    copy = pickle.loads(pickle.dumps(plans[0]))
    solve = torch.compile(copy.solve, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(solve(*inputs)[0], eager(*inputs, "max_plus").max())


def test_solve_under_vmap(device):
    x, y, z = operands(device)
    values, assignments = func.vmap(lambda y: PLAN.solve(x, y, z))(stacked(y))
    for sample, own in enumerate(stacked(y)):
        mapped = values[sample], {label: states[sample] for label, states in assignments.items()}
        torch.testing.assert_close(mapped, tuple(PLAN.solve(x, own, z)))


@pytest.mark.parametrize("way", WAYS)
def test_autocast_and_meta(device, way):
    x, y, z = (x.bfloat16() for x in operands(device))
    with torch.autocast(device):
        value = WAYS[way](x, y.float(), z, "max_plus")
    torch.testing.assert_close(value, eager(x.float(), y.float(), z.float(), "max_plus"))
    assert WAYS[way](*operands("meta"), "max_plus").shape == (3,)


@pytest.mark.cuda
def test_a_cuda_graph_captures_a_solve():
    x, y, z = inputs = operands("cuda", [(40, 50), (50, 60), (60, 40)])
    plan, graph = tt.plan("ab,bc,ca->a", *inputs), torch.cuda.CUDAGraph()
    plan.solve(*inputs)
    with torch.cuda.graph(graph):
        captured = plan.solve(*inputs)
    y.neg_()
    graph.replay()
    torch.testing.assert_close(captured, plan.solve(*inputs))
    torch.testing.assert_close(captured.value, eager(x, y, z, "max_plus"))
