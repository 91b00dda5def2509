"""Watches the tensors and NumPy arrays that a user's function took its constants from.

A definition holds their values, so it is out of date once one of them is edited. Version counters
would miss an edit through `.data` or NumPy, so the values themselves are compared.
"""

import contextlib
import functools
import sys
import types
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torch_tropical._torch.internals import assert_in_graph, tree_leaves
from torch_tropical._torch.modes import module_tensors, untraced

# How many references may lie between a function and an array that it reads.
_DEEPEST_ARRAY = 24


@dataclass(frozen=True, eq=False)
class Captured:
    tensor: Tensor
    value: Tensor  # A copy on the CPU, from when the function was traced.
    required_grad: bool
    message: str
    # Where it is an attribute: its dict and name. Module.to and an assignment replace it there.
    places: tuple[tuple[dict[str, Any], str], ...]

    def check(self) -> None:
        if torch.compiler.is_dynamo_compiling():
            assert_in_graph(self._is_unchanged(), self.message)  # Checked on each run of the graph.
        elif not untraced(lambda: bool(self._is_unchanged()))():
            raise RuntimeError(self.message)

    def _is_unchanged(self) -> Tensor:
        result = self._holds_value(self.tensor)
        for attributes, name in self.places:
            if attributes.get(name) is not self.tensor:
                result = result & self._holds_value(attributes.get(name))
        return result

    def _holds_value(self, now: object) -> Tensor:
        then = self.value
        if not isinstance(now, Tensor) or now.is_meta:
            return torch.tensor(False, device="cpu")
        if now.shape != then.shape or (now.requires_grad and not self.required_grad):
            return torch.tensor(False, device="cpu")
        now = now.detach().cpu()
        return ((now == then) | ((now != now) & (then != then))).all()


class Captures(TorchFunctionMode):
    """While it is active, notes each tensor that a function reads but did not make."""

    def __init__(self) -> None:
        super().__init__()
        # By id. Holding the objects keeps their ids from being used again.
        self._read: dict[int, Any] = {}
        self._made: dict[int, Any] = {}
        self._owners: list[object] = []  # What the functions can reach that has attributes.

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        for x in tree_leaves((args, kwargs)):
            self.note(x)
        result = func(*args, **(kwargs or {}))
        self._made |= {id(x): x for x in tree_leaves(result)}
        return result

    def note(self, x: object) -> None:
        if (isinstance(x, Tensor) or _is_array(x)) and id(x) not in self._made:
            self._read[id(x)] = x

    def note_arrays_of(self, function: Callable[..., Any]) -> None:
        """NumPy has no hook for a read, so its arrays are found by the names in the code."""
        seen: dict[int, object] = {}
        names: set[str] = set()
        level: list[object] = [function]
        for _ in range(_DEEPEST_ARRAY):
            level = [x for x in level if id(x) not in seen]
            seen |= {id(x): x for x in level}
            level = [y for x in level for y in _referents(x, names)]
        self._read |= {key: x for key, x in seen.items() if _is_array(x)}
        self._owners += [x for x in seen.values() if hasattr(x, "__dict__")]

    def _places_of(self, tensor: Tensor) -> tuple[tuple[dict[str, Any], str], ...]:
        return tuple(
            (attributes, name)
            for owner in self._owners
            for attributes in _attributes(owner)
            for name, x in attributes.items()
            if x is tensor and isinstance(attributes, dict)
        )

    def watched(self, semiring: str) -> tuple[Captured, ...]:
        message = (
            f"the semiring {semiring!r} took a constant from a tensor or an array that has been "
            "edited since. Call define_semiring again for the new value. To keep the old one, "
            "let the function use a Python number"
        )
        tensors = [x if isinstance(x, Tensor) else _as_tensor(x) for x in self._read.values()]
        return tuple(
            Captured(
                x, x.detach().to("cpu", copy=True), x.requires_grad, message, self._places_of(x)
            )
            for x in tensors
            if not x.is_meta
        )


def _is_array(x: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(x, numpy.ndarray) and x.dtype.kind in "biuf"


def _as_tensor(array: Any) -> Tensor:
    """Its bytes, in the same memory. PyTorch takes no negative strides, and not every dtype."""
    forwards = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About an array that may only be read.
        return torch.from_numpy(array[(*forwards, None)].view("uint8"))


def _referents(x: object, names: set[str]) -> Iterator[object]:
    """What code that uses those names and keys can reach from x. A function adds its own."""
    if isinstance(x, types.FunctionType):
        own = set(_names_in(x.__code__))
        names |= own
        yield from (x.__globals__[name] for name in own & x.__globals__.keys())
        yield from (*(x.__closure__ or ()), *(x.__defaults__ or ()))
        yield from (x.__kwdefaults__ or {}).values()
    elif isinstance(x, types.CellType):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield x.cell_contents
    elif isinstance(x, types.MethodType):
        yield from (x.__func__, [x.__self__])
    elif isinstance(x, functools.partial):
        yield from (x.func, x.args, [*x.keywords.values()])
    elif isinstance(x, list | tuple):
        yield from x
    elif isinstance(x, dict):
        yield from (value for key, value in x.items() if key in names or not isinstance(key, str))
    elif not isinstance(x, Tensor) and hasattr(x, "__dict__"):
        if callable(x) and not isinstance(x, type):
            yield getattr(type(x), "forward", type(x).__call__)
        # A level later, so that the names in that method are known.
        yield dict(ChainMap(*_attributes(x), dict(vars(type(x)))))


def _attributes(x: object) -> list[dict[str, Any]]:
    if isinstance(x, torch.nn.Module):
        return [vars(x), *module_tensors(x)]
    return [vars(x)]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
