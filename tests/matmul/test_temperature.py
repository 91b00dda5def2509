"""The temperature of the log semiring, in the product and the layer."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.autograd import gradcheck, gradgradcheck

import torch_tropical as tt
from tests.support.data_kinds import sprinkle
from tests.support.eager import random_inputs
from tests.support.observing import largest_allocation
from tests.support.reference import assert_identical

ALL = 0, 1, 2, 3


def by_definition(c, a, b, t):
    terms = a.double()[..., None, :] + b.double().mT
    terms = torch.cat([terms, c.double().expand(terms.shape[:-1])[..., None]], -1)
    best = terms.detach().amax(-1).nan_to_num(neginf=0)
    is_absent = terms.isneginf()
    gaps = (terms - best[..., None]).masked_fill(is_absent, 0) / t
    sums = gaps.masked_fill(is_absent, -math.inf).exp().sum(-1)
    return (best + t * sums.masked_fill(sums == 0, 1).log()).masked_fill(sums == 0, -math.inf)


def ours(c, a, b, t):
    return tt.addmm(c, a, b, "log", temperature=t)


def unread(c, a, b, t):
    """As on a GPU, where the temperature's value cannot choose the way."""
    return func.vmap(ours, (None, None, None, 0))(c, a, b, t[None])[0]


def step(function, *inputs):
    leaves = [x.detach().requires_grad_() if torch.is_tensor(x) else x for x in inputs]
    values = function(*leaves)
    grad = torch.linspace(1, 2, values.numel(), device=values.device).view(values.shape).to(values)
    return values, *torch.autograd.grad(values, list(filter(torch.is_tensor, leaves)), grad)


def as_tensor(t, device):
    return torch.tensor(t, dtype=torch.float64, device=device)


@given(
    sizes=st.tuples(*[st.integers(1, 20)] * 3),
    t=st.floats(-6, 6).map(lambda x: 10**x),
    absent=st.sampled_from([0, 0.3, 0.9]),
    function=st.sampled_from([ours, unread, None]),
    seed=st.integers(0, 99),
)
def test_values_and_gradients_match_the_definition(device, sizes, t, absent, function, seed):
    torch.manual_seed(seed)
    m, k, n = sizes
    shapes = (n,), (2, m, k), (k, n)
    inputs = [sprinkle(torch.randn(x).double(), absent, -math.inf).to(device) for x in shapes]
    t = as_tensor(t, device) if function else t
    actual, expected = step(function or ours, *inputs, t), step(by_definition, *inputs, t)
    torch.testing.assert_close(actual, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("t", [1e-5, 0.01, 3, np.float32(0.5)])
def test_a_large_product(device, t):
    inputs = random_inputs(device, 150, 170, 130, torch.float32)
    expected = [x.float() for x in step(by_definition, *inputs, float(t))]
    torch.testing.assert_close(step(ours, *inputs, t), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("function", [ours, unread, None])
def test_zero_gives_max_plus_exactly(device, dtype, function):
    c, a, b = (sprinkle(x.cpu().round(), 0.3, -math.inf) for x in random_inputs("cpu", dtype=dtype))
    a[0, 0, 0], b[1, 1] = math.inf, math.nan
    inputs = [x.to(device) for x in (c, a, b)]
    actual = step(function or ours, *inputs, as_tensor(0, device) if function else 0)
    for x, y in zip(actual, step(tt.addmm, *inputs), strict=False):
        assert_identical(x.detach(), y.detach())
    assert not function or actual[-1] == 0


def test_one_is_the_default(device):
    _, a, b = random_inputs(device)
    assert torch.equal(tt.matmul(a, b, "log", temperature=1), tt.matmul(a, b, "log"))


@pytest.mark.parametrize("t", [1e-12, 1e-30, 1e-44, 1e-300, 5e-324])
@pytest.mark.parametrize("function", [ours, unread, None])
def test_a_tiny_one_gives_the_maximum(device, dtype, function, t):
    for scale in 1, torch.finfo(dtype).max / 32:
        inputs = [x * scale for x in random_inputs(device, dtype=dtype)]
        actual = step(function or ours, *inputs, as_tensor(t, device) if function else t)
        torch.testing.assert_close(actual[:4], step(tt.addmm, *inputs))
        assert not function or actual[-1] == 0


@pytest.mark.parametrize("t", [1e-3, 0.07, 0.5, 3, 7, 1e6])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_a_row_that_the_lowest_float_masks_stays_finite(device, dtype, t):
    lowest = torch.finfo(dtype).min
    a = torch.tensor([[lowest, lowest], [0, 0]], dtype=dtype, device=device, requires_grad=True)
    values = tt.matmul(a, a.new_zeros(2), "log", temperature=t)
    torch.testing.assert_close(values, a.new_tensor([lowest, t * math.log(2)]))
    assert torch.autograd.grad(values, a, torch.ones_like(values))[0].sum(
        1
    ).tolist() == pytest.approx([1, 1])


def test_a_term_whose_entry_overflows_still_wins(device):
    a, b = as_tensor([[-1.9e300, -1e300]], device), as_tensor([[1.7e300], [0]], device)
    assert tt.matmul(a, b, "log", temperature=1e-8) == tt.matmul(a, b)


@pytest.mark.parametrize("t", [1e-3, 1e-30, 1e-300])
def test_ties_share_the_gradient_above_zero(device, t):
    a = torch.tensor([2.0, 2, 1], device=device, requires_grad=True)
    tt.matmul(a, torch.ones_like(a), "log", temperature=t).backward()
    assert a.grad.tolist() == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize("t", [1e-2, 1e-5, 1e-8])
def test_a_small_ones_gradient_is_the_entropy(device, t):
    t = torch.tensor(t, device=device, requires_grad=True)
    a = torch.tensor([70.0, 70, 70, 60, -math.inf], device=device)
    tt.matmul(a, a, "log", temperature=t).backward()
    assert t.grad.item() == pytest.approx(math.log(3), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("t", [1e-4, 0.3, 700])
def test_half_precision_is_rounded_once(device, dtype, t):
    inputs = [30 * x for x in random_inputs(device, 9, 40, 9, dtype)]
    exact, rounding = by_definition(*inputs, t), torch.finfo(dtype).eps / 2
    for values in ours(*inputs, t), unread(*inputs, as_tensor(t, device)):
        assert values.dtype == dtype
        torch.testing.assert_close(values.double(), exact, rtol=rounding + 1e-5, atol=1e-4)


@pytest.mark.parametrize("function", [ours, unread])
def test_gradcheck(device, function):
    inputs = [x.requires_grad_() for x in (*random_inputs(device, 2, 3, 2), as_tensor(0.7, device))]
    assert gradcheck(function, inputs, check_forward_ad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True)


def test_torch_func(device):
    c, a, b = random_inputs(device)
    a[0, 1, 2] = b[0, 0] = -math.inf

    def derivatives(function):
        hessian = func.hessian(lambda *x: function(*x).square().sum(), ALL)
        return func.vmap(hessian, (None, None, None, 0))(c, a, b, as_tensor([0.3, 2], device))

    torch.testing.assert_close(derivatives(ours), derivatives(by_definition))


def test_compiled_code_takes_any_temperature(device):
    torch.compiler.reset()
    inputs = random_inputs(device)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for t in 0.5, 0.25, 0:
        torch.testing.assert_close(step(compiled, *inputs, t), step(ours, *inputs, t))
    step(compiled, *inputs, as_tensor(1, device))
    with torch.compiler.set_stance("fail_on_recompile"):
        for t in (as_tensor(x, device) for x in (0.3, 1e-40, 0)):
            torch.testing.assert_close(step(compiled, *inputs, t), step(ours, *inputs, t))


def test_a_constant_tensor_that_cannot_be_read(device):
    """Only this works in float32 at any temperature, since under vmap it may be learned."""
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    inputs = random_inputs(device, dtype=torch.float32)
    inputs[1][..., 0] = torch.finfo(torch.float32).min
    for t in 0.3, 1e-3, 1e-30:
        given = torch.tensor(t, device=device)
        actual = step(lambda *x, given=given: compiled(*x, given), *inputs)
        expected = [x.float() for x in step(by_definition, *inputs, max(t, 1e-9))]
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_export_keeps_a_learned_one(device):
    t = torch.nn.Parameter(torch.tensor(0.5, device=device))
    layer = tt.nn.TropicalLinear(4, 3, semiring="log", device=device, temperature=t)
    x = torch.randn(5, 4, device=device)
    exported = torch.export.export(layer, (x,)).module()
    for value in 0.5, 0:
        for module in layer, exported:
            module.temperature.detach().fill_(value)
        torch.testing.assert_close(exported(x), layer(x))


def test_autocast(device):
    inputs = random_inputs(device, dtype=torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        values = ours(inputs[0].float(), *inputs[1:], 0.3)
    torch.testing.assert_close(values, by_definition(*inputs, 0.3).float())


@pytest.mark.cuda
def test_a_cuda_graph_follows_the_tensor():
    inputs, t = random_inputs("cuda"), as_tensor(0.5, "cuda")
    step(ours, *inputs, t)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step(ours, *inputs, t)
    for value in 2, 0:
        t.fill_(value)
        graph.replay()
        torch.testing.assert_close(results, step(ours, *inputs, t))


def test_a_tensor_on_the_cpu_serves_any_device(device):
    inputs, t = random_inputs(device), torch.tensor([0.5])
    actual = step(ours, *inputs, t)
    torch.testing.assert_close(
        actual, step(by_definition, *inputs, t.to(device)), check_device=False
    )


def test_expanded_operands_are_not_copied():
    a = torch.randn(1, 1, 300).expand(200, 2, 300)
    assert largest_allocation(lambda: tt.matmul(a, a[0, 0], "log", temperature=2)) < a.numel()


def test_out(device):
    c, a, b = random_inputs(device)
    out = a.new_empty(0)
    assert tt.addmm(c, a, b, "log", temperature=2, out=out) is out
    torch.testing.assert_close(out, by_definition(c, a, b, 2))
    with pytest.raises(RuntimeError, match="must have the same dtype"):
        tt.matmul(a, b, "log", temperature=2, out=out.float())
    with pytest.raises(RuntimeError, match="don't support automatic differentiation"):
        tt.matmul(a.requires_grad_(), b, "log", temperature=2, out=out)


@pytest.mark.parametrize(
    ("t", "error", "message"),
    [
        *[(x, ValueError, "must be finite and 0 or more") for x in (-1, math.nan, math.inf)],
        (torch.tensor(-1.0), ValueError, "temperature is -1.0"),
        (True, TypeError, "must be a number or a tensor"),
        ("hot", TypeError, "must be a number or a tensor"),
        (torch.ones(2), RuntimeError, "must be one real number"),
        (torch.tensor(1j), RuntimeError, "must be one real number"),
    ],
    ids=str,
)
def test_a_wrong_one_is_refused(t, error, message):
    with pytest.raises(error, match=message):
        ours(*random_inputs("cpu"), t)


@pytest.mark.parametrize("t", [-1, math.nan, math.inf])
def test_a_wrong_one_that_cannot_be_read_gives_nan(device, t):
    assert unread(*random_inputs(device), as_tensor(t, device)).isnan().all()


def test_wrong_operands_and_semirings_are_refused():
    c, a, b = random_inputs("cpu")
    with pytest.raises(ValueError, match="the semiring is 'max_plus'"):
        tt.matmul(a, b, temperature=1)
    with pytest.raises(ValueError, match="the semiring is 'min_plus'"):
        tt.nn.TropicalLinear(2, 2, semiring="min_plus", temperature=1)
    with pytest.raises(ValueError, match="must be finite and 0 or more"):
        tt.nn.TropicalLinear(2, 2, semiring="log", temperature=-1)
    with pytest.raises(RuntimeError, match="dtype int64, but the accepted dtypes in log"):
        tt.matmul(a.long(), b.long(), "log", temperature=0)
    with pytest.raises(RuntimeError, match="must have the same dtype"):
        ours(c, a.half(), b, 2)
    with pytest.raises(TypeError, match="c is None"):
        ours(None, a, b, 2)


def test_the_layer_stores_only_a_learned_one():
    layer = tt.nn.TropicalLinear(4, 3, semiring="log", temperature=0.5)
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert repr(copy.deepcopy(layer)).endswith("semiring='log', temperature=0.5)")
    layer.temperature = torch.nn.Parameter(torch.tensor(2.0))
    assert list(layer.state_dict()) == ["weight", "bias", "temperature"]
    assert repr(copy.deepcopy(layer)).endswith("temperature=2.0)")


def test_a_layer_that_was_pickled_without_one_runs():
    layer, x = tt.nn.TropicalLinear(4, 3, semiring="log"), torch.randn(4)
    expected = layer(x)
    del layer.temperature
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), expected)


def test_the_layer_learns_its_temperature(device):
    torch.manual_seed(0)
    layer = tt.nn.TropicalLinear(8, 4, semiring="log", device=device, temperature=0.3)
    x = torch.randn(64, 8, device=device)
    target = layer(x).detach()
    layer.temperature = torch.nn.Parameter(torch.tensor(1.0, device=device))
    optimizer = torch.optim.SGD([layer.temperature], 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        (layer(x) - target).square().mean().backward()
        optimizer.step()
    assert layer.temperature.item() == pytest.approx(0.3, abs=1e-3)


def test_annealing_ends_in_the_hard_model(device):
    """The weights start where most never win, and so could not learn in max_plus."""
    torch.manual_seed(0)
    x, truth = (6 * torch.rand(256, 6)).to(device), -torch.rand(3, 6).to(device)
    target = tt.matmul(x, truth.T)

    def error_after(temperatures):
        layer = tt.nn.TropicalLinear(6, 3, False, "log", device)
        layer.weight.detach().fill_(-7)[:, 0] = 0
        optimizer = torch.optim.Adam(layer.parameters(), 0.1, (0.5, 0.9))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(temperatures))
        for layer.temperature in temperatures:
            optimizer.zero_grad()
            (layer(x) - target).square().mean().backward()
            optimizer.step()
            schedule.step()
        assert torch.equal(layer(x), tt.matmul(x, layer.weight.T))
        return (layer(x) - target).abs().max()

    assert error_after([*torch.logspace(0, -2, 250).tolist(), *[0] * 50]) < 0.02
    assert error_after([0] * 300) > 1
