"""A whole contraction as one operator, so that torch.compile and torch.func need not look inside.

It plans when it runs. So a traced program holds only the equation, and takes any sizes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_tropical._semiring.semiring import SUM_TIMES
from torch_tropical._torch import modes
from torch_tropical._torch.library import REGISTRATIONS, register_derivatives
from torch_tropical.network._call import SCHEMA, Call, shapes_of
from torch_tropical.network._contraction import Limits
from torch_tropical.network._derivatives import with_derivatives
from torch_tropical.network._driver import Options
from torch_tropical.network._equation import parse
from torch_tropical.network._evaluation import check_operands, evaluate
from torch_tropical.network._executor import kind_of
from torch_tropical.network._log_tasks import log_gradients
from torch_tropical.network._pairwise import as_product, is_product, known_terms

# Exported programs name it, so this never changes. Without with_states, the states come back empty.
REGISTRATIONS.define(f"_einsum(Tensor[] operands, {SCHEMA}) -> (Tensor, Tensor)")
# The gradients in the log semiring.
REGISTRATIONS.define(f"_einsum_backward(Tensor[] operands, Tensor grad, {SCHEMA}) -> Tensor[]")
EINSUM = torch.ops.torch_tropical._einsum.default
_BACKWARD = torch.ops.torch_tropical._einsum_backward.default


@torch.library.impl(REGISTRATIONS, "_einsum", "CompositeExplicitAutograd")
@modes.uncompiled
def _run(operands: Sequence[Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call.of(arguments)
    semiring = check_operands(operands, call.semiring, call.with_states)
    contraction = call.contraction(shapes_of(operands), operands[0])
    return _results(*evaluate(contraction, operands, semiring, call.with_states, Options()))


@torch.library.impl(REGISTRATIONS, "_einsum_backward", "CompositeExplicitAutograd")
@modes.uncompiled
def _run_backward(operands: Sequence[Tensor], grad: Tensor, *arguments: Any) -> list[Tensor]:
    contraction = Call.of(arguments).contraction(shapes_of(operands), operands[0])
    return list(log_gradients(contraction, operands, grad, Options()))


@torch.library.register_fake(_BACKWARD, lib=REGISTRATIONS)
def _fake_backward(operands: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in operands]


@torch.library.register_fake(EINSUM, lib=REGISTRATIONS)
def _fake(operands: Sequence[Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    call, like = Call.of(arguments), operands[0]
    network = call.network(shapes_of(operands))
    check_operands(operands, call.semiring, call.with_states)
    shape = network.shape_of(network.output)
    states_shape = (len(network.summed), *shape) if call.with_states else (0,)
    return like.new_empty(shape), like.new_empty(states_shape, dtype=torch.int64)


def _with_derivatives(
    keys: modes.DispatchKeySet, operands: Sequence[Tensor], *arguments: Any
) -> Any:
    call = Call.of(arguments)
    network = call.network(shapes_of(operands))
    semiring = check_operands(operands, call.semiring, call.with_states)
    is_free = not call.with_states and call.memory_limit is None and call.max_terms is None
    if is_free and is_product(network) and semiring is not SUM_TIMES:
        most_terms = Limits(None, None).terms_on(kind_of(operands[0].device))
        if known_terms(network) <= most_terms:
            return _results(as_product(network, operands, call.semiring))
    if not modes.wants_derivatives(*operands):
        return modes.redispatch(EINSUM, keys, operands, *call)

    def run(with_states: bool) -> Any:
        constants = [x.detach() for x in operands] if with_states or is_transformed else operands
        return modes.redispatch(EINSUM, keys, constants, *call._replace(with_states=with_states))

    is_transformed = not semiring.has_winner and modes.is_transformed(*operands)
    value, states = with_derivatives(
        run, network, operands, semiring, call, lambda *x: _BACKWARD(*x, *call)
    )
    return _results(value, states if call.with_states else None)


def _results(value: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return value, value.new_empty(0, dtype=torch.int64) if states is None else states


register_derivatives(EINSUM, _with_derivatives)


@torch.library.register_vmap(EINSUM, lib=REGISTRATIONS)
def _batched(_: Any, dims: Any, operands: Sequence[Tensor], *arguments: Any) -> Any:
    """The mapped dimension is one more label, and the output's first."""
    call, is_mapped = Call.of(arguments), [dim is not None for dim in dims[0]]
    ranks = tuple(x.dim() - mapped for x, mapped in zip(operands, is_mapped, strict=True))
    own = parse(call.equation, ranks)
    new = len(own.symbols)
    pairs = zip(own.inputs, is_mapped, strict=True)
    inputs = tuple((new, *labels) if mapped else labels for labels, mapped in pairs)
    batched = replace(own, inputs=inputs, output=(new, *own.output))
    # Labels are numbered as they appear, so those after the new one move up.
    earlier = len({label for labels in own.inputs[: is_mapped.index(True)] for label in labels})
    sliced = [label + (label >= earlier) for label in call.sliced]
    stacks = [
        x if dim is None else x.movedim(dim, 0) for x, dim in zip(operands, dims[0], strict=True)
    ]
    results = EINSUM(stacks, *call._replace(equation=batched.text(), sliced=sliced))
    return results, (0, 1 if call.with_states else None)
