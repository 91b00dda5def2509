"""DTensor's rules. Each lists the placements of the results, then of the tensor arguments.

A rule covers one dimension of the mesh. DTensor combines them, and picks the cheapest to reach.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from torch_tropical._matmul.checks import check_shapes, split_semiring
from torch_tropical._semiring.semiring import find_semiring
from torch_tropical._torch import dtensor_internals as internals
from torch_tropical._torch.library import MATMUL_BACKWARD, PRODUCTS, SUM_TERMS, WEIGH_TERMS

Shape = Sequence[int]
_ALIASES = {operator: internals.alias_of(operator) for operator in PRODUCTS}


def _batch_placement(shape: Shape, dim: int, size: int) -> Placement:
    """`dim` counts from the end. A tensor that is broadcast along it is needed whole."""
    return Shard(len(shape) + dim) if -dim <= len(shape) and shape[dim] == size else Replicate()


def _splits(a: Shape, b: Shape) -> Iterator[tuple[Placement, Placement, Placement]]:
    """The placements of the output, a and b: whole, and cut along each dimension of the output."""
    whole = Replicate()
    yield whole, whole, whole
    batch = torch.broadcast_shapes(a[:-2], b[:-2])
    for dim, size in enumerate(batch):
        back = dim - len(batch)
        yield Shard(dim), _batch_placement(a[:-2], back, size), _batch_placement(b[:-2], back, size)
    if len(a) > 1:
        yield Shard(len(batch)), Shard(len(a) - 2), whole
    if len(b) > 1:
        yield Shard(len(batch) + (len(a) > 1)), whole, Shard(len(b) - 1)


def _can_split_k(k: int, ranks: int, semiring: str) -> bool:
    found = find_semiring(semiring)
    if not found.has_winner:  # The backends can all-reduce by max and min, but not by logaddexp.
        return False
    # A rank with no terms gives the zero, which in max_times would beat a negative result.
    zero_may_win = found.path_weight not in ("sum", "bottleneck")
    return not zero_may_win or k % ranks == 0


def _product_rules(shapes: Sequence[Shape], semiring: str, results: int, ranks: int) -> list[Any]:
    """`shapes` are those of c, if there is one, a and b."""
    *addend, a, b = shapes
    shape = check_shapes(a, b)

    def like_output(c: Shape, output: Placement) -> Placement:
        if not isinstance(output, Shard):
            return Replicate()
        return _batch_placement(c, output.dim - len(shape), shape[output.dim])

    splits = list(_splits(a, b))
    # A rank's indices would count from its own first k, and know nothing of the other ranks.
    if results == 1 and _can_split_k(a[-1], ranks, semiring):
        pending = Partial(find_semiring(semiring).addition)
        splits.append((pending, Shard(len(a) - 1), Shard(max(len(b) - 2, 0))))
    return [
        [*[output] * results, *(like_output(c, output) for c in addend), left, right]
        for output, left, right in splits
    ]


def _product(schema: internals.OpSchema) -> internals.OpStrategy:
    arguments, semiring = split_semiring(schema.args_schema)
    inputs = [x for x in arguments if x is not None]  # SUM_TERMS's c is optional.
    mesh, results = inputs[-1].mesh, internals.result_count(schema.op)
    shapes = [x.shape for x in inputs]
    rules = _product_rules(shapes, semiring, results, mesh.size())
    return internals.on_whole_mesh(mesh, schema, rules)


def _summed_onto(operand: Placement, output: Placement) -> Placement:
    return Partial() if operand.is_replicate() and not output.is_replicate() else operand


def _weigh_terms(schema: internals.OpSchema) -> internals.OpStrategy:
    arguments: Any = schema.args_schema
    _, a, b, *weights, onto, _ = arguments
    rules: list[Any] = []
    for out, left, right in _splits(a.shape, b.shape):
        sides = left, right, out
        given = [side for side, weight in zip(sides, weights, strict=True) if weight is not None]
        rules.append([_summed_onto(sides[onto], out), out, left, right, *given])
    return internals.on_whole_mesh(a.mesh, schema, rules)


def _backward(schema: internals.OpSchema) -> internals.OpStrategy:
    arguments: Any = schema.args_schema
    _, indices, a, b, _, want_a, want_b, _ = arguments

    def gradient(wanted: bool, operand: Placement, output: Placement) -> Placement:
        return _summed_onto(operand, output) if wanted else Replicate()

    rules: list[Any] = [
        [gradient(want_a, left, out), gradient(want_b, right, out), out, out, left, right]
        for out, left, right in _splits(a.shape, b.shape)
    ]
    strategy = internals.on_whole_mesh(a.mesh, schema, rules)
    # The work stays where the forward pass did it: neither gloo nor NCCL moves int16 indices.
    placements = indices.strategies[0].output_spec.placements
    options: Any = strategy.strategies
    staying = [option for option in options if option.input_specs[1].placements == placements]
    return internals.OpStrategy(staying or options)


def _with_local(x: DTensor, local: Tensor) -> DTensor:
    return DTensor.from_local(local, x.device_mesh, x.placements, shape=x.shape, stride=x.stride())


def _gathered_int16(x: DTensor, along: Sequence[bool]) -> DTensor:
    """Neither gloo nor NCCL sends int16. `along` picks dimensions of the mesh."""
    placements = [
        Replicate() if gathers else p for p, gathers in zip(x.placements, along, strict=True)
    ]
    wide = _with_local(x, x.to_local().int()).redistribute(placements=placements)
    return _with_local(wide, wide.to_local().short())


def _needs_sending(inputs: Sequence[DTensor], semiring: str, results: int) -> list[bool]:
    """For each dimension of the mesh, whether every rule needs communication."""
    rules = _product_rules(
        [x.shape for x in inputs], semiring, results, inputs[0].device_mesh.size()
    )

    def suffice(placements: Sequence[Placement], rule: Sequence[Placement]) -> bool:
        return all(x in (y, Replicate()) for x, y in zip(placements, rule[results:], strict=True))

    return [
        not any(suffice(placements, rule) for rule in rules)
        for placements in zip(*(x.placements for x in inputs), strict=True)
    ]


def _with_nan_on_every_rank(x: DTensor) -> DTensor:
    """The maximum and the minimum of gloo and NCCL drop a NaN that only some ranks have."""
    local = x.to_local()
    is_nan = local.isnan().to(torch.uint8)
    for dim, placement in enumerate(x.placements):
        if placement.is_partial():
            is_nan = internals.all_reduce(is_nan, "max", (x.device_mesh, dim))
    return _with_local(x, local.masked_fill(is_nan > 0, torch.nan))


def _multiply(op_call: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Applies the rules, and works around the backends' handling of int16 and NaN."""
    inputs, semiring = split_semiring(args)
    if all(isinstance(x, DTensor) and x.dtype == torch.int16 for x in inputs):
        sends = _needs_sending(inputs, semiring, internals.result_count(op_call))
        inputs = [_gathered_int16(x, sends) for x in inputs] if any(sends) else inputs
    result = _ALIASES[op_call](*inputs, semiring, **kwargs)
    pending = [p.is_partial() for p in result.placements] if isinstance(result, DTensor) else []
    if not any(pending):
        return result
    if result.dtype == torch.int16:
        return _gathered_int16(result, pending)
    return _with_nan_on_every_rank(result) if result.is_floating_point() else result


for _operator in PRODUCTS:
    internals.register_rule(_ALIASES[_operator], _product)
    internals.register_handler(_operator, _multiply)
internals.register_rule(SUM_TERMS, _product)
internals.register_rule(MATMUL_BACKWARD, _backward)
internals.register_rule(WEIGH_TERMS, _weigh_terms)
