"""The closure in a user's semiring."""

import torch
from torch import Tensor

from torch_tropical._matmul.product import addmm, matmul
from torch_tropical._paths.best_paths import nan_error
from torch_tropical._paths.cycles import has_cycle, without_rounding_cycles
from torch_tropical._paths.floyd_warshall import unchecked_closure
from torch_tropical._semiring import exactness
from torch_tropical._semiring.semiring import Semiring
from torch_tropical._torch.autograd import beneath_transforms
from torch_tropical._torch.indexing import with_derivatives_of

_MOST_DOUBLINGS = 64
# A derivative of order n joins n + 1 paths, even by edges that weigh nothing.
_DOUBLINGS_FOR_DERIVATIVES = 4


def user_closure(w: Tensor, semiring: Semiring, stored_as: torch.dtype) -> tuple[Tensor, Tensor]:
    """Checked, and without derivatives. Also gives the weights by which the paths were compared."""
    if w.numel() == 0 or w.is_meta:
        return w.new_empty(w.shape), w.new_empty(w.shape)
    if w.isnan().any():
        raise nan_error(semiring)
    exactness.check_domain([w], semiring, "w")
    exactness.check_laws([w], semiring, w.shape[-1] + 1, "w")
    edges = semiring.converted(w, w.dtype if w.is_floating_point() else torch.int64)
    if semiring.adds_by_function:
        paths, _ = _series(edges, semiring)
    else:
        paths, edges = _best(w, edges, semiring, stored_as)
    return paths if w.is_floating_point() else _narrowed(paths, w, semiring), edges


def _narrowed(paths: Tensor, w: Tensor, semiring: Semiring) -> Tensor:
    if paths.dtype == w.dtype:
        return paths
    is_one = paths == semiring.one_in(paths.dtype)
    weights = paths.masked_fill(semiring.is_identity(paths), 0)
    semiring.check_fit(weights, w.dtype, "the closure of w holds")
    return semiring.converted(paths, w.dtype).masked_fill_(is_one, semiring.one_in(w.dtype))


def with_derivatives_by_squaring(
    values: Tensor, w: Tensor, compared: Tensor, semiring: Semiring
) -> Tensor:
    """addmm gives a tie to the path found earlier, so no gradient goes round a needless cycle."""
    n = w.shape[-1]
    w = with_derivatives_of(w, compared)
    paths = w.masked_fill(torch.eye(n, dtype=torch.bool, device=w.device), semiring.one_in(w.dtype))
    for _ in range(max(n - 2, 0).bit_length()):
        paths = addmm(paths, paths, paths, semiring.text)
    return with_derivatives_of(torch.where(values == semiring.zero, values, paths), values)


def with_derivatives_by_doubling(values: Tensor, w: Tensor, semiring: Semiring) -> Tensor:
    """Repeats the series, for a semiring whose terms share the gradient."""
    (doublings,) = (0,) if w.is_meta else beneath_transforms(lambda x: _series(x, semiring)[1:], w)
    is_loop = torch.eye(w.shape[-1], dtype=torch.bool, device=w.device)
    sums, power = (
        w.new_full(is_loop.shape, semiring.zero).masked_fill(is_loop, semiring.one_in(w.dtype)),
        w,
    )
    for step in range(doublings + _DOUBLINGS_FOR_DERIVATIVES):
        power = matmul(power, power, semiring.text) if step > 0 else power
        sums = addmm(sums, power, sums, semiring.text)
    return with_derivatives_of(sums, values)


def _best(
    w: Tensor, edges: Tensor, semiring: Semiring, stored_as: torch.dtype
) -> tuple[Tensor, Tensor]:
    paths = unchecked_closure(edges, exactness.marking_overflow(semiring, edges.dtype))
    # Going round a cycle that beats the empty path overflows too, and is then the real cause.
    if overflowed := exactness.has_overflowed(paths, semiring):
        paths = unchecked_closure(edges, semiring)
    if paths.isnan().any():
        raise ValueError("multiply gives NaN for a path in w, as 0 / 0 or inf - inf would")
    if (is_cyclic := has_cycle(paths, semiring)[..., None, None]).any():
        worse_paths, worse_edges = without_rounding_cycles(w, edges, paths, semiring, stored_as)
        paths, edges = worse_paths.where(is_cyclic, paths), worse_edges.where(is_cyclic, edges)
    if overflowed:
        raise OverflowError("the weight of a path in w does not fit in int64. Use float64")
    return paths, edges


def _series(edges: Tensor, semiring: Semiring) -> tuple[Tensor, int]:
    """Doubles the length of the paths that are summed, and counts how often that changes sums."""
    marking = exactness.marking_overflow(semiring, edges.dtype)
    sums, power = edges, edges
    for doublings in range(_MOST_DOUBLINGS):
        longer, power = addmm(sums, power, sums, marking.text), matmul(power, power, marking.text)
        if exactness.has_overflowed(longer, semiring):
            if torch.float64 in semiring.dtypes:  # Tells whether it converges at all.
                _series(semiring.converted(edges, torch.float64), semiring)
            raise OverflowError("the closure of w does not fit in int64. Use float64")
        if longer.isnan().any() or (longer.isinf() & ~semiring.is_identity(longer)).any():
            break
        # Terms that cancel leave the sums as they are too.
        if torch.equal(longer, sums) and torch.equal(marking.add(sums, power), sums):
            loops = longer.diagonal(0, -2, -1)
            loops.copy_(semiring.add(torch.full_like(loops, semiring.one_in(edges.dtype)), loops))
            return longer, doublings
        sums = longer
    raise ValueError("the sum over ever longer paths in w does not converge, so it has no closure")
