"""Compiled, exported and captured graphs, against the eager expression.

One function holds every semiring and both ways in, because each compilation takes seconds.
"""

import pytest
import torch

from tests.support.eager import WAYS_IN, Eager, every_product, random_inputs
from tests.support.operands import SEMIRINGS


class Products(torch.nn.Module):
    def __init__(self, *ways):
        super().__init__()
        self.ways = ways or tuple(WAYS_IN.values())

    def forward(self, c, a, b):
        results = []
        for way in self.ways:
            for semiring in SEMIRINGS:
                results += every_product(way, semiring, c, a, b)
            results.append(way.addmm(c > 0, a > 0, b > 0, "or_and"))
        return results


EAGER = Products(Eager, Eager)


def step(model, inputs):
    """The results, then the gradients of a sum that weighs each result differently."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = model(*inputs)
    loss = sum((x * (1 + place)).sin().sum() for place, x in enumerate(results) if x.requires_grad)
    return [x.detach().clone() for x in (*results, *torch.autograd.grad(loss, inputs))]


def assert_step_is_right(model, inputs):
    actual = step(model, inputs)
    torch.testing.assert_close(actual, step(EAGER, inputs))
    assert all(gradient.any() for gradient in actual[-3:])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_one_dynamic_graph_serves_every_shape(device):
    compiled = torch.compile(Products(), fullgraph=True, dynamic=True)
    assert_step_is_right(compiled, random_inputs(device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_step_is_right(compiled, random_inputs(device, 7, 9, 6))
        assert_step_is_right(compiled, random_inputs(device, 3, 40_000, 3))


def test_static_shapes(device):
    compiled = torch.compile(Products(), fullgraph=True, backend="aot_eager")
    assert_step_is_right(compiled, random_inputs(device))


@pytest.mark.cuda
def test_reduced_overhead():
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(Products(), fullgraph=True, mode="reduce-overhead")
    for seed in range(4):  # A warm-up, a recording and replays.
        torch.compiler.cudagraph_mark_step_begin()
        assert_step_is_right(compiled, random_inputs("cuda", seed=seed))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_function_transforms_inside_a_compiled_graph(device, way):
    def per_sample_gradients(way, c, a, b):
        def loss(c, a, b):
            return sum(way.addmm(c, a, b, name).sin().sum() for name in ("min_plus", "max_min"))

        return torch.func.vmap(torch.func.grad(loss, (0, 1, 2)), (None, 0, None))(c, a, b)

    compiled = torch.compile(per_sample_gradients, fullgraph=True, backend="aot_eager")
    inputs = random_inputs(device)
    torch.testing.assert_close(compiled(way, *inputs), per_sample_gradients(Eager, *inputs))


@pytest.mark.parametrize("strict", [False, True], ids=["traced", "strict"])
def test_export_save_and_load(device, strict, tmp_path):
    m, k, n = torch.export.dims("m", "k", "n")
    shapes = {0: n}, {1: m, 2: k}, {0: k, 1: n}
    program = torch.export.export(
        Products(), random_inputs(device), dynamic_shapes=shapes, strict=strict
    )
    torch.export.save(program, tmp_path / "products.pt2")
    loaded = torch.export.load(tmp_path / "products.pt2")
    assert_step_is_right(loaded.module(), random_inputs(device, 7, 9, 6))
    # Saved programs hold these names.
    called = {str(node.target) for node in loaded.graph.nodes if "tropical" in str(node.target)}
    names = "matmul", "matmul_with_indices", "addmm"
    assert called == {f"torch_tropical.{name}.default" for name in names}


@pytest.mark.cuda
def test_cuda_graph_of_forward_and_backward():
    model, inputs, graph = Products(), random_inputs("cuda"), torch.cuda.CUDAGraph()
    step(model, inputs)
    with torch.cuda.graph(graph):
        results = step(model, inputs)
    for captured, fresh in zip(inputs, random_inputs("cuda", seed=1), strict=True):
        captured.copy_(fresh)
    graph.replay()
    torch.testing.assert_close(results, step(EAGER, inputs))
