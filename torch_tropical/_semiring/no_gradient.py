"""The error for a derivative of a semiring that adds by a function.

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

REGISTRATIONS.define("_refuse_gradient(Tensor grad, str name) -> Tensor")
_REFUSE = torch.ops.torch_tropical._refuse_gradient.default


@torch.library.impl(REGISTRATIONS, "_refuse_gradient", "CompositeExplicitAutograd")
def _refuse(_: Tensor | None, name: str) -> Tensor:
    raise NotImplementedError(
        f"the semiring {name!r} adds by a function, so it has no gradient. Gradients need "
        "add='max' or add='min'. Detach the operands, or call under torch.no_grad()"
    )


@torch.library.register_fake(_REFUSE, lib=REGISTRATIONS)
def _fake(grad: Tensor, name: str) -> Tensor:
    return grad.new_empty(())


def without_gradient(
    compute: Callable[[], Tensor], inputs: Sequence[Tensor], semiring: str
) -> Tensor:
    """`compute` must not record a graph of its own."""
    name, records = find_semiring(semiring).name, records_graph(*inputs)
    if any(map(has_tangent, inputs)) or (records and is_under_torch_func()):
        _refuse(None, name)
    shapes = [x.shape for x in inputs]

    def backward(grad: Tensor, *_: Any) -> list[Tensor]:
        never = _REFUSE(grad.detach(), name)
        return [never.expand(shape) for shape in shapes]

    return link(compute(), inputs, backward, ()) if records else compute()
