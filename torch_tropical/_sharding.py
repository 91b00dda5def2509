"""DTensor's rules. Each lists the placements of the results, then of the tensor arguments.

A rule covers one dimension of the mesh. DTensor combines them, and picks the cheapest to reach.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from torch_tropical._checks import check_shapes
from torch_tropical._library import LOG_PRODUCT, LOG_WEIGHTS, MATMUL_BACKWARD, PRODUCTS
from torch_tropical._semirings import find_semiring

Shape = Sequence[int]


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


def _can_split_k(a: OpStrategy, semiring: str) -> bool:
    algebra = find_semiring(semiring)
    if not algebra.has_winner:  # The backends reduce by no other sum of these semirings.
        return False
    # A rank with no terms gives the zero, which in max_times would beat a negative result.
    zero_may_win = algebra.path_weight not in ("sum", "bottleneck")
    return not zero_may_win or a.shape[-1] % a.mesh.size() == 0


def _product(schema: OpSchema) -> OpStrategy:
    *addend, a, b = (x for x in schema.args_schema if isinstance(x, OpStrategy))
    semiring = next((x for x in schema.args_schema if isinstance(x, str)), "max_plus")
    results = len(schema.op._schema.returns)
    shape = check_shapes(a.shape, b.shape)

    def like_output(c: Shape, output: Placement) -> Placement:
        if not isinstance(output, Shard):
            return Replicate()
        return _batch_placement(c, output.dim - len(shape), shape[output.dim])

    splits = list(_splits(a.shape, b.shape))
    # A rank's indices would count from its own first k, and know nothing of the other ranks.
    if results == 1 and _can_split_k(a, semiring):
        pending = Partial(find_semiring(semiring).add)
        splits.append((pending, Shard(a.ndim - 1), Shard(max(b.ndim - 2, 0))))
    rules: list[Any] = [
        [*[output] * results, *(like_output(c.shape, output) for c in addend), left, right]
        for output, left, right in splits
    ]
    return expand_to_full_mesh_op_strategy(a.mesh, schema, rules, input_index=results)


def _summed_onto(operand: Placement, output: Placement) -> Placement:
    return Partial() if operand.is_replicate() and not output.is_replicate() else operand


def _log_weights(schema: OpSchema) -> OpStrategy:
    arguments: Any = schema.args_schema
    _, a, b, *weights, onto = arguments
    rules: list[Any] = []
    for out, left, right in _splits(a.shape, b.shape):
        sides = left, right, out
        given = [side for side, weight in zip(sides, weights, strict=True) if weight is not None]
        rules.append([_summed_onto(sides[onto], out), out, left, right, *given])
    return expand_to_full_mesh_op_strategy(a.mesh, schema, rules, input_index=1)


def _backward(schema: OpSchema) -> OpStrategy:
    arguments: Any = schema.args_schema
    _, indices, a, b, _, want_a, want_b, _ = arguments

    def gradient(wanted: bool, operand: Placement, output: Placement) -> Placement:
        return _summed_onto(operand, output) if wanted else Replicate()

    rules: list[Any] = [
        [gradient(want_a, left, out), gradient(want_b, right, out), out, out, left, right]
        for out, left, right in _splits(a.shape, b.shape)
    ]
    strategy = expand_to_full_mesh_op_strategy(a.mesh, schema, rules, input_index=2)
    # The work stays where the forward pass did it: neither gloo nor NCCL moves int16 indices.
    placements = indices.strategies[0].output_spec.placements
    options: Any = strategy.strategies
    staying = [option for option in options if option.input_specs[1].placements == placements]
    return OpStrategy(staying or options)


def _register(operator: Any, rule: Any) -> None:
    # register_sharding would leave the semiring and index_dtype out of the key of DTensor's cache.
    arguments = operator._schema.arguments
    tensors = sum("Tensor" in str(x.type) for x in arguments)
    key = RuntimeSchemaInfo(tensors, [x.name for x in arguments if x.kwarg_only] or None)
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(operator, rule, key)


for _operator in (*PRODUCTS, LOG_PRODUCT):
    _register(_operator, _product)
_register(MATMUL_BACKWARD, _backward)
_register(LOG_WEIGHTS, _log_weights)
