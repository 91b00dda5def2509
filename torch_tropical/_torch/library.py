"""Loads the compiled libraries, which define the operators."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch


def _find(library: str) -> str | None:
    spec = find_spec(f"torch_tropical.{library}")
    return spec.origin if spec else None


_cpu_library = _find("_cpu")
_cuda_library = _find("_cuda")
if _cpu_library is None:
    raise ImportError(
        "torch_tropical was imported from its source folder, which is not built. "
        "Run `make build` there, or start Python in another folder to use an installed copy."
    )
torch.ops.load_library(_cpu_library)
if _cuda_library and torch.version.cuda:
    torch.ops.load_library(_cuda_library)

CUDA_IS_BUILT = _cuda_library is not None
OPERATORS = torch.ops.torch_tropical
MATMUL = OPERATORS.matmul.default
MATMUL_WITH_INDICES = OPERATORS.matmul_with_indices.default
ADDMM = OPERATORS.addmm.default
ADDMM_WITH_INDICES = OPERATORS._addmm_with_indices.default
MULTIPLY_INTO = OPERATORS._multiply_into.default
MATMUL_BACKWARD = OPERATORS._matmul_backward.default
SUM_TERMS = OPERATORS._sum_terms.default
WEIGH_TERMS = OPERATORS._weigh_terms.default
NARROW_LOG_GRADIENTS = OPERATORS._narrow_log_gradients.default
SEARCH_FROM_SOURCES = OPERATORS._search_from_sources.default
ROUTE_GRADIENT = OPERATORS._route_gradient.default
PRODUCTS = MATMUL, MATMUL_WITH_INDICES, ADDMM, ADDMM_WITH_INDICES

# Holds all that Python defines and registers.
REGISTRATIONS = torch.library.Library("torch_tropical", "FRAGMENT")

ADDEND_WON = -2  # The index of an output of addmm that is its c.
NORMALIZER_SIZE = 3  # In log, the numbers kept for each output to recover its softmax weights.


def register_derivatives(operator: Any, kernel: Callable[..., Any]) -> None:
    """The kernel takes the dispatch keys, and then the operator's arguments."""
    REGISTRATIONS.impl(operator, kernel, "Autograd", with_keyset=True)
