"""The distance between two series under dynamic time warping."""

from typing import cast

from torch import Tensor

from torch_tropical._arguments import as_count, as_temperature, check_dense, check_dtype
from torch_tropical._dtw import derivatives as _derivatives  # noqa: F401
from torch_tropical._dtw.operators import DTW
from torch_tropical._dtypes import FLOATS
from torch_tropical._lengths import Lengths, checked_lengths
from torch_tropical._torch import modes
from torch_tropical._torch.autocast import autocast

_WIDEST_BAND = 2**62


def dtw(
    cost: Tensor,
    row_lengths: Lengths = None,
    column_lengths: Lengths = None,
    temperature: float = 0,
    band: int | None = None,
) -> Tensor:
    """Finds the least sum of costs along a path from the first cell to the last.

    A path steps down, right or diagonally, and pays for each cell that it visits.

    Args:
        cost: A float tensor of shape ``(batch, rows, columns)``. An entry of inf forbids its cell.
        row_lengths: An integer from 1 to ``rows`` for each pair of series, as a tensor on any
            device, a list or a NumPy array. What lies past a length is ignored, even NaN.
        column_lengths: Likewise, from 1 to ``columns``.
        temperature: Above 0 the result is soft-DTW with this gamma, which is
            ``-temperature * log(sum(exp(-path_cost / temperature)))`` over all paths.
        band: A Sakoe-Chiba radius. With equal lengths, paths keep to ``abs(row - column) <= band``.
            Unequal lengths widen the band by their difference, on the side of the last cell.

    Returns:
        Differentiable distances of shape ``(batch,)``. At temperature 0 the gradient marks one best
        path, and above it holds the probability that a path visits each cell. A pair with no
        allowed path has the distance inf and zero gradient.

    Example:
        >>> x, y = torch.tensor([0.0, 1, 3]), torch.tensor([0.0, 0, 1, 2])
        >>> cost = (x[:, None] - y).abs()[None].requires_grad_()
        >>> distances = tt.dtw(cost)
        >>> distances.tolist()
        [1.0]
        >>> torch.autograd.grad(distances, cost)[0][0].nonzero().tolist()
        [[0, 0], [0, 1], [1, 2], [2, 3]]
    """
    check_dense("cost", cost)
    check_dtype("cost has", cost.dtype, "", FLOATS)
    if cost.dim() != 3 or cost.shape[1] == 0 or cost.shape[2] == 0:
        raise RuntimeError(
            f"cost has shape {list(cost.shape)}, but must have (batch, rows, columns) with at "
            "least one cell"
        )
    batch, rows, columns = cost.shape
    if row_lengths is not None:
        row_lengths = checked_lengths("row_lengths", row_lengths, batch, rows, cost.device)
    if column_lengths is not None:
        column_lengths = checked_lengths(
            "column_lengths", column_lengths, batch, columns, cost.device
        )
    if band is not None:
        band = min(as_count("band", band), _WIDEST_BAND)
    arguments = autocast(cost), row_lengths, column_lengths, as_temperature(temperature), band
    if modes.can_skip_autograd(*[x for x in arguments[:3] if x is not None]):
        return cast(Tensor, modes.below_autograd(DTW, *arguments))
    return cast(Tensor, DTW(*arguments))
