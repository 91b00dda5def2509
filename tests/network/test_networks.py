"""Values, assignments and gradients of networks against brute force, sliced and unsliced."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.layouts import LAYOUTS
from tests.support.networks import (
    RULES,
    ZERO,
    Net,
    assert_solves,
    lattice,
    needed_bytes,
    plain,
    random_net,
    ruled,
    small_nets,
    swept,
    tightest_plan,
)
from tests.support.operands import ALGEBRAS


@pytest.fixture(params=RULES)
def rules(request):
    with ruled(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fits(expected, dtype):
    if dtype.is_floating_point or dtype == torch.bool:
        return torch.equal(expected.to(dtype).double(), expected)
    return bool((expected.nan_to_num(0, 0, 0).abs() < torch.iinfo(dtype).max).all())


@settings(max_examples=150)
@given(
    small_nets(), st.sampled_from(ALGEBRAS), st.sampled_from([0, 1, 5]), st.sampled_from([0, 0.2])
)
def test_small_networks(device, rules, net, algebra, spread, zeros):
    semiring, dtype = algebra
    operands = net.operands(semiring, dtype, device, spread, zeros)
    expected = net.brute_force(operands, semiring)
    if fits(expected, dtype):
        assert_solves(net, net.plan(operands), operands, semiring, expected)
        value = tt.einsum(*net.arguments(operands), semiring=semiring)
        assert torch.equal(plain(value, semiring), expected)


@given(small_nets(3), st.sampled_from(ALGEBRAS), st.sampled_from([0, 1, 5]), st.floats(0, 0.5))
def test_small_networks_in_slices(device, net, algebra, spread, share):
    semiring, dtype = algebra
    operands = net.operands(semiring, dtype, device, spread, 0.1)
    expected = net.brute_force(operands, semiring)
    if fits(expected, dtype):
        assert_solves(net, tightest_plan(net, operands, share), operands, semiring, expected)


@pytest.mark.parametrize("seed", range(2))
def test_large_steps(device, rules, algebra, seed):
    """Thousands of outputs, odd sizes, and operands that are not contiguous."""
    semiring, dtype = algebra
    sizes = dict(enumerate([[2, 4, 2, 8, 2, 2, 4, 2, 4], [3, 5, 2, 7, 4, 2, 3, 2, 4]][seed]))
    inputs = [[0, 1, 2, 3, 6, 8], [4, 2, 5, 7, 0, 8], [7, 5, 1], [3, 4]]
    net = Net(inputs, [6, 3, 0, 4, 1, 5, 8][seed:], sizes | {9: 5})
    net.inputs[0].append(9)
    net.output.insert(seed, 9)
    operands = net.operands(semiring, dtype, device, spread=3, zeros=0.05)
    operands[seed] = operands[seed].mT.contiguous().mT
    assert_solves(net, net.plan(operands, optimize=[(0, 1), (0, 2), (0, 1)]), operands, semiring)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([(2,), (2, 3), (2, 4, 5)]), st.integers(0, 12))
def test_labels_that_interleave(device, rules, seed, sizes, outputs):
    labels = round(18 / math.log2(sum(sizes) / len(sizes)))
    net = random_net(seed, labels, 5, labels - 3, sizes, outputs, repeats=False)
    if math.prod(net.sizes.values()) < 2**21:
        operands = net.operands(device=device, spread=99)
        assert_solves(net, net.plan(operands), operands)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(device, rules, layout):
    net = Net(
        [list("abc"), list("cbd"), list("dea")],
        list("ea"),
        {"a": 3, "b": 7, "c": 6, "d": 40, "e": 5},
    )
    operands = [LAYOUTS[layout](x) for x in net.operands(device=device)]
    assert_solves(net, net.plan(operands), operands)


@pytest.mark.parametrize("k", [255, 256, 257, 2**15, 2**15 + 1, 2**21])
def test_the_last_state_of_a_long_label_wins(device, k):
    x = torch.arange(k, dtype=torch.float32, device=device)
    value, assignment = tt.plan("a,a->", x, x).solve(x, x)
    assert (value, assignment["a"]) == (2 * (k - 1), k - 1)
    assert tt.plan("a->", x).solve(-x, semiring="min_plus").assignment["a"] == k - 1


@pytest.mark.parametrize("share", [2, 0.3, 0.1])
def test_a_lattice(device, rules, share):
    net = lattice(13, 13)
    operands = net.operands(device=device)
    plan = tightest_plan(net, operands, share)
    assert (plan.slices > 1) == (share < 1) or share == 2
    assert_solves(net, plan, operands, expected=swept(net, operands))


def test_a_long_strip_is_solved_in_passes_with_the_same_assignment(device):
    net = lattice(60, 8)
    operands = net.operands(device=device, spread=1)
    whole = net.plan(operands)
    limit = sum(needed_bytes(net, operands, task) for task in ("contract", "solve")) // 2
    tight = net.plan(operands, optimize=whole.path, memory_limit=limit)
    assert tight.slices > 1
    assert tight.peak_bytes() <= limit
    assert tight.terms < 3 * whole.terms
    _, assignment = assert_solves(net, tight, operands, expected=swept(net, operands))
    assert assignment == whole.solve(*operands).assignment


@given(small_nets(), st.sampled_from([0, 1, 9]), st.sampled_from([0.1, 2]))
def test_the_gradient_marks_the_assignment(device, semiring, net, spread, share):
    operands = net.operands(semiring, torch.float64, device, spread, zeros=0.1)
    plan = tightest_plan(net, operands, share)
    value, assignment = assert_solves(net, plan, operands, semiring)
    leaves = [x.requires_grad_() for x in operands]
    weights = torch.randint_like(value, 1, 5)
    gradients = torch.autograd.grad(plan.contract(*leaves, semiring=semiring), leaves, weights)

    weights = weights.cpu() * (value.cpu() != ZERO.get(semiring, math.nan))
    score = net.score(leaves, net.completed(assignment), semiring).expand(value.shape)
    for ours, theirs in zip(gradients, torch.autograd.grad(score, leaves, weights), strict=True):
        if semiring in ("max_min", "min_max"):  # Eager PyTorch splits the gradient of a tie.
            assert (theirs[ours != 0] != 0).all()
        else:
            assert torch.equal(ours, theirs)
    if semiring in ("max_min", "min_max"):
        assert sum(x.sum() for x in gradients) == weights.sum()


@pytest.mark.parametrize("share", [2, 0.2])
def test_equal_weights_give_one_whole_solution(device, share):
    """An antiferromagnet has two ground states, and a mix of them would be none."""
    net = lattice(7, 7)
    bonds = (1 - torch.eye(2, device=device)).repeat(len(net.inputs), 1, 1).requires_grad_()
    operands = list(bonds.unbind())
    value, assignment = tightest_plan(net, operands, share).solve(*operands)
    value.backward()
    assert value == len(bonds)
    for gradient, (x, y) in zip(bonds.grad, net.inputs, strict=True):
        assert assignment[x] != assignment[y]
        assert gradient[assignment[x], assignment[y]] == gradient.sum() == 1


def test_thousands_of_operands(device):
    length = 3000
    net = Net([[x, x + 1] for x in range(length)], [], dict.fromkeys(range(length + 1), 3))
    operands = net.operands(device=device)
    assert_solves(net, net.plan(operands), operands, expected=swept(net, operands))
