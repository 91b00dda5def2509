"""Users' semirings that add by "sum" or "logsumexp".

Each derivative has kernels of its own to compile, so most tests share two semirings and one dtype.
"""

import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func
from torch.autograd import gradcheck, gradgradcheck

import torch_tropical as tt
from tests.support.code_paths import AUTOMATIC, OPS, SPLITS
from tests.support.eager import random_inputs
from tests.support.observing import largest_allocation
from tests.support.user_semirings import (
    ADDER,
    BENT,
    INF,
    SOFT,
    Written,
    assert_is_as_written,
    assert_sum_is_as_written,
    whole_numbers,
    with_gradients,
)
from torch_tropical._semiring.definition import Definition

REAL = Written("real", "sum", torch.mul, 0, 1)
LOG = Written("own log", "logsumexp", torch.add, -INF, 0)
ALL = 0, 1, 2


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[BENT, SOFT], ids=lambda x: x.name)
def written(request):
    return request.param


def both_ways(written):
    """Ours, and the reference."""
    semiring = written.semiring
    return lambda c, a, b: tt.addmm(c, a, b, semiring), lambda c, a, b: written.product(a, b, c)


def normal(*shapes, device, dtype=torch.float64):
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def test_every_path(device, written, full):
    paths = [{"sums": sums, "split": split} for sums in ("strided", "tiled") for split in SPLITS]
    if device == "cpu" and full:
        paths = [{**path, "isa": isa} for path in paths for isa in OPS._cpu_isas()]
    for shapes in ((2, 35, 19), (19, 67), (67,)), ((3, 1, 70), (3, 70, 2), (3, 1, 1)):
        assert_sum_is_as_written(written, *normal(*shapes, device=device), [AUTOMATIC, *paths])


@given(
    batches=st.sampled_from([((), ()), ((2,), ()), ((), (3,)), ((2, 1), (3,)), ((2,), (2,))]),
    sizes=st.tuples(*[st.sampled_from([0, 1, 2, 5, 17, 33, 66])] * 3),
    layouts=st.tuples(*[st.sampled_from(["rows", "columns", "one row", "one column"])] * 2),
    data=st.data(),
)
def test_any_shapes_and_strides(device, written, batches, sizes, layouts, data):
    torch.manual_seed(data.draw(st.integers(0, 99)))
    m, k, n = sizes
    a, b, c = normal((*batches[0], m, k), (*batches[1], k, n), (m, 1), device=device)
    arrange = {
        "rows": lambda x: x,
        "columns": lambda x: x.mT.contiguous().mT,
        "one row": lambda x: x[..., :1, :].expand(x.shape),
        "one column": lambda x: x[..., :1].expand(x.shape),
    }
    assert_sum_is_as_written(written, arrange[layouts[0]](a), arrange[layouts[1]](b), c)


def test_vectors_and_no_terms(device, written):
    a, b = normal((4,), (4, 3), device=device)
    actual = with_gradients(lambda a, b: tt.matmul(a, b, written.semiring), (a, b))
    torch.testing.assert_close(
        actual, with_gradients(lambda a, b: written.product(a[None], b)[0], (a, b))
    )
    assert tt.matmul(a[:0], b[:0], written.semiring).tolist() == [written.zero] * 3


@pytest.mark.parametrize(
    ("written", "dtype"), [(ADDER, torch.float32), (SOFT, torch.bfloat16)], ids=["float32", "half"]
)
@pytest.mark.parametrize("sizes", [(130, 150, 170), (20, 20_000, 20), (20_000, 20, 20)], ids=str)
def test_large_sums_stay_accurate(device, written, dtype, sizes):
    m, k, n = sizes
    assert_sum_is_as_written(written, *normal((m, k), (k, n), (n,), device=device, dtype=dtype))


def test_half_precision_terms_are_not_rounded(device):
    a, b = (torch.tensor(x, device=device).half() for x in ([2048.0, 0], [-1.0, -1]))
    assert tt.matmul(a, b, ADDER.semiring) == -2050


def test_integers_add_up(device):
    assert_is_as_written(ADDER, *(whole_numbers(9, 9, dtype=torch.int32, device=device),) * 3)
    with pytest.raises(RuntimeError, match="accepted dtypes in own log are float16"):
        tt.matmul(*[torch.ones(2, dtype=torch.int32, device=device)] * 2, LOG.semiring)


def test_logarithms_of_any_size(device):
    a = torch.tensor([[1e30, 1e30, -INF], [-6000, -7000, -INF], [-INF] * 3, [INF, 0, INF]])
    a = a.to(device, torch.float64).requires_grad_()
    values = tt.matmul(a, torch.full_like(a[0], -30), SOFT.semiring)
    torch.testing.assert_close(values, a.new_tensor([1e30, -6900, -INF, INF]))
    shares = a.new_tensor([[0.5, 0.5, 0], [1, 0, 0], [0, 0, 0], [0.5, 0, 0.5]])
    for create_graph in True, False:
        (gradient,) = torch.autograd.grad(values.sum(), a, create_graph=create_graph)
        torch.testing.assert_close(gradient, shares)


def test_nan_that_gets_no_gradient_sends_none(device, written):
    a, b = normal((3, 4), (4, 5), device=device)
    padded = torch.cat([a, a * torch.nan])
    values = tt.matmul(padded, b.requires_grad_(), written.semiring)
    assert values[3:].isnan().all()
    expected = torch.autograd.grad(written.product(a, b).sum(), b)
    torch.testing.assert_close(torch.autograd.grad(values[:3].sum(), b), expected)


def test_gradcheck(device, written):
    inputs = [x.requires_grad_() for x in random_inputs(device, 2, 3, 2)]
    ours, _ = both_ways(written)
    assert gradcheck(ours, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(ours, inputs, check_fwd_over_rev=True)


def test_torch_func(device, written):
    c, a, b = random_inputs(device)

    def derivatives(product):
        def loss(*inputs):
            return product(*inputs).square().sum()

        each = func.vmap(func.grad(loss, ALL), (None, 0, None))(c, a, b)
        return each, func.hessian(loss, ALL)(c, a, b), func.jacrev(func.jacfwd(loss, 1), 2)(c, a, b)

    torch.testing.assert_close(*map(derivatives, both_ways(written)))


@pytest.mark.parametrize("word", ["", "a", "b", "ab", "bb", "aab", "aabb"])
def test_the_factors_are_the_derivatives(written, word):
    x, y = (x.requires_grad_() for x in normal(9, 9, device="cpu"))
    term = written.multiply(x, y)
    derivative = whole = term.exp() if written is SOFT else term
    definition = Definition.parse(written.semiring.definition)
    for side in map("ab".index, word[::-1]):
        (derivative,) = torch.autograd.grad(derivative.sum(), (x, y)[side], create_graph=True)
        definition = Definition.parse(str(definition.differentiated(side)))
    expected = derivative / whole if written is SOFT else derivative
    torch.testing.assert_close(definition.factor(x, y), expected)


def test_an_order_past_the_limit_is_refused():
    text = BENT.semiring.definition
    with pytest.raises(NotImplementedError, match="has derivatives only up to order 8"):
        Definition.parse(f"{text}&derivative=aaaabbbb").differentiated(0)
    for word in "a" * 9, "a;b":
        with pytest.raises(ValueError, match="it has the unknown derivative"):
            tt.Semiring(f"{text}&derivative={word}")


def test_compile_and_export(device, written):
    torch.compiler.reset()
    (ours, reference), inputs = both_ways(written), random_inputs(device)
    model = torch.nn.Module()
    model.forward = ours
    expected = with_gradients(reference, inputs)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=True)
    for product in compiled, torch.export.export(model, inputs).module():
        torch.testing.assert_close(with_gradients(product, inputs), expected)


def test_opcheck(device, written):
    c, a, b = (x.requires_grad_() for x in random_inputs(device))
    text = written.semiring.definition
    torch.library.opcheck(OPS._sum_terms, (c, a, b, text))
    values, normalizers = OPS._sum_terms(c, a, b, text)
    z = torch.randn_like(values, requires_grad=True)
    slopes = f"{text}&derivative=b"
    torch.library.opcheck(OPS._weigh_terms, (normalizers, a, b, None, None, z, 1, slopes))


def test_the_operators_refuse_what_has_no_weights(device):
    a = torch.ones(2, 2, device=device)
    for x, text in (a, "max_plus"), (a.int(), ADDER.semiring.definition):
        with pytest.raises(RuntimeError, match="terms have weights only for floats"):
            OPS._sum_terms(None, x, x, text)
    with pytest.raises(RuntimeError, match=r"normalizers must be .* of shape \[2, 2, 3\]"):
        OPS._weigh_terms(a.new_empty(2, 2, 0), a, a, None, None, None, 0, SOFT.semiring.definition)


def test_there_are_no_indices(written):
    with pytest.raises(ValueError, match="so it has no winning term"):
        tt.matmul_with_indices(torch.ones(2), torch.ones(2), written.semiring)


@pytest.mark.cuda
def test_a_cuda_graph(written):
    (ours, reference), inputs = both_ways(written), random_inputs("cuda")

    def step(product):
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(product(*leaves).square().sum(), leaves)

    step(ours)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step(ours)
    inputs[1].normal_()
    graph.replay()
    torch.testing.assert_close(results, step(reference))


def test_the_terms_are_never_stored():
    a, b = normal((130, 150), (150, 170), device="cpu", dtype=torch.float32)
    step = lambda: with_gradients(lambda a, b: tt.matmul(a, b, ADDER.semiring), (a, b))  # noqa: E731
    assert largest_allocation(step) < 130 * 150 * 170


def test_gradients_are_the_same_on_any_number_of_threads(set_threads):
    inputs, results = normal((20_000, 20), (20, 20), device="cpu", dtype=torch.float32), []
    for threads in 1, 3:
        set_threads(threads)
        results.append(with_gradients(lambda a, b: tt.matmul(a, b, ADDER.semiring), inputs))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_reduce(device, written):
    (x,) = normal((3, 4, 5), device=device)
    actual = with_gradients(lambda x: tt.reduce(x, (0, 2), written.semiring), [x])
    torch.testing.assert_close(
        actual, with_gradients(lambda x: getattr(x, written.add)((0, 2)), [x])
    )


@pytest.mark.parametrize("written", [REAL, LOG], ids=lambda x: x.name)
def test_networks_and_closure(device, written):
    into, back = (torch.log, torch.exp) if written is LOG else (torch.clone, torch.clone)
    w = (torch.rand(4, 4) / 5).to(device, torch.float64).requires_grad_()
    trace = back(tt.einsum("ab,bc,ca->", *[into(w)] * 3, semiring=written.semiring))
    torch.testing.assert_close(trace, (w @ w @ w).trace())
    with pytest.raises(NotImplementedError, match="has no gradient in a network"):
        trace.backward()
    actual = with_gradients(lambda w: back(tt.closure(into(w), written.semiring)), [w])
    expected = with_gradients(lambda w: (torch.eye(4, device=device) - w).inverse(), [w])
    torch.testing.assert_close(actual, expected)


def test_a_closures_gradient_reaches_edges_that_weigh_nothing(device):
    w = torch.ones(6, device=device, dtype=torch.float64).diag(1)
    actual = with_gradients(lambda w: tt.closure(w, REAL.semiring), [w])
    expected = with_gradients(lambda w: (torch.eye(7, device=device) - w).inverse(), [w])
    torch.testing.assert_close(actual, expected)


def test_stored_definitions_keep_their_meaning():
    multiply = "multiply=input_0~input_1~sub_0_1~abs_2~neg_3&zero=0"
    assert ADDER.semiring.definition == f"semiring=1&name=adder&add=sum&{multiply}"
    assert pickle.loads(pickle.dumps(SOFT.semiring)) == SOFT.semiring
    by_function = tt.Semiring(f"semiring=1&name=adder&add=input_0~input_1~add_0_1&{multiply}")
    x = torch.empty(2, 2, device="meta", requires_grad=True)
    with pytest.raises(NotImplementedError, match="Gradients need add='max', 'min', 'sum' or"):
        func.grad(lambda x: tt.matmul(x, x, by_function).sum())(x)


def test_an_l1_layer_trains(device):
    centres = 2 * torch.randn(20, 16, device=device)
    labels = torch.arange(400, device=device) % 20
    x = centres[labels] + torch.randn(400, 16, device=device) / 2
    layer = tt.nn.TropicalLinear(16, 20, False, ADDER.semiring, device)
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    assert (layer(x).argmax(1) == labels).float().mean() < 0.3
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(x), labels).backward()
        optimizer.step()
    assert torch.equal(layer(x).argmax(1), labels)
    torch.testing.assert_close(layer(x), -torch.cdist(x, layer.weight, p=1))
