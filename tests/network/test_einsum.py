"""einsum's notations, edge cases and errors."""

import math

import pytest
import torch
from opt_einsum import get_symbol

import torch_tropical as tt
from tests.support.networks import Net, assert_solves, plain
from torch_tropical.network import _pairwise

INF = math.inf
EQUATIONS = {
    "a,a->a": [(3,), (3,)],
    "aa->": [(4, 4)],
    "aa->a": [(4, 4)],
    "aab,bb->a": [(2, 2, 3), (3, 3)],
    "a,a,ab,a,ca->bc": [(3,), (3,), (3, 2), (3,), (4, 3)],
    "ab->ba": [(2, 3)],
    "ab,bc": [(2, 3), (3, 4)],
    "ba,Cb": [(3, 2), (4, 3)],
    " a b , b c -> c a ": [(2, 3), (3, 4)],
    "ab,cd->": [(2, 3), (4, 2)],
    "a,b,c": [(2,), (3,), (4,)],
    ",a,->a": [(), (3,), ()],
    "": [()],
    "...ab,...bc->...ac": [(2, 1, 3, 4), (5, 4, 2)],
    "a...,...a,a": [(2, 3, 1), (4, 2), (2,)],
    "...a,a->": [(2, 3, 4), (4,)],
    "ab->...b": [(2, 3)],
    "ab,bc,ca->b": [(2, 1), (3, 4), (1, 2)],
    "abc,cbd->da": [(2, 3, 4), (4, 3, 5)],
    "ab,bc->ac": [(2, 0), (0, 3)],
    "ab,bc,cd->ad": [(0, 2), (2, 3), (3, 2)],
    "ab,b,b->a": [(2, 0), (0,), (1,)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_equations_mean_what_they_do_in_torch(device, equation):
    """A sum of powers of a large base has the largest exponent's order of magnitude."""
    torch.manual_seed(0)
    leaves = [torch.randint(-3, 4, x).double().requires_grad_() for x in EQUATIONS[equation]]
    base = 2.0**20
    expected = (torch.einsum(equation, *(base**x for x in leaves)).log() / math.log(base)).round()
    value = tt.einsum(equation, *(x.to(device) for x in leaves))
    assert value.is_contiguous()
    assert torch.equal(value.cpu(), expected)
    for gradient in torch.autograd.grad(value.sum(), leaves):
        assert gradient.sum() == expected.isfinite().sum()
    plan = tt.plan(equation, *EQUATIONS[equation], dtype=torch.float64, device=device)
    assert torch.equal(plan.solve([x.to(device) for x in leaves]).value, value)


def test_interleaved_labels():
    x, y = torch.randn(5, 2, 3), torch.randn(3, 4)
    expected = tt.matmul(x, y)
    assert torch.equal(
        tt.einsum(x, [..., "i", 7], y, [7, (0, "k")], [..., "i", (0, "k")]), expected
    )
    assert torch.equal(tt.einsum(x, [..., 90, 7], y, [7, 80]), expected.mT)
    assert list(tt.plan(x, [..., "i", 7], y, [7, 1], [1]).solve(x, y).assignment) == [
        "...0",
        "i",
        7,
    ]


def test_tens_of_thousands_of_labels():
    """More than there are code points before the surrogates."""
    arguments = [x for label in range(60_000) for x in ((2,), [label])]
    x = torch.tensor([0.0, 1.0])
    assert tt.plan(*arguments, []).contract([x] * 60_000) == 60_000
    arguments[::2] = [x] * 60_000
    assert tt.einsum(*arguments, []) == 60_000
    arguments[0] = torch.stack([x, 2 * x])
    batched = torch.vmap(lambda first: tt.einsum(first, *arguments[1:], []))(arguments[0])
    assert batched.tolist() == [60_000, 60_001]


def test_symbols_that_utf8_lacks():
    """opt_einsum gives these to its labels from number 55,156 on."""
    a, b, c = map(get_symbol, (55_296, 55_200, 55_156))
    x, y = torch.randn(2, 3), torch.randn(3, 4)
    assert torch.equal(tt.einsum(f"{a}{b},{b}{c}", x, y), tt.matmul(x, y).T)
    compiled = torch.compile(lambda *xs: tt.einsum("äö,öü", *xs), fullgraph=True, backend="eager")
    assert torch.equal(compiled(x, y), tt.matmul(x, y))
    assert list(tt.plan(f"{a}{b},{b}{c}", x, y).solve(x, y).assignment) == [b]


@pytest.mark.parametrize("semiring", ["max_plus", "log"])
def test_a_long_product_returns_to_python_between_blocks(monkeypatch, semiring):
    leaves = [torch.randn(x).double().requires_grad_() for x in [(9, 3, 5), (3, 5, 7)]]

    def results(y=leaves[1]):
        return tt.einsum("ibk,bkj->jbi", leaves[0], y, semiring=semiring)

    def derivatives():
        mapped = torch.vmap(torch.func.grad(lambda y: results(y).square().sum()))
        return torch.autograd.grad(results().square().sum(), leaves), mapped(leaves[1][None])

    expected = results(), derivatives()
    monkeypatch.setattr(_pairwise, "_TERMS_PER_BLOCK", 100)
    torch.testing.assert_close((results(), derivatives()), expected)
    terms = []

    def matmul(a, b, semiring):
        terms.append(a.numel() * b.shape[-1])
        return tt.matmul(a, b, semiring)

    monkeypatch.setattr(_pairwise, "MATMUL", matmul)
    results()
    assert max(terms) <= 100
    assert sum(terms) == 9 * 3 * 5 * 7


def test_the_result_never_aliases_an_operand():
    x = torch.randn(3)
    assert tt.einsum("a->a", x).data_ptr() != x.data_ptr()
    assert torch.equal(tt.einsum("a,a,a->a", *[torch._neg_view(x)] * 3), -x - x - x)


def test_two_operands_are_the_product_bit_for_bit(device, algebra):
    semiring, dtype = algebra
    a, b = (torch.randn(2, 9, 9, device=device).mul(60).clamp(-120, 120).to(dtype) for _ in "ab")
    expected = tt.matmul(a, b, semiring)
    assert torch.equal(tt.einsum("bik,bkj->bij", a, b, semiring=semiring), expected)
    assert torch.equal(tt.plan("bik,bkj->bij", a, b).contract(a, b, semiring=semiring), expected)


@pytest.mark.parametrize("memory_limit", [None, 128])
def test_two_operands_may_be_negative_in_max_times(device, memory_limit):
    net = Net([list("abe"), list("cbd")], ["d"], {"a": 3, "b": 2, "c": 4, "d": 2, "e": 2})
    operands = [-torch.randint(1, 9, net.shape(x), device=device).float() for x in net.inputs]
    assert_solves(net, net.plan(operands, memory_limit=memory_limit), operands, "max_times")


def test_more_operands_may_not(device):
    x = torch.tensor([math.nan, 2.0, -1.0], device=device)
    with pytest.raises(ValueError, match="operand 1 has a negative entry, but max_times"):
        tt.einsum("a,a,a->", x.abs(), x, x.abs(), semiring="max_times")


@pytest.mark.parametrize("optimize", [[(0, 1), (0, 1)], [(1, 2), (0, 1)], [(0, 2), (0, 1)]])
def test_integers_that_would_saturate_on_the_way(device, optimize):
    def value(entries, dtype, semiring="max_plus"):
        operands = [torch.tensor([x], dtype=dtype, device=device) for x in entries]
        return tt.einsum("a,a,a->", *operands, semiring=semiring, optimize=optimize).item()

    assert value([100, 100, -120], torch.int8) == 80
    assert value([-100, -100, 120], torch.int8) == -80
    assert value([2 * 10**9, 2 * 10**9, -2 * 10**9], torch.int32, "min_plus") == 2 * 10**9
    assert value([2**24, 1, 0], torch.int32) == 2**24 + 1
    assert value([2**53, 1, 0], torch.int64, "min_plus") == 2**53 + 1
    assert value([4097, 4097, 1], torch.int32, "max_times") == 4097**2
    assert value([100, 100, -128], torch.int8) == -128
    assert value([2**62, 2**62, 0], torch.int64, "max_times") == 0
    for entries, dtype, semiring in [
        ([100, 100, -1], torch.int8, "max_plus"),
        ([-100, -27, -1], torch.int8, "max_plus"),
        ([2**16, 2**16, 1], torch.int32, "max_times"),
        ([2**32, 2**32, 1], torch.int64, "max_times"),
        ([2**62, 2**62, 0], torch.int64, "max_plus"),
    ]:
        with pytest.raises(OverflowError, match="does not fit in int"):
            value(entries, dtype, semiring)


def test_half_precision_rounds_once(device):
    one = torch.ones(1, dtype=torch.bfloat16, device=device)
    chain = [(0, 1), *[(0, left) for left in range(3, 0, -1)]]
    assert tt.einsum("a,a,a,a,a->", 256 * one, *[one] * 4, optimize=chain) == 260


@pytest.mark.parametrize("memory_limit", [None, 64])
def test_nan_and_infinity(device, memory_limit):
    x = torch.zeros(3, 4, 4, device=device)
    for special in math.nan, INF:
        x[1, 2, 3] = special
        leaf = x.clone().requires_grad_()
        plan = tt.plan("ab,bc,ca->", *leaf, memory_limit=memory_limit)
        value, assignment = plan.solve(*leaf)
        torch.testing.assert_close(plain(value, "max_plus").item(), special, equal_nan=True)
        assert (assignment["b"], assignment["c"]) == (2, 3)
        assert torch.autograd.grad(value, leaf)[0].sum((1, 2)).tolist() == [1, 1, 1]


X = torch.zeros(2, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["ab"], ValueError, "give an equation and its operands"),
        (["ab", []], ValueError, "empty"),
        (["ab,bc", X], ValueError, "has 2 operands, but 1 were given"),
        (["abc", X], ValueError, "operand 0 has 2 dimensions, but 3 labels"),
        (["a", X], ValueError, "operand 0 has 2 dimensions, but 1 labels"),
        (["a;b", X], ValueError, "holds ';'"),
        (["a..b", X], ValueError, r"holds '\.'"),
        (["ab->a->", X], ValueError, "holds '-'"),
        (["ab->a,b", X], ValueError, "comma after"),
        (["......", X], ValueError, "Ellipses"),
        (["...->......", X], ValueError, "more than once"),
        (["ab->c", X], ValueError, "'c' did not appear"),
        (["ab->aa", X], ValueError, "'a' appeared more than once"),
        (["ab,bc", X, X], ValueError, r"'b' has size 2 in operand 1 of shape \[2, 3\], but size 3"),
        (["aa", X[:1]], ValueError, "'a' has size 1 in operand 0"),
        ([X, ["i", 7], X, [7, "k"], []], ValueError, "label 7 has size 2"),
        ([X, ["i", 7]], TypeError, "cannot be sorted"),
        ([X, [0, 1], [2]], ValueError, "label 2 and no operand does"),
        ([X, [0, 1], [1, 1]], ValueError, "label 1 twice"),
        ([X, [0, 1.5]], TypeError, "a label is 1.5"),
        ([X, X], TypeError, "followed by a list of its labels"),
        (["ab,", X, 1.0], TypeError, "operand 1 is float"),
        (["ab,ab", X, X.double()], RuntimeError, "operand 1 is float64"),
        (["ab", X.to_sparse()], RuntimeError, "operand 0 is sparse"),
        (["ab", X.cfloat()], RuntimeError, "dtype complex64"),
        (["ab", X.bool()], RuntimeError, "dtype bool"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        tt.einsum(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"semiring": "plus"}, "semiring is 'plus'"),
        ({"semiring": None}, "semiring is None"),
        ({"seed": None}, "seed is None"),
        ({"memory_limit": 0}, "memory_limit is 0"),
        ({"memory_limit": "8GiB"}, "memory_limit is '8GiB'"),
        ({"max_terms": math.nan}, "max_terms is nan"),
        ({"optimize": "best"}, "optimize is 'best'"),
        ({"optimize": 3}, "optimize is 3"),
        ({"optimize": [(0, 1)]}, "leaves 2 tensors"),
        ({"optimize": [(0, 1), (1, 2)]}, "among the 2 tensors"),
        ({"optimize": [(0, 0), (0, 1)]}, "different positions"),
        ({"optimize": [0, 1]}, "must list positions"),
    ],
)
def test_errors_in_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tt.einsum("ab,ab,ab", X, X, X, **options)


def test_a_product_that_overflows_only_in_another_order(device):
    sizes = 2.0**600, 2.0**600, 2.0**-600, 2.0**-600
    leaves = [
        torch.tensor([x], dtype=torch.float64, device=device, requires_grad=True) for x in sizes
    ]
    value = tt.einsum("i,j,j,i->", *leaves, semiring="max_times", optimize=[(0, 3), (0, 1), (0, 1)])
    assert value == 1
    assert [x.item() for x in torch.autograd.grad(value, leaves)] == [1 / x for x in sizes]
