"""The error for a derivative that a user's semiring lacks.

Reverse mode gets it only when a gradient is asked for, so a compiled forward pass still runs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tropical._semiring.semiring import find_semiring
from torch_tropical._torch.autograd import link
from torch_tropical._torch.library import REGISTRATIONS
from torch_tropical._torch.modes import has_tangent, is_under_torch_func, records_graph

REGISTRATIONS.define("_refuse_gradient(Tensor grad, str semiring) -> Tensor")
_REFUSE = torch.ops.torch_tropical._refuse_gradient.default


@torch.library.impl(REGISTRATIONS, "_refuse_gradient", "CompositeExplicitAutograd")
def _refuse(_: Tensor | None, semiring: str) -> Tensor:
    found = find_semiring(semiring)
    if found.shares_gradient:
        built_in = "sum_times" if found.addition == "sum" else "log"
        fault = (
            f"adds by {found.addition!r}, so it has no gradient in a network, unless einsum runs "
            f"that as one product. Networks have one in {built_in!r}"
        )
    else:
        fault = (
            "adds by a function, so it has no gradient. Gradients need add='max', 'min', 'sum' or "
            "'logsumexp'"
        )
    raise NotImplementedError(
        f"the semiring {found.name!r} {fault}. Detach the operands, or call under torch.no_grad()"
    )


@torch.library.register_fake(_REFUSE, lib=REGISTRATIONS)
def _fake(grad: Tensor, semiring: str) -> Tensor:
    return grad.new_empty(())


def without_gradient(
    compute: Callable[[], Tensor], inputs: Sequence[Tensor], semiring: str
) -> Tensor:
    """`compute` must not record a graph of its own."""
    records = records_graph(*inputs)
    if any(map(has_tangent, inputs)) or (records and is_under_torch_func()):
        _refuse(None, semiring)
    shapes = [x.shape for x in inputs]

    def backward(grad: Tensor, *_: Any) -> list[Tensor]:
        never = _REFUSE(grad.detach(), semiring)
        return [never.expand(shape) for shape in shapes]

    return link(compute(), inputs, backward, ()) if records else compute()
