"""Tells which of PyTorch's modes apply to a call, and calls the kernels beneath autograd.

Every call runs through here, so PyTorch's Python wrappers are bypassed and its names bound once.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled, strided
from torch._C import (
    _after_autograd_keyset,
    _any_requires_grad,
    _AutoDispatchBelowAutograd,
    _dispatch_call_boxed,
    _is_any_autocast_enabled,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function
from torch.utils._python_dispatch import _disable_current_modes

from torch_tropical._torch.internals import (
    is_batched,
    is_jit_tracing,
    is_wrapped,
    jit_state,
    set_jit_state,
    unpack_dual,
    unwrapped,
)

_PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter})
_INVALID_ARGUMENTS = "semiring is '", "the semiring adds by a function", "TORCH_TROPICAL_"
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

DispatchKeySet: TypeAlias = torch._C.DispatchKeySet
is_under_torch_func = torch._C._are_functorch_transforms_active
check = torch._check  # Holds for symbolic sizes too.


def is_in_dispatch_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def is_in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def has_tangent(*tensors: Tensor | None) -> bool:
    """Whether any of them has one."""
    for x in tensors:
        # Unpacking fails on these. They either have no tangent, or the kernels will refuse them.
        if x is None or x.layout is not strided or x.is_nested or x.is_inference():
            continue
        # The level is named, because a compiled graph enters it without telling Python.
        if unpack_dual(x, 0)[1] is not None:
            return True
    return False


def is_transformed(*tensors: Tensor) -> bool:
    """Whether forward mode or torch.func may want derivatives."""
    if is_under_torch_func():
        return any(x.is_floating_point() or x.is_complex() for x in tensors)
    return has_tangent(*tensors)


def records_graph(*tensors: Tensor | None) -> bool:
    return is_grad_enabled() and _any_requires_grad(*tensors)


def wants_derivatives(*tensors: Tensor) -> bool:
    return records_graph(*tensors) or is_transformed(*tensors)


def call_wants_derivatives(tensors: tuple[Tensor, ...]) -> bool:
    """wants_derivatives for a public call. An eager one saves microseconds for each tensor."""
    return records_graph(*tensors) if is_eager(tensors) else wants_derivatives(*tensors)


def may_be_differentiated(x: Tensor) -> bool:
    """Like wants_derivatives, but the compiler can trace it, and it may err towards True."""
    return x.is_floating_point() and (
        (x.requires_grad and torch.is_grad_enabled())
        or is_in_forward_mode()
        or is_under_torch_func()
    )


def is_eager(tensors: tuple[Tensor, ...]) -> bool:
    """Whether no compiler, tracer, override, transform or forward mode applies to a call."""
    return not (
        is_compiling()
        or has_torch_function(tensors)
        or is_under_torch_func()
        or is_in_forward_mode()
        or is_jit_tracing()
    )


def are_plain(tensors: tuple[Tensor, ...]) -> bool:
    for x in tensors:  # noqa: SIM110, since a generator would take three times as long.
        if type(x) not in _PLAIN_TYPES:
            return False
    return True


def seem_untransformed(tensors: tuple[Tensor, ...]) -> bool:
    """Cheaper than is_transformed, but blind to forward mode inside a compiled graph."""
    return not is_in_forward_mode() and not is_under_torch_func() and are_plain(tensors)


def can_skip_autograd(*tensors: Tensor) -> bool:
    """Whether the Autograd kernel would only pass the call on, which costs 10 microseconds."""
    return is_eager(tensors) and not records_graph(*tensors)


def is_eager_but_for_overrides(tensors: tuple[Tensor, ...]) -> bool:
    """A default device, for one, overrides torch functions but traces nothing."""
    with torch._C.DisableTorchFunction():
        return is_eager(tensors)


def can_link_directly(tensors: tuple[Tensor, ...]) -> bool:
    """Autocast and tensor subclasses come before autograd, and inference mode skips it."""
    return are_plain(tensors) and not _is_any_autocast_enabled() and not is_inference_mode_enabled()


def layers_of(x: Tensor) -> Iterator[Tensor]:
    """The tensor, and then what each level of torch.func has wrapped in it."""
    yield x
    while is_under_torch_func() and is_wrapped(x):
        yield (x := unwrapped(x))


def can_read(x: Tensor, device: torch.device) -> bool:
    """Whether the host may look at its entries, in a call that runs on that device."""
    return not (
        is_compiling()
        or x.is_meta
        or type(x) is not Tensor
        or is_in_dispatch_mode()
        or (is_under_torch_func() and any(map(is_batched, layers_of(x))))
        or is_captured(device)
    )


def is_captured(device: torch.device) -> bool:
    """Whether a CUDA graph is being captured, whose replays may meet any entries."""
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def is_surely(condition: bool) -> bool:
    """False where it depends on a dynamic size, which asking for its truth would constrain."""
    if not is_compiling() and isinstance(condition, bool):
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # Takes a second.

    return statically_known_true(condition)


def module_tensors(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The module's own dicts of parameters, buffers and children, not copies."""
    return [module._parameters, module._buffers, module._modules]


def outside_compiler(function: _Function) -> _Function:
    # Importing Dynamo takes seconds, so this asks whether it is loaded. is_compiling() would miss
    # the frames that it compiles beneath torch.func's transforms.
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


def uncompiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For what branches on entries or plans: torch.compile breaks its graph, and stays outside."""

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return outside_compiler(function)(*args, **kwargs)

    return wrapper


def _raise_as_own_type(error: RuntimeError) -> None:
    """Restores the exception types that C++ on the stable ABI can only raise as RuntimeError."""
    if str(error).startswith(_INVALID_ARGUMENTS):
        raise ValueError(str(error)) from None
    if str(error).startswith("CUDA out of memory"):
        raise torch.OutOfMemoryError(str(error)) from None
    if str(error) == "KeyboardInterrupt":  # While a user's kernel was compiled.
        raise KeyboardInterrupt from None


def below_autograd(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Skips overrides of torch functions too: looking for them takes up to a microsecond."""
    try:
        with _AutoDispatchBelowAutograd():
            return _dispatch_call_boxed(operator._handle, *args, **kwargs)
    except RuntimeError as error:
        _raise_as_own_type(error)
        raise


@functools.cache  # Making a set of keys takes longer than looking it up.
def _after_autograd(bits: int) -> DispatchKeySet:
    return DispatchKeySet.from_raw_repr(bits) & _after_autograd_keyset


def redispatch(operator: Any, keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    rest = _after_autograd(keys.raw_repr())
    try:
        with _AutoDispatchBelowAutograd():
            return operator._handle.redispatch_boxed(rest, *args, **kwargs)
    except RuntimeError as error:
        _raise_as_own_type(error)
        raise


def untraced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For work on tensors of its own, such as planning, which no tracer or transform may see."""

    def without_modes(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        state = jit_state() if is_jit_tracing() else None
        if state:  # Setting it is an error beneath torch.func.
            set_jit_state(None)
        try:
            with _disable_current_modes(), torch._C._DisableFuncTorch():
                return function(*args, **kwargs)
        finally:
            if state:
                set_jit_state(state)

    return functools.wraps(function)(uncompiled(without_modes))
