"""Caches that are bounded in bytes, since a network may have three operands or a million."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import LRUCache
from cachetools.keys import hashkey

_Result = TypeVar("_Result")

_MOST_BYTES = 2**25  # Of each cache. They share most of what they hold.
# An estimate of the Python objects that describe a network, its path and a few slicings.
_BYTES_PER_ENTRY, _BYTES_PER_ITEM = 2**14, 128


class Cached(Generic[_Result]):
    """A function with its latest results.

    `items` takes a result and its arguments, and counts the operands and labels that they list.
    """

    def __init__(self, function: Callable[..., _Result], items: Callable[..., int]) -> None:
        self.uncached, self._items, self._lock = function, items, threading.Lock()
        self._results: LRUCache[Hashable, tuple[_Result, int]] = LRUCache(
            _MOST_BYTES, getsizeof=lambda entry: entry[1]
        )

    def __call__(self, *arguments: Any) -> _Result:
        key = hashkey(*arguments)
        with self._lock:
            entry = self._results.get(key)
        if entry is None:
            result = self.uncached(*arguments)
            size = _BYTES_PER_ENTRY + _BYTES_PER_ITEM * self._items(result, *arguments)
            # However large a network is, it is not planned again while it alone is in use.
            entry = result, min(size, _MOST_BYTES * 3 // 4)
            with self._lock:
                self._results[key] = entry
        return entry[0]

    def cache_clear(self) -> None:
        with self._lock:
            self._results.clear()


def cached(items: Callable[..., int]) -> Callable[[Callable[..., _Result]], Cached[_Result]]:
    return lambda function: Cached(function, items)
