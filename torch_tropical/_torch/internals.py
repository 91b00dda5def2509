"""PyTorch's private names that only some mode needs. If one goes missing, only that mode fails."""

import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

NAMES: list[str] = []


def _private(path: str, fallback: Callable[..., Any] | None = None) -> Any:
    """A name that ordinary calls use too needs a fallback, which must err on the safe side."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"torch_tropical needs {path} here, but PyTorch {torch.__version__} lacks it"
        )

    NAMES.append(path)
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return fallback or refuse


def _lacks_storage(x: Tensor) -> bool:
    try:
        x.untyped_storage()
    except NotImplementedError:
        return True
    return False


# torch.func
is_wrapped = _private("torch._C._functorch.is_functorch_wrapped_tensor")
is_batched = _private("torch._C._functorch.is_batchedtensor")
unwrapped = _private("torch._C._functorch.get_unwrapped")
unwrap_if_dead = _private("torch._C._functorch.unwrap_if_dead", lambda x: x)
SingleLevel = _private("torch.autograd.function._SingleLevelFunction", torch.autograd.Function)
allow_single_level = _private("torch._functorch.utils.enable_single_level_autograd_function")

# The older vmap of is_grads_batched and vectorize=True
is_legacy_batched = _private("torch._C._functorch.is_legacy_batchedtensor", _lacks_storage)
add_batch_dim = _private("torch._add_batch_dim")
remove_batch_dim = _private("torch._remove_batch_dim")

# Forward mode
make_dual = _private("torch._make_dual")
unpack_dual = _private(
    "torch._unpack_dual", lambda x, level: forward_ad.unpack_dual(x, level=level)
)

# torch.jit.trace
is_jit_tracing = _private("torch._C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
jit_state = _private("torch._C._get_tracing_state")
set_jit_state = _private("torch._C._set_tracing_state")

# torch.compile and torch.export
assert_in_graph = _private("torch._assert_async")
register_namedtuple = _private("torch.utils._pytree._register_namedtuple", lambda *_, **__: None)
register_pytree_node = _private("torch.utils._pytree.register_pytree_node", lambda *_, **__: None)
attribute_key = _private("torch.utils._pytree.GetAttrKey")

# The rest
is_alias_of = _private("torch._C._is_alias_of")  # To resize out=.
negated_view = _private("torch._neg_view")
stored_indices = _private("torch.Tensor._indices")  # These two are for uncoalesced sparse tensors.
stored_values = _private("torch.Tensor._values")
offsets_of_rows = _private("torch._convert_indices_from_coo_to_csr")
tree_leaves = _private("torch.utils._pytree.tree_leaves")  # For define_semiring.
copy_each = _private("torch._foreach_copy_")  # These two are for networks.
log2_each = _private("torch._foreach_log2_")
