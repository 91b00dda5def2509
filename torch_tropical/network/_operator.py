"""A whole contraction as one operator, so that torch.compile and torch.func need not look inside.

It plans when it runs. So a traced program holds only the equation, and takes any sizes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._semiring.semiring import LOG
from torch_tropical._torch import modes
from torch_tropical._torch.library import REGISTRATIONS, register_derivatives
from torch_tropical.network._best_task import Best
from torch_tropical.network._caches import cached
from torch_tropical.network._contraction import Contraction, Limits, planned
from torch_tropical.network._derivatives import with_derivatives
from torch_tropical.network._driver import Options
from torch_tropical.network._equation import Shape, parse
from torch_tropical.network._evaluation import check_operands, evaluate
from torch_tropical.network._executor import kind_of
from torch_tropical.network._log_tasks import log_gradients
from torch_tropical.network._network import Network
from torch_tropical.network._pairwise import as_product, is_product, known_terms, step_by_step

# Exported programs name it, so this never changes. Without with_states, the states come back empty.
_CALL = (
    "str equation, str semiring, bool with_states, int[]? path, int[] sliced, int? memory_limit, "
    "float? max_terms, int seed"
)
REGISTRATIONS.define(f"_einsum(Tensor[] operands, {_CALL}) -> (Tensor, Tensor)")
# The gradients in the log semiring.
REGISTRATIONS.define(f"_einsum_backward(Tensor[] operands, Tensor grad, {_CALL}) -> Tensor[]")
EINSUM = torch.ops.torch_tropical._einsum.default
_BACKWARD = torch.ops.torch_tropical._einsum_backward.default
_given = cached(lambda contraction, *_: contraction.network.items)(Contraction)


class Call(NamedTuple):
    """The operator's arguments after the operands. `path` is a Path, flattened."""

    equation: str
    semiring: str
    with_states: bool
    path: Sequence[int] | None
    sliced: Sequence[int]
    memory_limit: int | None
    max_terms: float | None
    seed: int

    @staticmethod
    def of(arguments: Sequence[Any]) -> "Call":
        """AOTInductor passes None for an empty list."""
        call = Call(*arguments)
        return call._replace(sliced=()) if call.sliced is None else call


@cached(lambda network, *_: network.items)
def _network_for(equation: str, shapes: tuple[Shape, ...]) -> Network:
    return parse(equation, tuple(map(len, shapes))).network(shapes)


def _network_of(call: Call, operands: Sequence[Tensor]) -> Network:
    shapes = tuple(x.shape for x in operands)
    is_symbolic = any(type(size) is not int for shape in shapes for size in shape)
    return (_network_for.uncached if is_symbolic else _network_for)(call.equation, shapes)


def _contraction_of(call: Call, operands: Sequence[Tensor]) -> Contraction:
    like, limits = operands[0], Limits(call.memory_limit, call.max_terms)
    network = _network_for(call.equation, tuple(tuple(map(int, x.shape)) for x in operands))
    if call.path is None:
        task = Best.usual(like.dtype, len(operands))
        return planned(network, None, limits, call.seed, task, like.device)
    path = tuple(zip(call.path[::2], call.path[1::2], strict=True))
    return _given(network, path, tuple(call.sliced), limits)


@torch.library.impl(REGISTRATIONS, "_einsum", "CompositeExplicitAutograd")
def _run(operands: Sequence[Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call.of(arguments)
    semiring = check_operands(operands, call.semiring, call.with_states)
    contraction = _contraction_of(call, operands)
    return _results(*evaluate(contraction, operands, semiring, call.with_states, Options()))


@torch.library.impl(REGISTRATIONS, "_einsum_backward", "CompositeExplicitAutograd")
def _run_backward(operands: Sequence[Tensor], grad: Tensor, *arguments: Any) -> list[Tensor]:
    return log_gradients(_contraction_of(Call.of(arguments), operands), operands, grad, Options())


@torch.library.register_fake(_BACKWARD, lib=REGISTRATIONS)
def _fake_backward(operands: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in operands]


@torch.library.register_fake(EINSUM, lib=REGISTRATIONS)
def _fake(operands: Sequence[Tensor], *arguments: Any) -> tuple[Tensor, Tensor]:
    call, like = Call.of(arguments), operands[0]
    network = _network_of(call, operands)
    check_operands(operands, call.semiring, call.with_states)
    shape = network.shape_of(network.output)
    states_shape = (len(network.summed), *shape) if call.with_states else (0,)
    return like.new_empty(shape), like.new_empty(states_shape, dtype=torch.int64)


def _with_derivatives(
    keys: modes.DispatchKeySet, operands: Sequence[Tensor], *arguments: Any
) -> Any:
    call = Call.of(arguments)
    network = _network_of(call, operands)
    semiring = check_operands(operands, call.semiring, call.with_states)
    is_free = not call.with_states and call.memory_limit is None and call.max_terms is None
    if is_free and is_product(network):
        most_terms = Limits(None, None).terms_on(kind_of(operands[0].device))
        if known_terms(network) <= most_terms:
            return _results(as_product(network, operands, call.semiring))
    if not modes.wants_derivatives(*operands):
        return modes.redispatch(EINSUM, keys, operands, *call)
    contraction_of = modes.untraced(partial(_contraction_of, call))
    if semiring is LOG and modes.is_transformed(*operands):
        return _results(step_by_step(contraction_of(operands), operands))

    def run(with_states: bool) -> Any:
        constants = [x.detach() for x in operands] if with_states else operands
        return modes.redispatch(EINSUM, keys, constants, *call._replace(with_states=with_states))

    limits = Limits(call.memory_limit, call.max_terms)
    value, states = with_derivatives(
        run, network, operands, semiring, limits, contraction_of, lambda *x: _BACKWARD(*x, *call)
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
