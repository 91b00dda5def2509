"""What a plan reports, its limits, its file, and orders that come from elsewhere."""

import copy
import gc
import json
import math
import pickle
import sys
from dataclasses import replace
from functools import partial

import opt_einsum
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.networks import Net, assert_solves, lattice, random_net, swept
from torch_tropical.network import _caches, _contraction, _driver, _executor

STORED = {
    "format": "torch_tropical.Plan",
    "version": 1,
    "inputs": [["i", 7], [7, [0, ["k"]]], [[0, ["k"]], "i", "out"]],
    "output": ["out"],
    "shapes": [[20, 30], [30, 10], [10, 20, 2]],
    "dtype": "float32",
    "device": "cpu",
    "memory_limit": 512,
    "memory_limit_is_default": False,
    "max_terms": None,
    "path": [[0, 1], [0, 1]],
    "sliced": ["i"],
}


def test_the_figures_of_a_chain():
    plan = tt.plan("ab,bc,cd->ad", (2, 8), (8, 16), (16, 4))
    assert (plan.path, plan.width, plan.slices) == ([(0, 1), (0, 1)], 5, 1)
    assert plan.terms == 2 * 8 * 16 + 2 * 16 * 4
    assert "3 operands, width 5, 384 terms, 1 slice, peak" in str(plan)


def test_plans_are_cached_and_repeatable():
    net = lattice(9, 9)
    first = net.plan(memory_limit=2**12)
    assert net.plan(memory_limit=2**12)._contraction is first._contraction
    _contraction.planned.cache_clear()
    _contraction._cached_path.cache_clear()
    assert net.plan(memory_limit=2**12)._contraction == first._contraction


def test_the_caches_are_bounded_in_bytes():
    x, blocks = torch.ones(2, 2), []
    for length in range(10_000, 10_014):
        net = Net([[k, k + 1] for k in range(length)], [], dict.fromkeys(range(length + 1), 2))
        path = [(0, 1), *((0, left) for left in range(length - 2, 0, -1))]
        plan = net.plan(optimize=path)
        assert tt.einsum(*net.arguments([x] * length), optimize=path) == length
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[-5] < 10_000  # Each network is made of more than 100,000.
    assert net.plan(optimize=path)._contraction is plan._contraction


def test_a_network_that_is_larger_than_the_caches_is_planned_once(monkeypatch):
    monkeypatch.setattr(_caches, "_BYTES_PER_ITEM", 2**30)
    net = lattice(3, 11)
    assert net.plan()._contraction is net.plan()._contraction


def test_a_plan_keeps_few_slicings():
    plan = tt.plan("ab,bc->", (2, 2), (2, 2))
    for n in range(100):
        plan.peak_bytes("sample", n=n)
    assert len(plan._contraction._slicings) <= 16


@pytest.mark.parametrize(
    "optimize",
    ["greedy", "dp", opt_einsum.RandomGreedy(max_repeats=4), ["einsum_path", (2,), range(7)]],
)
def test_orders_from_elsewhere(optimize):
    net = random_net(3, labels=8, operands=7, outputs=1)
    operands = net.operands()
    plan = net.plan(operands, optimize=optimize)
    assert_solves(net, plan, operands)
    assert net.plan(operands, optimize=plan.path).path == plan.path


def test_cotengra_is_accepted():
    cotengra = pytest.importorskip("cotengra")
    net = lattice(4, 4)
    operands = net.operands()
    optimizer = cotengra.HyperOptimizer(["greedy"], max_repeats=2, optlib="random", parallel=False)
    assert_solves(net, net.plan(optimize=optimizer), operands)


HEAVY = Net([list("abc"), list("cde"), list("ebf"), list("fad")], [], dict.fromkeys("abcdef", 36))


@pytest.mark.parametrize("share", [1, 0.4])
@pytest.mark.parametrize("task", ["contract", "solve", "backward"])
@pytest.mark.parametrize("net", [lattice(17, 17), HEAVY], ids=["narrow", "heavy"])
def test_memory_stays_within_the_limit_and_the_forecast(device, net, task, share):
    operands = [x.requires_grad_(task == "backward") for x in net.operands(device=device)]
    limit = int(net.plan(operands).peak_bytes(task) * share)
    plan = net.plan(operands, memory_limit=limit)

    def backward():
        return torch.autograd.grad(plan.contract(*operands), operands)

    call = backward if task == "backward" else partial(getattr(plan, task), *operands)
    assert peak_bytes(call, device) <= 1.1 * plan.peak_bytes(task)
    assert plan.peak_bytes(task) <= limit


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1_900_000), (torch.int8, 2_000_000)])
def test_memory_with_a_large_output(device, dtype, limit):
    net = Net(
        [list("ab"), list("bc"), list("cd")], list("da"), {"a": 300, "b": 8, "c": 512, "d": 200}
    )
    operands = net.operands(
        dtype=dtype, device=device, spread=40 if dtype.is_floating_point else 50
    )
    operands[1].clamp_(max=20)
    operands[1][0, 0] = -120
    expected = tt.matmul(tt.matmul(*(x.float() for x in operands[:2])), operands[2].float()).T
    plan = net.plan(operands, optimize=[(0, 1), (0, 1)], memory_limit=limit)
    assert plan.slices > 1
    assert_solves(net, plan, operands, expected=expected.double().cpu())
    for task in "contract", "solve":
        measured = peak_bytes(partial(getattr(plan, task), *operands), device)
        assert measured <= min(1.1 * plan.peak_bytes(task), limit)


@pytest.mark.parametrize(
    ("semiring", "special"), [("max_times", 0), ("max_times", math.nan), ("max_plus", -(2**31))]
)
def test_large_operands_are_checked_within_the_limit(device, semiring, special):
    dtype = torch.int32 if semiring == "max_plus" else torch.float32
    operands = [torch.ones(x, dtype=dtype, device=device) for x in [(1500, 1500), 1500, 1500]]
    operands[0][7, 7] = special
    plan = tt.plan("ab,b,a->", *operands, memory_limit=2**21)
    measured = peak_bytes(partial(plan.contract, *operands, semiring=semiring), device)
    assert measured <= 2**21
    operands[0][-1, -1] = -1 if semiring == "max_times" else 2**31 - 1
    with pytest.raises(ValueError, match=r"negative entry|widened operands"):
        plan.contract(*operands, semiring=semiring)


def test_widened_operands_count():
    x = torch.ones(1000, 1000, dtype=torch.float16)
    with pytest.raises(ValueError, match="widened operands"):
        tt.einsum("ab,b,a->", x, x[0], x[0], memory_limit=2**20)


@pytest.mark.parametrize("output", ["", "a", "ab"])
def test_a_long_label_is_sliced_in_blocks(device, output):
    net = Net([list("ab"), list("bc"), list("ca")], list(output), {"a": 48, "b": 2, "c": 600})
    operands = net.operands(device=device, spread=999)
    plan = net.plan(operands, optimize=[(0, 1), (0, 1)], memory_limit=100_000)
    assert 1 < plan.slices < 48
    assert_solves(net, plan, operands)


def test_a_limit_below_the_results_is_refused():
    x = torch.zeros(512, 512, requires_grad=True)
    plan = tt.plan("ab,bc,cd->ad", x, x, x, memory_limit=2**22)
    assert plan.contract(*[x.detach()] * 3).shape == x.shape
    for call in plan.solve, plan.contract:
        with pytest.raises(ValueError, match=r"memory_limit is 4\.00 MiB, but this task needs"):
            call(x, x, x)


@pytest.mark.parametrize("semiring", ["max_plus", "max_times", "min_max"])
def test_the_backward_pass_of_a_large_output_goes_in_parts(device, semiring):
    leaves = [
        torch.rand(x, device=device, requires_grad=True) for x in [(400, 6), (6, 7), (7, 300)]
    ]
    limit = 5 * 10**6
    plan = tt.plan("ab,bc,cd->ad", *leaves, memory_limit=limit)

    def gradients(contract):
        return torch.autograd.grad(contract(*leaves, semiring=semiring).sum(), leaves)

    def chain(x, y, z, semiring):
        return tt.einsum("ab,bc,cd->ad", x, y, z, semiring=semiring, optimize=plan.path)

    torch.testing.assert_close(gradients(plan.contract), gradients(chain), rtol=1e-4, atol=0)
    for contract in plan.contract, partial(tt.einsum, "ab,bc,cd->ad", memory_limit=limit):
        measured = peak_bytes(partial(gradients, contract), device)
        assert measured <= min(1.1 * plan.peak_bytes("backward"), limit)

    value = plan.contract(*leaves, semiring=semiring)
    leaves[1].detach().neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.sum().backward()


def test_a_network_that_is_too_wide_is_refused():
    labels = range(70)
    net = Net([[x, y] for x in labels for y in range(x)], [], dict.fromkeys(labels, 2))
    plan = net.plan()
    assert plan.width > 60
    message = r"width \d\d.* terms, an estimated .* years on cpu.*max_terms=math.inf"
    with pytest.raises(tt.TooCostlyError, match=message) as caught:
        plan.solve(*net.operands())
    assert pickle.loads(pickle.dumps(caught.value)).terms == plan.terms


@pytest.mark.parametrize("limits", [{"max_terms": 1e4}, {"max_terms": 4e5, "memory_limit": 2**9}])
def test_a_refused_plan_and_its_error_give_one_upper_bound(limits):
    """The second is too costly only once it is sliced."""
    net = lattice(10, 10)
    plan = net.plan(**limits)
    with pytest.raises(tt.TooCostlyError) as caught:
        plan.solve(*net.operands())
    assert ("when sliced" in str(caught.value)) == ("memory_limit" in limits)
    assert (plan.width, plan.terms) == (caught.value.width, caught.value.terms)
    assert repr(plan).endswith("too costly to run)")
    for text in repr(plan), caught.value.summary:
        assert f"width {plan.width:.4g} (an upper bound)" in text
        assert f"{plan.terms:.3g} terms" in text


@pytest.mark.parametrize("semiring", ["max_plus", "log"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_two_operands_are_refused_like_three(device, semiring, requires_grad):
    side = 117_000 if device == "cpu" else 300_000
    x = torch.zeros((), device=device, requires_grad=requires_grad).expand(side, side)
    with pytest.raises(tt.TooCostlyError, match="max_terms"):
        tt.einsum("ab,bc->ac", x, x, semiring=semiring)


def test_max_terms_moves_the_refusal():
    net = lattice(5, 5)
    operands = net.operands()
    terms = net.plan().terms
    with pytest.raises(tt.TooCostlyError):
        tt.einsum(*net.arguments(operands), max_terms=terms - 1)
    for enough in terms, math.inf:
        assert tt.einsum(*net.arguments(operands), max_terms=enough) == swept(net, operands)


def test_a_long_run_returns_to_python_and_shows_progress(device, monkeypatch, capsys):
    net = lattice(10, 10)
    operands = net.operands(device=device)
    slow = replace(_executor.MACHINES[device], terms_per_second=1e4, summed_terms_per_second=1e4)
    monkeypatch.setitem(_executor.MACHINES, device, slow)
    monkeypatch.setattr(_driver, "SECONDS_BEFORE_PROGRESS", 0)
    plan = net.plan(operands, max_terms=1e9)
    assert_solves(net, plan, operands, expected=swept(net, operands))
    assert capsys.readouterr().err == ""
    with torch.device("cpu"):  # A default device must not send the call past the bar.
        plan.solve(*operands, progress=True)
    assert "100%" in capsys.readouterr().err


def test_the_operands_must_match_the_plan():
    plan = tt.plan("ab,b->", (2, 3), (3,))
    with pytest.raises(ValueError, match="has 2 operands, but 1 were given"):
        plan.solve(torch.zeros(2, 3))
    with pytest.raises(ValueError, match=r"operand 1 has shape \[4\], but the plan is for \[3\]"):
        plan.solve(torch.zeros(2, 3), torch.zeros(4))
    with pytest.raises(ValueError, match="task is 'train'"):
        plan.peak_bytes("train")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plan, x: plan.solve(x, x, "min_plus"), "operand 2 is 'min_plus'.* by keyword"),
        (lambda plan, x: plan.contract(x, x.numpy()), "operand 1 is ndarray.*torch.as_tensor"),
        (lambda plan, x: plan.sample(x, x, 100), "operand 2 is int"),
        (lambda plan, x: plan.solve(x, x, progress="no"), "progress is 'no'"),
        (lambda plan, x: plan.count(x, x, progress="no"), "progress is 'no'"),
        (lambda plan, x: plan.sample(x, x, progress="no"), "progress is 'no'"),
        (lambda plan, x: plan.contract(x, x, group="world"), "group is 'world'"),
        (lambda plan, x: plan.count(x, x, group=True), "group is bool"),
        (lambda plan, x: plan.peak_bytes(3), "task is int"),
        (lambda plan, x: plan.peak_bytes("sample", n=True), "n is bool, but must be an integer"),
        (lambda plan, x: plan.save(1), "path is int"),
        (lambda plan, x: tt.Plan.load(None), "path is None"),
        (lambda plan, x: tt.Plan("plan.json"), "Plan.load"),
        (lambda plan, x: tt.einsum(x, [0, 1], "min_plus"), "not str.* by keyword"),
        (lambda plan, x: tt.einsum(x, [0, True]), "a label is True"),
        (lambda plan, x: tt.einsum("ab", x, optimize="greedy", seed=0.5), "seed is float"),
        (lambda plan, x: tt.plan("ab", x, "min_plus"), "operand 1 is 'min_plus'.* by keyword"),
        (lambda plan, x: tt.plan("ab", x.numpy()), "operand 0 is ndarray"),
        (lambda plan, x: tt.plan("ab", (2, True)), r"operand 0 is \(2, True\)"),
        (lambda plan, x: tt.plan("ab", x, seed=True), "seed is bool"),
        (lambda plan, x: tt.plan("ab", x, memory_limit="8GiB"), "'8GiB', but .* number of bytes"),
        (lambda plan, x: tt.plan("ab", x, dtype="cpu"), "dtype is 'cpu'"),
        (lambda plan, x: tt.plan("ab", x, device=torch.float32), "device is dtype"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call(tt.plan("ab,bc->", (2, 2), (2, 2)), torch.ones(2, 2))


def test_a_plan_survives_its_file_and_copies(tmp_path):
    net = lattice(8, 8, output=[(3, 3)])
    operands = net.operands(spread=1)
    plan = net.plan(memory_limit=2**12, max_terms=math.inf)
    plan.save(tmp_path / "plan.json")
    assert plan.slices > 1
    expected = plan.solve(*operands)
    for other in tt.Plan.load(tmp_path / "plan.json"), pickle.loads(pickle.dumps(plan)):
        assert (str(other), other.path) == (str(plan), plan.path)
        torch.testing.assert_close(other.solve(*operands), expected)


def test_version_1_opens(tmp_path):
    file = tmp_path / "plan.json"
    file.write_bytes(json.dumps(STORED, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"))
    plan = tt.Plan.load(file)
    k = (0, ("k",))
    net = Net([["i", 7], [7, k], [k, "i", "out"]], ["out"], {"i": 20, 7: 30, k: 10, "out": 2})
    assert plan.slices > 1
    assert_solves(net, plan, net.operands())
    plan.save(file)
    assert json.loads(file.read_text()) == STORED


def test_a_plan_for_a_gpu_opens_without_one(tmp_path):
    file = tmp_path / "plan.json"
    file.write_text(json.dumps(STORED | {"device": "cuda:99", "memory_limit_is_default": True}))
    plan = tt.Plan.load(file)
    assert plan.slices > 1
    assert plan.contract(*map(torch.ones, STORED["shapes"])).tolist() == [3, 3]


JSON = st.recursive(
    st.none() | st.integers() | st.integers(0, 3) | st.floats() | st.sampled_from(["i", "", "cpu"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("i"), inner),
)


@given(st.sampled_from(list(STORED)), st.lists(st.integers(0, 2), max_size=2), JSON)
def test_a_damaged_file_is_refused_or_usable(tmp_path, key, places, junk):
    content = parent = copy.deepcopy(STORED)
    for place in places:
        if isinstance(parent[key], list):
            parent, key = parent[key], place % len(parent[key])
    parent[key] = junk
    file = tmp_path / "plan.json"
    file.write_text(json.dumps(content))
    try:
        description = str(tt.Plan.load(file))
    except ValueError as error:
        description = str(error)
    assert description.startswith(("Plan(3 operands", f"{file} is not a usable plan"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", 'lacks "format"'),
        (json.dumps(STORED | {"version": 2}), "format version 2, but this release reads 1"),
        (json.dumps({"format": "torch_tropical.Plan", "version": 1}), "lacks 'shapes'"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_plan(tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        tt.Plan.load(tmp_path / "plan.json")
