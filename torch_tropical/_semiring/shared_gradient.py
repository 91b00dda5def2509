"""The derivatives of sums whose terms share the gradient: log, and a user's "sum" or "logsumexp".

They hold for any structure that pairs entries of a with entries of b, and sends their terms to
outputs. Such a structure has two operators, whose further arguments `pattern` describe it:

    sum_terms(c, a, b, *pattern, semiring) -> (values, normalizers)
    weigh_terms(normalizers, a, b, x, y, z, onto, semiring, *pattern) -> Tensor

`c` is an optional addend that broadcasts to the values. The second sums each term's weight, times
an entry each of x, y and z, onto the shape of a, of b or of the output: see csrc/torch/matmul.h. A
weight's derivative is the weight in another semiring, so every derivative is another such call.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from torch_tropical._dtypes import widened, widened_dtype
from torch_tropical._semiring.semiring import LOG, find_semiring
from torch_tropical._torch import library, modes
from torch_tropical._torch.autograd import in_both_modes, link, recomputed_gradients

ONTO_A, ONTO_B, ONTO_OUTPUTS = range(3)
Weights = Sequence[Tensor | None]


def empty_normalizers(values: Tensor, semiring: str) -> Tensor:
    """For fake kernels. Those of a plain sum hold no numbers, and only tell the output's shape."""
    size = library.NORMALIZER_SIZE if find_semiring(semiring).addition == "logsumexp" else 0
    return values.new_empty((*values.shape, size), dtype=widened_dtype(values.dtype))


def empty_weighed(normalizers: Tensor, a: Tensor, b: Tensor, *arguments: Any) -> Tensor:
    """The fake kernel of any weigh_terms whose result is contiguous."""
    onto: int = arguments[3]
    return normalizers.new_empty((a.shape, b.shape, normalizers.shape[:-1])[onto])


class Structure:
    """Registers the derivatives of a structure's two operators."""

    def __init__(self, sum_terms: Any, weigh_terms: Any) -> None:
        self._sum_terms, self._weigh_terms = sum_terms, weigh_terms
        library.register_derivatives(sum_terms, self.sum_terms)
        library.register_derivatives(weigh_terms, self._weighed)

    def sum_terms(
        self, keys: modes.DispatchKeySet, c: Tensor | None, a: Tensor, b: Tensor, *arguments: Any
    ) -> tuple[Tensor, Tensor]:
        """The Autograd kernel, which that of another operator may call too."""
        *pattern, semiring = arguments
        inputs = (a, b) if c is None else (a, b, c)
        is_plain_sum = find_semiring(semiring).addition == "sum"
        # The surrogate carries the derivatives of every level of torch.func, and a link only one's.
        has_surrogate = not is_plain_sum and modes.is_transformed(*inputs)
        operands = [x.detach() if has_surrogate and x is not None else x for x in (c, a, b)]
        values, normalizers = modes.redispatch(self._sum_terms, keys, *operands, *arguments)
        terms = _Terms(self._weigh_terms, semiring, pattern, normalizers, a, b)
        if has_surrogate:
            surrogate = _surrogate(terms, *inputs)
            values = (values + (surrogate - surrogate.detach())).to(values.dtype)
        elif is_plain_sum:
            values = _linked_sum(values, terms, c)
        elif modes.records_graph(*inputs):
            backward = partial(_log_backward, terms.without_tensors())
            values = link(values, inputs, backward, (*terms.constants, *inputs))
        return values, normalizers

    def log_gradients(self, grad: Tensor, a: Tensor, b: Tensor, wanted: Sequence[bool]) -> Weights:
        """The backward pass of a call in log that had no pattern, and kept no normalizers."""
        normalizers = self._sum_terms(None, a.detach(), b.detach(), LOG.text)[1]
        bare = _Terms(self._weigh_terms, LOG.text, (), None, None, None)
        return _log_backward(bare, grad, (normalizers, a, b), wanted)[:2]

    def _weighed(self, keys: modes.DispatchKeySet, normalizers: Tensor, *arguments: Any) -> Any:
        inputs, (onto, semiring, *pattern) = arguments[:5], arguments[5:]
        terms = _Terms(self._weigh_terms, semiring, pattern, normalizers, *inputs[:2])

        def compute(*primals: Tensor | None) -> Any:
            return modes.redispatch(self._weigh_terms, keys, normalizers, *primals, *arguments[5:])

        def changes_by(primals: Sequence[Any], position: int, tangent: Tensor) -> list[Tensor]:
            own, weights = terms.of(*primals[:2]), primals[2:]
            if position >= 2:
                return [own.summed(onto, _replaced(weights, position - 2, tangent))]
            slopes, tangent = own.differentiated(position), widened(tangent)
            if position == onto:
                return [tangent * slopes.summed(onto, weights)]
            moved = _replaced(weights, position, _times(tangent, weights[position]))
            return [slopes.summed(onto, moved)]

        backward = partial(_weighed_backward, terms.without_tensors(), onto)
        return in_both_modes(compute, inputs, backward, changes_by, terms.constants)


class _Terms(NamedTuple):
    """The terms of one call, each with its weight in its output."""

    weigh_terms: Any
    semiring: str
    pattern: Sequence[Any]
    normalizers: Any
    a: Any
    b: Any

    def summed(self, onto: int, weights: Weights) -> Tensor:
        arguments = *self[3:], *weights, onto, self.semiring, *self.pattern
        return cast(Tensor, self.weigh_terms(*arguments))

    def of(self, a: Tensor, b: Tensor) -> "_Terms":
        return self._replace(a=a, b=b)

    def differentiated(self, side: int) -> "_Terms":
        """With the weights' derivatives in a or in b, where the normalizers are constants."""
        return self._replace(semiring=find_semiring(self.semiring).differentiated(side))

    @property
    def constants(self) -> list[Tensor | None]:
        """What autograd saves ahead of the inputs, since a backward function may hold no tensor."""
        return [self.normalizers, *(x if isinstance(x, Tensor) else None for x in self.pattern)]

    def without_tensors(self) -> "_Terms":
        pattern = [None if isinstance(x, Tensor) else x for x in self.pattern]
        return _Terms(self.weigh_terms, self.semiring, pattern, None, None, None)

    def restored(self, saved: Sequence[Any]) -> tuple["_Terms", Sequence[Any]]:
        """From the constants, a and b. Also gives what was saved after them."""
        count = len(self.pattern)
        pattern = [x if y is None else y for x, y in zip(self.pattern, saved[1:], strict=False)]
        a, b, *rest = saved[1 + count :]
        return _Terms(self.weigh_terms, self.semiring, pattern, saved[0], a, b), rest


def _replaced(weights: Weights, side: int, weight: Tensor | None) -> Weights:
    return [weight if position == side else x for position, x in enumerate(weights)]


def _times(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


def _weighed_backward(
    bare: _Terms, onto: int, grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> Weights:
    terms, given = bare.restored(saved)
    weights = _replaced(given, onto, grad)

    def gradient(position: int) -> Tensor:
        if position >= 2:
            return terms.summed(position - 2, _replaced(weights, position - 2, None))
        slopes = terms.differentiated(position).summed(position, _replaced(weights, position, None))
        return _times(slopes, weights[position])

    return [gradient(position) if is_wanted else None for position, is_wanted in enumerate(wanted)]


def _operand_gradients(terms: _Terms, grad: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
    weights = None, None, widened(grad).contiguous()
    return [
        terms.differentiated(side).summed(side, weights).to(dtype=grad.dtype)
        if wanted[side]
        else None
        for side in (ONTO_A, ONTO_B)
    ]


def _linked_sum(values: Tensor, terms: _Terms, c: Tensor | None) -> Any:
    bare, c_shape = terms.without_tensors(), () if c is None else c.shape

    def backward(grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]) -> Weights:
        of_c = widened(grad).sum_to_size(c_shape).to(grad.dtype) if wanted[2] else None
        return [*_operand_gradients(bare.restored(saved)[0], grad, wanted), of_c]

    def changes_by(primals: Sequence[Any], side: int, tangent: Tensor) -> list[Tensor]:
        if side == 2:
            return [tangent.expand_as(values).clone()]
        slopes = terms.of(*primals[:2]).differentiated(side)
        weights = _replaced([None] * 3, side, widened(tangent))
        return [slopes.summed(ONTO_OUTPUTS, weights).to(values.dtype)]

    inputs = terms.a, terms.b, c
    return in_both_modes(lambda *_: values, inputs, backward, changes_by, terms.constants)


def _addend_terms(normalizers: Tensor, c: Tensor) -> _Terms:
    """In a dense product, each output is a batch whose one term is an entry of c plus 0."""
    zeros = c.new_zeros(()).expand(*normalizers.shape[:-1], 1, 1)
    operands = normalizers[..., None, None, :], c[..., None, None], zeros
    return _Terms(library.WEIGH_TERMS, LOG.text, (), *operands)


def _varying(x: Tensor) -> Tensor:
    """The tangent of -inf or NaN is often NaN itself, and would spread from padding to all else."""
    wide = widened(x)
    return torch.where(x > -torch.inf, wide, wide.detach())


def _surrogate(terms: _Terms, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    """Has the logarithm's derivatives, in every mode and of every order, but not its value."""
    ones = None, None, None
    growth = terms.of(_varying(a), _varying(b)).summed(ONTO_OUTPUTS, ones)
    if c is not None:
        addend = _addend_terms(terms.normalizers, _varying(c))
        growth = growth + addend.summed(ONTO_OUTPUTS, ones)[..., 0, 0]
    # An output of -inf has no weights, and one of NaN must not turn a zero gradient into NaN.
    has_weights = growth > 0
    return torch.where(has_weights, torch.where(has_weights, growth, 1).log(), growth)


def _log_backward(
    bare: _Terms, grad: Tensor, saved: Sequence[Any], wanted: Sequence[bool]
) -> Weights:
    terms, addend = bare.restored(saved)
    if torch.is_grad_enabled():
        inputs = terms.a, terms.b, *addend
        return recomputed_gradients(partial(_surrogate, terms), inputs, wanted, widened(grad))
    of_c = None  # Autograd drops it where there is no c.
    if any(wanted[2:]):
        weights = None, None, widened(grad)[..., None, None]
        of_c = _addend_terms(terms.normalizers, *addend).summed(ONTO_A, weights)
        of_c = of_c[..., 0, 0].to(dtype=grad.dtype)
    return [*_operand_gradients(terms, grad, wanted), of_c]
