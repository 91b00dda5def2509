"""Networks in float32 whose partial results outgrow it, beside plain PyTorch in float64."""

import io
import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.network.test_log_networks import LOG, brute_force
from tests.network.test_sampling import p_value, seeded
from tests.support.networks import Net, lattice, sliced_plan, small_nets, swept
from tests.support.user_semirings import REAL
from torch_tropical.network import _executor, _precision

WITHIN = {"rtol": 0, "atol": 1e-4, "check_dtype": False, "check_device": False}


@pytest.fixture(params=["cheap", "costly"])
def _either_cost(request, monkeypatch):
    """A cheap network is widened at once, and a costly one if its entries call for it."""
    torch.manual_seed(0)
    if request.param == "costly":
        monkeypatch.setattr(_precision, "_is_cheap", lambda _: False)


either_cost = pytest.mark.usefixtures("_either_cost")


def chain(length, states=4):
    return Net([[x, x + 1] for x in range(length)], [], dict.fromkeys(range(length + 1), states))


def in_turn(length):
    return [(0, 1), *((0, left) for left in range(length - 2, 0, -1))]


def chain_plan(tables, **options):
    net = chain(len(tables), tables.shape[-1])
    return net.plan(list(tables), optimize=in_turn(len(tables)), **options)


def forward_backward(tables):
    """The logarithm of the partition function, and the probability of each entry."""
    tables = tables.detach().cpu().double()
    before, after = [tables.new_zeros(tables.shape[-1])], [tables.new_zeros(tables.shape[-1])]
    for first, last in zip(tables, tables.flip(0), strict=True):
        before.append((before[-1][:, None] + first).logsumexp(0))
        after.append((last + after[-1]).logsumexp(1))
    scores = torch.stack(before[:-1])[:, :, None] + tables + torch.stack(after[-2::-1])[:, None]
    return before[-1].logsumexp(0), scores.flatten(1).softmax(1).view_as(tables)


def viterbi(tables):
    tables = tables.cpu().double()
    scores, sources = tables.new_zeros(tables.shape[-1]), []
    for table in tables:
        scores, source = (scores[:, None] + table).max(0)
        sources.append(source.tolist())
    states = [scores.argmax().item()]
    for source in reversed(sources):
        states.append(source[states[-1]])
    return scores.max(), states[::-1]


def gradient(function, x, **options):
    leaf = x.clone().requires_grad_()
    return torch.autograd.grad(function(leaf).sum(), leaf, **options)[0]


@either_cost
@pytest.mark.parametrize(("length", "offset"), [(1000, -1000), (10_000, -10_000)])
def test_the_marginals_of_a_long_chain(device, length, offset):
    tables = (torch.randn(length, 4, 4) + offset).to(device).requires_grad_()
    value = chain_plan(tables).contract(*tables, **LOG)
    total, probabilities = forward_backward(tables)
    assert value.item() == total.float().item()
    torch.testing.assert_close(torch.autograd.grad(value, tables)[0], probabilities, **WITHIN)


@either_cost
@pytest.mark.parametrize("length", [20, 100, 1000])
def test_equal_tables_whose_roundings_do_not_cancel(device, length):
    for weight in (1 + torch.rand(4)).tolist():
        table = torch.tensor([[weight, -math.inf], [-math.inf, weight + 0.7 / length]])
        tables = table.repeat(length, 1, 1).to(device)
        actual = gradient(lambda x: chain_plan(x).contract(*x, **LOG), tables)
        torch.testing.assert_close(actual, forward_backward(tables)[1], **WITHIN)


def exported(function, x):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (x,)), file)
    return torch.export.load(file).module()


MODES = {
    "backward": gradient,
    "create_graph": partial(gradient, create_graph=True),
    "grad": lambda f, x: torch.func.grad(f)(x),
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "vmap": lambda f, x: gradient(torch.vmap(f), torch.stack([x.flip(0), x]))[1],
    "vmap of grad": lambda f, x: torch.vmap(torch.func.grad(f))(torch.stack([x.flip(0), x]))[1],
    "compile": lambda f, x: gradient(torch.compile(f, fullgraph=True, backend="aot_eager"), x),
    "export": lambda f, x: gradient(exported(f, x), x),
}


@either_cost
@pytest.mark.parametrize("mode", MODES)
def test_marginals_in_every_mode(device, mode):
    torch.compiler.reset()
    tables = (torch.randn(5, 3, 3) + 1e6).to(device)
    actual = MODES[mode](lambda x: tt.einsum("ab,bc,cd,de,ef->", *x.unbind(), **LOG), tables)
    assert actual.dtype == torch.float32
    torch.testing.assert_close(actual, forward_backward(tables)[1], **WITHIN)


@either_cost
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_rounded_once(device, dtype):
    tables = (torch.randn(1000, 4, 4) - 60).to(device, dtype)
    actual = gradient(lambda x: chain_plan(x).contract(*x, **LOG), tables)
    expected = forward_backward(tables)[1].to(dtype)
    torch.testing.assert_close(actual.cpu(), expected, rtol=torch.finfo(dtype).eps, atol=1e-7)


@either_cost
@given(
    net=small_nets(),
    beta=st.sampled_from([1, 30, 1e3, 1e6, 1e7]),
    way=st.sampled_from(["whole", "sliced", "step by step"]),
    dice=st.randoms(),
)
def test_marginals_at_any_temperature(device, net, beta, way, dice):
    """The large parts tie often, and leave the small ones to decide."""
    torch.manual_seed(0)
    tables = [beta * x + torch.randn_like(x) for x in net.operands(spread=1, zeros=0.05)]
    leaves = [x.to(device).requires_grad_() for x in tables]
    plan = sliced_plan(net, leaves, dice) if way == "sliced" else net.plan(leaves)
    value = plan.contract(*leaves, **LOG)
    actual = torch.autograd.grad(
        value, leaves, torch.ones_like(value), create_graph=way == "step by step"
    )
    wide = [x.detach().double().requires_grad_() for x in tables]
    expected = torch.autograd.grad(brute_force(net, wide), wide, torch.ones(value.shape).double())
    torch.testing.assert_close(actual, expected, **WITHIN)


@either_cost
@pytest.mark.parametrize("held", [[], [(0, 0), (1, 1)]], ids=["whole", "sliced"])
@pytest.mark.parametrize("beta", [1e6, 1e7])
def test_samples_at_a_low_temperature(device, held, beta):
    net = lattice(3, 3)
    ferromagnet = [beta * torch.eye(2) + torch.randn(2, 2) / 2 for _ in net.inputs]
    tables = [x.to(device) for x in ferromagnet]
    plan = sliced_plan(net, tables, labels=held) if held else net.plan(tables)
    samples = plan.sample(*tables, n=40_000, generator=seeded(device))
    assert p_value(net, tables, samples) > 1e-3


@either_cost
@pytest.mark.parametrize(("semiring", "sign"), [("max_plus", 1), ("min_plus", -1)])
@pytest.mark.parametrize("length", [1000, 10_000])
def test_the_best_path_of_a_long_chain(device, semiring, sign, length):
    tables = (torch.randn(length, 4, 4) - 1000).to(device)
    value, assignment = chain_plan(tables).solve(*tables, semiring=semiring)
    best, states = viterbi(sign * tables)
    assert torch.stack(list(assignment.values())).tolist() == states
    assert value.item() == (sign * best).float().item()


@either_cost
def test_one_small_field_decides_between_large_sums(device):
    net = lattice(5, 5)
    net.inputs.append([(4, 4)])
    for field in [0, 1e-3], [1e-3, 0]:
        tables = [*[1e4 * torch.eye(2)] * (len(net.inputs) - 1), torch.tensor(field)]
        tables = [x.to(device) for x in tables]
        assignment = net.plan(tables).solve(*tables).assignment
        assert {x.item() for x in assignment.values()} == {field.index(1e-3)}


@either_cost
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("scales", [(1e-3, 1e-3), (1e3, 1e3), (1e-3, 1e3), (1e3, 1e-3)], ids=str)
def test_a_long_product_neither_underflows_nor_overflows(device, dtype, scales):
    scales = torch.tensor(scales, dtype=dtype).repeat_interleave(500)[:, None, None]
    tables = ((torch.rand(1000, 4, 4, dtype=dtype) + 0.2) * scales).to(device)
    tables[:, 0, 1] = 0
    value, assignment = chain_plan(tables).solve(*tables, semiring="max_times")
    best, states = viterbi(tables.double().log())
    assert torch.stack(list(assignment.values())).tolist() == states
    torch.testing.assert_close(value.cpu(), best.exp().to(dtype), rtol=1e-7, atol=0)


def test_a_short_product_that_underflows_on_the_way(device):
    x, y = (torch.tensor([1.0, 2.0], device=device) * scale for scale in (2.0**-100, 2.0**100))
    plan = tt.plan("a,a,a->", x, x, y, optimize=[(0, 1), (0, 1)])
    value, assignment = plan.solve(x, x, y, semiring="max_times")
    assert (value.item(), assignment["a"].item()) == (2.0**-97, 1)


def test_thousands_of_slices_add_up(device):
    """Equal terms round the same way each time."""
    net = Net([list("ab"), list("bc"), list("c")], [], {"a": 61, "b": 67, "c": 2})
    tables = [torch.full(net.shape(x), 0.7, device=device) for x in net.inputs]
    plan = sliced_plan(net, tables, labels="ab")
    assert plan.slices == 61 * 67
    total = plan.contract(*tables, semiring=REAL.semiring)
    assert total.dtype == torch.float32
    assert total.item() == pytest.approx(2 * plan.slices * 0.7**3, rel=5e-7)


@pytest.fixture
def working_dtypes(monkeypatch):
    seen, run = set(), _executor.run
    monkeypatch.setattr(_executor, "run", lambda *xs: seen.add(xs[2][0].dtype) or run(*xs))
    return seen


def test_costly_networks_of_ordinary_entries_stay_in_float32(device, working_dtypes):
    torch.manual_seed(0)
    net = lattice(6, 6, size=9)
    for tables in (
        [1000 * x for x in net.operands(device=device, zeros=0.1)],
        [torch.randn(9, 9, device=device) for _ in net.inputs],
    ):
        value = net.plan(tables).solve(*tables).value
        assert value.item() == pytest.approx(swept(net, tables).item(), rel=1e-6)
    net.plan(tables).contract(*tables, **LOG)
    matrices = torch.randn(3, 128, 128, device=device)
    gradient(lambda x: tt.einsum("ab,bc,cd->ad", *x, **LOG), matrices)
    tt.einsum("ab,bc,cd->ad", *matrices.softmax(2), semiring="max_times")
    assert working_dtypes == {torch.float32}


@either_cost
@pytest.mark.parametrize("limit", [None, 2**19])
@pytest.mark.parametrize(
    ("task", "semiring"),
    [("solve", "max_plus"), ("solve", "max_times"), ("backward", "log"), ("sample", "log")],
)
def test_a_widened_run_keeps_to_its_forecast_and_the_limit(
    device, working_dtypes, task, semiring, limit
):
    net = lattice(6, 6, size=5)
    tables = [(torch.rand(5, 5) + 1e6).to(device) for _ in net.inputs]
    leaves = [x.clone().requires_grad_() for x in tables]
    plan = net.plan(tables, memory_limit=limit)
    run = {
        "solve": lambda: plan.solve(*tables, semiring=semiring),
        "backward": lambda: torch.autograd.grad(plan.contract(*leaves, **LOG), leaves),
        "sample": lambda: plan.sample(*tables),
    }[task]
    measured = peak_bytes(run, device)
    assert working_dtypes == {torch.float64}
    assert measured <= min(1.1 * plan.peak_bytes(task, semiring=semiring), limit or math.inf)


def test_large_operands_are_looked_at_in_pieces(device):
    torch.manual_seed(0)
    x, v = torch.randn(900, 900, device=device), torch.randn(900, device=device)
    plan = tt.plan("ab,b,a->", x, v, v, memory_limit=2**20)
    measured = peak_bytes(partial(plan.sample, x, v, v), device)
    assert measured <= min(1.1 * plan.peak_bytes("sample"), 2**20)
    x[-1, -1] = 1e6
    with pytest.raises(ValueError, match="widened operands"):
        plan.sample(x, v, v)


@pytest.mark.cuda
@either_cost
def test_a_cuda_graph_is_right_for_entries_that_it_has_not_seen():
    tables = torch.randn(20, 4, 4, device="cuda")
    plan, graph = chain_plan(tables), torch.cuda.CUDAGraph()

    def run():
        states = torch.stack(list(plan.solve(*tables).assignment.values()))
        return states, gradient(lambda x: plan.contract(*x, **LOG), tables)

    run()
    with torch.cuda.graph(graph):
        states, probabilities = run()
    tables.mul_(4).add_(1e5)
    graph.replay()
    assert states.tolist() == viterbi(tables)[1]
    torch.testing.assert_close(probabilities, forward_backward(tables)[1], **WITHIN)


@pytest.mark.cuda
def test_a_cheap_network_does_not_wait_for_the_gpu():
    tables = torch.randn(100, 4, 4, device="cuda")
    plan = chain_plan(tables)
    torch.cuda.set_sync_debug_mode("error")
    try:
        plan.solve(*tables)
        gradient(lambda x: plan.contract(*x, **LOG), tables)
    finally:
        torch.cuda.set_sync_debug_mode("default")
