"""Dynamic time warping by its definition, in float64."""

import math

import numpy
import torch

import torch_tropical as tt

TOLERANCES = {torch.float64: 1e-11, torch.float32: 5e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def make_cost(shape, kind="uniform", dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    cost = torch.rand(shape, generator=generator, dtype=torch.float64)
    if kind == "ties":
        cost = (cost * 3).floor()
    elif kind == "signed":
        cost = 4 * cost - 2
    elif kind == "forbidden":
        cost[torch.rand(shape, generator=generator) < 0.1] = math.inf
    return cost.to(dtype)


def is_in_band(row, column, rows, columns, band):
    if band is None:
        return (row >= 0) & (column >= 0)
    ahead = column - row
    return (ahead >= min(columns - rows, 0) - band) & (ahead <= max(columns - rows, 0) + band)


def every_path(row, column):
    """Those to this cell, in the order of the tie rule."""
    if row == column == 0:
        yield [(0, 0)]
    elif row >= 0 and column >= 0:
        for before in (row - 1, column - 1), (row - 1, column), (row, column - 1):
            yield from ([*path, (row, column)] for path in every_path(*before))


def enumerated(matrix, temperature, band=None):
    """One pair's distance, with derivatives of every order. The band must leave a finite path."""
    rows, columns = matrix.shape
    paths = [
        path
        for path in every_path(rows - 1, columns - 1)
        if all(is_in_band(*cell, rows, columns, band) for cell in path)
    ]
    marks = torch.zeros(len(paths), rows, columns, dtype=torch.bool)
    for number, path in enumerate(paths):
        marks[(number, *zip(*path, strict=True))] = True
    sums = torch.where(marks.to(matrix.device), matrix, 0).sum((1, 2))
    return -temperature * (-sums / temperature).logsumexp(0) if temperature else sums.min(0).values


def _prefixes(matrix, temperature):
    """Entry (i + 1, j + 1) is the distance to cell (i, j)."""
    (rows, columns), costs = matrix.shape, matrix.numpy()
    table = numpy.full((rows + 1, columns + 1), math.inf)
    table[0, 0] = 0
    for diagonal in range(rows + columns - 1):
        i = numpy.arange(max(diagonal - columns + 1, 0), min(diagonal + 1, rows))
        j = diagonal - i
        before = numpy.stack([table[i, j], table[i, j + 1], table[i + 1, j]])
        if temperature:
            least = -temperature * numpy.logaddexp.reduce(before / -temperature)
        else:
            least = before.min(0)
        table[i + 1, j + 1] = least + costs[i, j]
    return torch.from_numpy(table)


def _one_pair(matrix, temperature, band):
    rows, columns = matrix.shape
    inside = is_in_band(torch.arange(rows)[:, None], torch.arange(columns), rows, columns, band)
    matrix = torch.where(inside, matrix, math.inf)
    table = _prefixes(matrix, temperature)
    distance, gradient = table[-1, -1], torch.zeros_like(matrix)
    if distance == math.inf:
        return distance, gradient
    if temperature:  # The paths through a cell are a prefix and a suffix.
        suffixes = _prefixes(matrix.flip(0, 1), temperature)[1:, 1:].flip(0, 1)
        through = table[1:, 1:] + suffixes - matrix
        return distance, torch.where(
            matrix < math.inf, ((distance - through) / temperature).exp(), 0
        )
    i, j, entries = rows, columns, table.numpy()
    while i > 0:
        gradient[i - 1, j - 1] = 1
        i, j = min([(i - 1, j - 1), (i - 1, j), (i, j - 1)], key=entries.__getitem__)
    return distance, gradient


def textbook(cost, row_lengths=None, column_lengths=None, temperature=0, band=None):
    """The distances, and the gradient of their sum."""
    cost = cost.detach().cpu().double()
    batch, rows, columns = cost.shape
    distances, gradient = cost.new_empty(batch), torch.zeros_like(cost)
    for pair in range(batch):
        down = rows if row_lengths is None else int(row_lengths[pair])
        across = columns if column_lengths is None else int(column_lengths[pair])
        distances[pair], gradient[pair, :down, :across] = _one_pair(
            cost[pair, :down, :across], temperature, band
        )
    return distances, gradient


def with_gradient(cost, *arguments, **options):
    leaf = cost.detach().requires_grad_()
    distances = tt.dtw(leaf, *arguments, **options)
    return distances.detach(), torch.autograd.grad(distances, leaf, torch.ones_like(distances))[0]


def assert_warps_right(cost, expected=None, **options):
    """At temperature 0 the results must be exact."""
    distances, gradient = with_gradient(cost, **options)
    assert torch.equal(tt.dtw(cost.detach(), **options), distances)
    assert distances.dtype == gradient.dtype == cost.dtype
    expected = expected or textbook(cost, **options)
    tolerance = TOLERANCES[cost.dtype] if options.get("temperature") else 0
    for actual, wanted in zip((distances, gradient), expected, strict=True):
        torch.testing.assert_close(
            actual.cpu(), wanted.to(cost.dtype), rtol=tolerance, atol=tolerance
        )


def assert_curvature_is_right(cost, **options):
    """Compares a product with the Hessian to a central difference of the textbook's gradients."""
    change, step = make_cost(cost.shape, "signed", cost.dtype, seed=1).to(cost.device), 1e-5
    leaf = cost.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(tt.dtw(leaf, **options).sum(), leaf, create_graph=True)
    (actual,) = torch.autograd.grad(gradient, leaf, change)
    ahead, behind = (
        textbook(cost.double() + x * change.double(), **options) for x in (step, -step)
    )
    expected = (ahead[1] - behind[1]) / (2 * step)
    tolerance = max(10 * TOLERANCES[cost.dtype], 1e-6)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=tolerance, atol=tolerance)
