"""Imports the sharding rules as soon as DTensor is imported, which takes over a second."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_DTENSOR = "torch.distributed.tensor"


def is_dtensor(x: object) -> bool:
    return hasattr(type(x), "placements")


def _register() -> None:
    try:
        import_module("torch_tropical._matmul.sharding")
    except (ImportError, AttributeError) as error:
        # The rules use DTensor's internals. A change there must not break importing it.
        warnings.warn(f"torch_tropical cannot shard with this PyTorch: {error}", stacklevel=1)


class _AfterImport:
    """An import hook that wraps the loader which the other finders return for DTensor."""

    _is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _DTENSOR or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = _RegisteringLoader(spec.loader)
            spec.loader = loader
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _register()


if _DTENSOR in sys.modules:
    _register()
else:
    sys.meta_path.insert(0, _AfterImport())
