"""The derivatives of products that take only some terms: convolutions and sparse products.

Such a structure has operators like those of csrc/torch/conv.h. Its products take c, a and b, then
the arguments that describe its pattern, with tensors first, and then the semiring.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_tropical._dtypes import widened, widened_dtype
from torch_tropical._matmul.autograd import addend_gradient
from torch_tropical._matmul.checks import check_has_indices
from torch_tropical._matmul.winning_terms import Winners, WinningTerms
from torch_tropical._semiring.no_gradient import without_gradient
from torch_tropical._semiring.semiring import find_semiring
from torch_tropical._semiring.shared_gradient import Structure
from torch_tropical._semiring.temperature import (
    Temperature,
    at_temperature,
    check_takes_temperature,
)
from torch_tropical._torch import library, modes
from torch_tropical._torch.autocast import register_autocast
from torch_tropical._torch.autograd import link, suits_kernels


class Operators(NamedTuple):
    values: Any
    with_indices: Any
    with_normalizers: Any
    backward: Any
    weights: Any

    @classmethod
    def named(cls, name: str) -> "Operators":
        names = name, *(f"{name}_{field}" for field in cls._fields[1:])
        return cls(*(getattr(library.OPERATORS, x).default for x in names))


def _call(operator: Any, pattern: Sequence[Any], *arguments: Any) -> Any:
    """Saves the trip through the Autograd kernel, where that would only pass the call on."""
    c, a, b, semiring = arguments
    if modes.can_skip_autograd(*_present(a, b, c)):
        return modes.below_autograd(operator, c, a, b, *pattern, semiring)
    return operator(c, a, b, *pattern, semiring)


def product(
    values: Any,
    with_indices: Any | None,
    operands: Sequence[Tensor | None],
    pattern: Sequence[Any],
    semiring: str,
    temperature: Temperature,
) -> tuple[Tensor, ...]:
    """The results of the operator `with_indices` if there is one, or else the values alone."""
    if temperature is not None:
        check_takes_temperature(semiring)
    if with_indices is not None:
        check_has_indices(semiring)
        return tuple(_call(with_indices, pattern, *operands, semiring))
    if temperature is None:
        return (_call(values, pattern, *operands, semiring),)
    return (at_temperature(partial(_call, values, pattern), operands, temperature),)


def empty_gradients(
    to_a: Tensor | None, to_b: Tensor | None, _indices: Tensor, a: Tensor, b: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    """The fake kernel of a backward operator whose results are contiguous."""
    empty = partial(a.new_empty, dtype=widened_dtype(a.dtype))
    return empty(0 if to_a is None else a.shape), empty(0 if to_b is None else b.shape)


class Derivatives:
    """Registers a structure's kernels for autograd and autocast.

    `find_winners(indices, a, b, *pattern)` reads only the shapes of a and b.
    """

    def __init__(self, operators: Operators, find_winners: Callable[..., Winners]) -> None:
        self._operators, self._find_winners = operators, find_winners
        self._sums = Structure(operators.with_normalizers, operators.weights)
        library.register_derivatives(operators.values, self._values)
        register_autocast(operators.values)
        register_autocast(operators.with_normalizers)
        self.register_with_indices(operators.with_indices)

    def register_with_indices(self, operator: Any) -> None:
        """For a product that returns values and indices, and perhaps more."""
        library.register_derivatives(operator, partial(self._with_indices, operator))
        register_autocast(operator)

    def _values(self, keys: modes.DispatchKeySet, *arguments: Any) -> Any:
        compute = partial(modes.redispatch, self._operators.values, keys, *arguments)
        inputs = _present(*arguments[:3])
        if not modes.wants_derivatives(*inputs):
            return compute()
        semiring = find_semiring(arguments[-1])
        if semiring.has_winner:
            return self._with_indices(self._operators.with_indices, keys, *arguments)[0]
        if semiring.shares_gradient:
            return self._sums.sum_terms(keys, *arguments)[0]
        return without_gradient(compute, inputs, semiring.text)

    def _with_indices(self, operator: Any, keys: modes.DispatchKeySet, *arguments: Any) -> Any:
        c, a, b, *pattern, text = arguments
        inputs = _present(a, b, c)
        is_transformed = modes.is_transformed(*inputs)
        operands = [x.detach() if is_transformed and x is not None else x for x in (c, a, b)]
        values, indices, *more = modes.redispatch(operator, keys, *operands, *pattern, text)
        if is_transformed:
            values = self._terms(text, indices, a, b, pattern).values(values, c)
        elif modes.records_graph(*inputs):
            tensors = [x for x in pattern if isinstance(x, Tensor)]
            c_shape = None if c is None else c.shape
            backward = partial(self._backward, text, c_shape, pattern[len(tensors) :])
            if not find_semiring(text).gradient_to:  # Only their shapes are read.
                entry = values.new_empty(())
                a, b = entry.expand(a.shape), entry.expand(b.shape)
            values = link(values, inputs, backward, (indices, a, b, *tensors))
        return values, indices, *more

    def _terms(
        self, semiring: str, indices: Tensor, a: Tensor, b: Tensor, pattern: Sequence[Any]
    ) -> WinningTerms:
        find = partial(self._find_winners, indices, a, b, *pattern)
        return WinningTerms(a, b, indices, find_semiring(semiring), find)

    def _backward(
        self,
        semiring: str,
        c_shape: Any,
        numbers: Sequence[Any],
        grad: Tensor,
        saved: Sequence[Any],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        indices, a, b, *tensors = saved
        of_c = addend_gradient(grad, indices, c_shape) if any(wanted[2:]) else None
        terms = self._terms(semiring, indices, a, b, [*tensors, *numbers])
        sides = [side if wanted[side] else None for side in range(2)]
        # The kernel's atomic additions come in any order, where PyTorch's own can be sorted.
        must_sort = grad.is_cuda and torch.are_deterministic_algorithms_enabled()
        if must_sort or not suits_kernels(grad) or not terms.has_terms:
            return [*(side if side is None else terms.gradient(side, grad) for side in sides), of_c]
        wide = widened(grad)
        amounts = [side if side is None else terms.sent(side, wide) for side in sides]
        sums = self._operators.backward(*amounts, indices, a, b, *tensors, *numbers)
        return [*(side if side is None else sums[side].to(grad.dtype) for side in sides), of_c]


def _present(*tensors: Tensor | None) -> list[Tensor]:
    return [x for x in tensors if x is not None]
