"""The out= argument: resizing, autograd's rules for it, and lazily negated views.

The operator itself checks the memory of out, and decides whether it needs a temporary.
"""

import warnings
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from torch_tropical._arguments import check_alike, check_tensor
from torch_tropical._matmul.checks import check_product
from torch_tropical._torch import modes
from torch_tropical._torch.internals import is_alias_of, negated_view
from torch_tropical._torch.library import MULTIPLY_INTO, REGISTRATIONS, register_derivatives


def multiply_into(out: Tensor, c: Tensor | None, a: Tensor, b: Tensor, semiring: str) -> Tensor:
    tensors = {"out": out, "a": a, "b": b} if c is None else {"out": out, "c": c, "a": a, "b": b}
    for name, tensor in tensors.items():
        check_tensor(name, tensor)
    if out.shape != _unchecked_shape(a.shape, b.shape):
        _resize(out, c, a, b, semiring)
    if modes.can_skip_autograd(*tensors.values()):
        _mark_edited(out)
        modes.below_autograd(MULTIPLY_INTO, out, c, a, b, semiring, True)
    else:
        # If `out` is a clone of an operand, the compiler may let the two share memory.
        MULTIPLY_INTO(out, c, a, b, semiring, not torch.compiler.is_compiling())
    return out


def copied_into(out: Tensor, values: Tensor) -> Tensor:
    """Unlike copy_, by PyTorch's rules for out=."""
    check_tensor("out", out)
    check_alike("the product", values, "out", out)
    return torch.mul(values, 1, out=out)


def _unchecked_shape(a: torch.Size, b: torch.Size) -> tuple[int, ...]:
    """The product's shape, at a tenth of the cost of check_product. The operator checks later."""
    left, right = tuple(a), tuple(b)
    pairs = zip_longest(left[-3::-1], right[-3::-1], fillvalue=1)
    return (*[y if x == 1 else x for x, y in pairs][::-1], *left[-2:-1], *right[-2:][1:])


def _resize(out: Tensor, c: Tensor | None, a: Tensor, b: Tensor, semiring: str) -> None:
    shape = check_product(c, a, b, semiring)
    check_alike("a", a, "out", out)
    for name, tensor in ("a", a), ("b", b), ("c", c):
        if tensor is not None and is_alias_of(out, tensor):
            raise RuntimeError(
                f"out shares its storage with {name} and cannot be resized, so it must have the "
                f"product's shape {list(shape)}, but has {list(out.shape)}"
            )
    if out.numel() != 0:
        warnings.warn(
            f"An output with one or more elements was resized since it had shape "
            f"{list(out.shape)}, which does not match the required output shape {list(shape)}. "
            "PyTorch deprecates this. To reuse out, call out.resize_(0) first",
            stacklevel=4,
        )
    out.resize_(shape)


def _mark_edited(out: Tensor) -> None:
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(
            "out is an inference tensor, which only inference mode may edit. Clone it first"
        )
    torch.autograd.graph.increment_version(out)


def _refuse_differentiation(keys: modes.DispatchKeySet, *arguments: Any) -> None:
    out, c, a, b, *_ = arguments
    for name, tensor in ("a", a), ("b", b), ("c", c), ("out", out):
        if tensor is not None and modes.records_graph(tensor):
            raise RuntimeError(
                "functions with out=... arguments don't support automatic differentiation, but "
                f"{name} requires grad. Omit out=, or call under torch.no_grad()"
            )
        # Looking for a tangent adds a node to a trace, which Inductor's second tracing trips over.
        if modes.is_in_forward_mode() and modes.has_tangent(tensor):
            raise NotImplementedError(
                "functions with out=... arguments don't support forward AD, but "
                f"{name} has a tangent"
            )
    _mark_edited(out)
    modes.redispatch(MULTIPLY_INTO, keys, *arguments)


def _resolve_negation(
    out: Tensor, c: Tensor | None, a: Tensor, b: Tensor, semiring: str, refuse_overlap: bool
) -> None:
    """PyTorch's own fallback expects an operator to return the tensor that it edits."""
    memory = negated_view(out) if out.is_neg() else out
    c = None if c is None else c.resolve_neg()
    MULTIPLY_INTO(memory, c, a.resolve_neg(), b.resolve_neg(), semiring, refuse_overlap)
    if out.is_neg():
        memory.neg_()


register_derivatives(MULTIPLY_INTO, _refuse_differentiation)
REGISTRATIONS.impl(MULTIPLY_INTO, _resolve_negation, "Negative")
