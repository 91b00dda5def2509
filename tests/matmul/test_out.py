"""Writing a product into the caller's tensor."""

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import every_path, forcing
from tests.support.definition import product
from tests.support.layouts import LAYOUTS
from tests.support.operands import make_addend, make_operands
from tests.support.reference import assert_identical


@pytest.fixture
def inputs(device):
    a, b = make_operands((2, 9, 6), (6, 7), "normal", "max_plus", torch.float32, device)
    return make_addend(a, b, "max_plus"), a, b


def expected_of(c, a, b):
    return product(a, b, "max_plus", c)[0]


def test_out_in_any_layout(inputs):
    c, a, b = inputs
    for name in LAYOUTS.keys() - {"expanded_first", "expanded_last"}:
        out = LAYOUTS[name](c.clone())
        strides = out.stride()
        assert tt.addmm(out, a, b, out=out) is out
        assert_identical(out, expected_of(c, a, b), name)
        assert tt.matmul(a, b, out=out) is out
        assert_identical(out, expected_of(None, a, b), name)
        assert out.stride() == strides


def test_every_path_updates_c_in_place_and_writes_nothing_around_it(device, algebra):
    semiring, dtype = algebra
    for shapes in [((67, 20), (20, 36)), ((40, 4, 4), (40, 4, 4)), ((3, 3000), (3000, 2))]:
        a, b = make_operands(*shapes, "normal", semiring, dtype, device)
        c = make_addend(a, b, semiring)
        margin = c.new_ones(1)  # Also leaves out unaligned.
        expected = torch.cat([margin.cpu(), product(a, b, semiring, c)[0].flatten(), margin.cpu()])
        paths = every_path(device, dtype)
        memories = torch.cat([margin, c.flatten(), margin]).repeat(len(paths), 1)
        for path, memory in zip(paths, memories, strict=True):
            out = memory[1:-1].view(c.shape)
            with forcing(device, path):
                tt.addmm(out, a, b, semiring, out=out)
        for path, memory in zip(paths, memories.cpu(), strict=True):
            assert_identical(memory, expected, f"{shapes} on path {path}")


def test_a_contiguous_out_needs_no_temporary():
    a, out = torch.randn(2000, 2), torch.zeros(2000, 2000)
    with torch.profiler.profile(profile_memory=True) as profile:
        tt.addmm(out, a, a.T, out=out)
    assert max(event.cpu_memory_usage for event in profile.events()) < out.nbytes / 2
    assert_identical(out[-1], (a[-1] + a).amax(-1).relu())


@pytest.mark.parametrize(
    "addend_in",
    [lambda x: x[:-1].T, lambda x: x[0], lambda x: x[:-1, :1], lambda x: x[1:]],
    ids=["transposed", "row", "column", "shifted"],
)
def test_out_may_overlap_c_in_any_way(device, addend_in):
    memory, a = torch.randn(71, 70, device=device), torch.randn(70, 2, device=device)
    expected = expected_of(addend_in(memory), a, a.T)
    assert_identical(tt.addmm(addend_in(memory), a, a.T, out=memory[:-1]), expected)


def test_blocks_of_one_matrix_do_not_overlap(device):
    d = torch.randn(30, 30, device=device)
    out, a, b = d[10:20, 20:], d[10:20, :10], d[:10, 20:]
    expected = d.cpu().clone()
    expected[10:20, 20:] = expected_of(out, a, b)
    tt.addmm(out, a, b, out=out)
    assert_identical(d, expected)


def test_interleaved_slices_do_not_overlap(device):
    out, a, b = torch.randn(8, 8, 3, device=device).unbind(-1)
    assert_identical(tt.matmul(a, b, out=out), expected_of(None, a, b))


@pytest.mark.parametrize("shapes", [((2, 1, 3, 4), (5, 4, 2)), ((4,), (2, 4, 3)), ((4,), (4,))])
@pytest.mark.filterwarnings("error")
def test_an_empty_out_is_resized_silently(device, shapes):
    a, b = make_operands(*shapes, "normal", "max_plus", torch.float32, device)
    out = tt.matmul(a, b, out=a.new_empty(0))
    assert_identical(tt.matmul(a, b, out=out), expected_of(None, a, b))


def test_any_other_out_is_resized_with_a_warning(inputs):
    with pytest.warns(UserWarning, match=r"was resized since it had shape \[3\]"):
        out = tt.addmm(*inputs, out=inputs[0].new_empty(3))
    assert_identical(out, expected_of(*inputs))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_autograd_notices_the_edit(inputs, mode):
    c, a, b = inputs
    loss = (c * torch.ones_like(c, requires_grad=True)).sum()
    with mode():
        tt.matmul(a, b, out=c)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_parameters_under_no_grad(inputs):
    c, a, b = map(torch.nn.Parameter, inputs)
    expected = expected_of(c, a, b)
    with torch.no_grad():
        assert_identical(tt.addmm(c, a, b, out=c), expected)


@pytest.mark.parametrize("negated", ["c", "a", "b", "cab"])
def test_lazily_negated_views(inputs, negated):
    c, a, b = (
        torch._neg_view(-x) if name in negated else x.clone()
        for name, x in zip("cab", inputs, strict=True)
    )
    assert_identical(tt.addmm(c, a, b, out=c).resolve_neg(), expected_of(*inputs))


def test_a_lazy_clone_leaves_its_original_alone(device):
    a = torch.randn(9, 9, device=device)
    before, out = a.clone(), a._lazy_clone()
    assert_identical(tt.addmm(out, a, a, out=out), expected_of(before, before, before))
    assert_identical(a, before)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled(device, backend):
    def relax(d, out):
        copy = d.clone()
        tt.addmm(copy, d, d, out=copy)
        again = copy.clone()
        tt.addmm(again, copy, copy, out=again)
        return tt.matmul(again, d, out=out)

    torch.compiler.reset()
    compiled = torch.compile(relax, fullgraph=True, dynamic=True, backend=backend)
    for size in [5, 8]:
        d, out = (torch.randn(size, size, device=device) for _ in range(2))
        assert compiled(d, out) is out
        assert_identical(out, relax(d, torch.empty_like(d)))
