"""The gradients of narrow products in log, which keep no normalizers: see log_gradients.h."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from torch_tropical._dtypes import widened
from torch_tropical._semiring.shared_gradient import Structure
from torch_tropical._torch import library, modes
from torch_tropical._torch.autograd import link, suits_kernels

_LONGEST_SIDE = 16


def _has_small_right(a_shape: Sequence[int], b_shape: Sequence[int], side: int) -> bool:
    """`side` is the length of b's side other than K."""
    return side <= _LONGEST_SIDE and (len(b_shape) == 2 or a_shape[:-2] == b_shape[:-2])


def is_narrow(a: Tensor, b: Tensor) -> bool:
    """Whether one operand's matrices are small, and none is repeated for a part of the batch."""
    if a.is_nested or b.is_nested:  # The operator refuses them.
        return False
    of_a, of_b = a.shape, b.shape
    if min(len(of_a), len(of_b)) < 2 or 0 in (*of_a, *of_b) or a.is_meta:
        return False
    # With K = 1 the parts may add up to one number, whose bits PyTorch lets the threads change.
    if not 1 < of_a[-1] <= _LONGEST_SIDE:
        return False
    return _has_small_right(of_a, of_b, of_b[-1]) or _has_small_right(of_b, of_a, of_a[-2])


def link_narrow(general: Structure, values: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return link(values, (a, b), partial(_backward, general), (a, b))


def _backward(
    general: Structure, grad: Tensor, saved: Sequence[Tensor], wanted: Sequence[bool]
) -> Sequence[Tensor | None]:
    a, b = saved
    # No tracer may record the kernel, which has no rules for fake tensors, vmap or derivatives.
    if type(grad) is not Tensor or not suits_kernels(grad) or modes.is_in_dispatch_mode():
        return general.log_gradients(grad, a, b, wanted)
    if _has_small_right(a.shape, b.shape, b.shape[-1]):
        return _gradients(grad, a, b)
    of_b, of_a = _gradients(grad.mT, b.mT, a.mT)
    return of_a.mT, of_b.mT


def _gradients(grad: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    k, n = b.shape[-2:]
    matrices = b.numel() // (k * n)
    arguments = (widened(x).reshape(matrices, -1, x.shape[-1]) for x in (grad, a, b))
    of_a, parts = modes.below_autograd(library.NARROW_LOG_GRADIENTS, *arguments)
    of_b = parts if parts.shape[1] == 1 else parts.sum(1)
    return of_a.view(a.shape).to(dtype=a.dtype), of_b.view(b.shape).to(dtype=b.dtype)
