"""DTensor's private names, for the sharding rules. If one goes, dtensor.py warns."""

from typing import Any

from torch.distributed._functional_collectives import all_reduce
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from torch_tropical._torch.library import OPERATORS, REGISTRATIONS

__all__ = ["OpSchema", "OpStrategy", "all_reduce"]


def result_count(operator: Any) -> int:
    return len(operator._schema.returns)


def on_whole_mesh(mesh: Any, schema: OpSchema, rules: Any) -> OpStrategy:
    return expand_to_full_mesh_op_strategy(mesh, schema, rules, input_index=result_count(schema.op))


def alias_of(operator: Any) -> Any:
    """The same operator by another name, since one with a handler cannot have rules too."""
    name, parenthesis, signature = (
        str(operator._schema).removeprefix("torch_tropical::").partition("(")
    )
    name = f"_sharded_{name.lstrip('_')}"
    REGISTRATIONS.define(name + parenthesis + signature)
    REGISTRATIONS.impl(name, operator, "CompositeExplicitAutograd")
    return getattr(OPERATORS, name).default


def register_rule(operator: Any, rule: Any) -> None:
    # register_sharding would leave the semiring and index_dtype out of the key of DTensor's cache.
    arguments = operator._schema.arguments
    tensors = sum("Tensor" in str(x.type) for x in arguments)
    key = RuntimeSchemaInfo(tensors, [x.name for x in arguments if x.kwarg_only] or None)
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(operator, rule, key)


def register_handler(operator: Any, handler: Any) -> None:
    DTensor._op_dispatcher._custom_op_handlers[operator] = handler
