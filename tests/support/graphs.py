"""Seeded graphs, and their best paths by a textbook Floyd-Warshall in NumPy."""

import itertools
import math

import numpy as np
import torch

import torch_tropical as tt
from tests.support.definition import MINIMIZING, MULTIPLY, zero_of

# Weights that make no cycle beat the empty path, and whose sums and products are exact. Many cost
# nothing, so that the best paths tie and their last edges form cycles.
WEIGHTS = {
    "min_plus": [0, 0, 1, 2],
    "max_plus": [0, 0, -1, -2],
    "max_times": [1, 1, 0.5, 0.25],
    "max_min": [-1, 0, 1, 2],
    "min_max": [-1, 0, 1, 2],
    "or_and": [1],
}


def one_of(semiring, dtype):
    if semiring in ("max_min", "min_max"):
        return zero_of("min_plus" if semiring == "max_min" else "max_plus", dtype)
    return int(semiring in ("max_times", "or_and"))


def random_graph(shape, semiring="min_plus", dtype=torch.float32, degree=3, seed=0):
    """`shape` is (..., n). Sums get weights of both signs, from a potential on the vertices."""
    torch.manual_seed(seed)
    n, weights = shape[-1], torch.tensor(WEIGHTS[semiring])
    w = weights[torch.randint(len(weights), (*shape, n))]
    if semiring.endswith("plus"):
        potential = torch.randint(4, shape)
        w = w + potential[..., None] - potential[..., None, :]
    missing = torch.rand(w.shape) * n > degree
    return w.to(dtype).masked_fill(missing, zero_of(semiring, dtype))


def by_definition(w, semiring="min_plus"):
    w = w.detach().cpu()
    zero, one = zero_of(semiring, torch.float64), one_of(semiring, torch.float64)
    paths = w.double().masked_fill(w == zero_of(semiring, w.dtype), zero).numpy()
    better, n = np.minimum if semiring in MINIMIZING else np.maximum, w.shape[-1]
    paths[..., range(n), range(n)] = one
    for k in range(n):
        paths = better(paths, MULTIPLY[semiring](paths[..., :, k, None], paths[..., None, k, :]))
    paths = torch.from_numpy(paths)
    result = paths.nan_to_num(posinf=0, neginf=0).to(w.dtype)
    if w.dtype != torch.bool:
        result[paths == math.inf] = zero_of("min_plus", w.dtype)
        result[paths == -math.inf] = zero_of("max_plus", w.dtype)
    return result


def route_edges(predecessors, source, target):
    """`predecessors` is the source's row, as a list."""
    vertices = [target]
    while predecessors[vertices[-1]] >= 0:
        vertices.append(predecessors[vertices[-1]])
        assert len(vertices) <= len(predecessors), "the predecessors form a cycle"
    assert vertices in ([target], [*vertices[:-1], source])
    return list(itertools.pairwise(vertices[::-1]))


def assert_routes_are_right(w, distances, predecessors, tolerance=0.0, sources=None):
    """Follows all routes of one graph back to their sources, in strides that double."""
    vertices = torch.arange(len(w), device=w.device)
    sources = vertices if sources is None else vertices[sources]
    sources = sources[:, None].expand_as(distances)
    has_route = (distances != zero_of("min_plus", w.dtype)) & (sources != vertices)
    assert torch.equal(predecessors.clamp(max=0), has_route.long() - 1)
    reached = torch.where(has_route, predecessors, vertices)
    lengths = torch.where(has_route, w[reached, vertices].double(), 0)
    for _ in range(len(w).bit_length()):
        lengths, reached = lengths + lengths.gather(1, reached), reached.gather(1, reached)
    assert torch.equal(reached[has_route], sources[has_route])
    stated = distances[has_route].double()
    torch.testing.assert_close(lengths[has_route], stated, rtol=tolerance, atol=0)


def assert_same_on_cuda(w, sources):
    """The distances, the predecessors and a gradient whose sums are exact, to the last bit."""

    def results(w):
        found = tt.shortest_paths(w.requires_grad_(w.is_floating_point()), sources)
        if not w.requires_grad:
            return found
        (gradient,) = torch.autograd.grad(found.distances, w, torch.ones_like(found.distances))
        return *found, gradient.values() if gradient.is_sparse else gradient

    for actual, expected in zip(results(w.cuda()), results(w.detach()), strict=True):
        assert torch.equal(actual.cpu(), expected)
