"""The tropical matrix product for PyTorch, with indices and gradients."""

from torch_tropical import _autograd, _fake  # noqa: F401  (they register with the dispatcher)
from torch_tropical._library import BuildInfo, build_info
from torch_tropical._product import ValuesAndIndices, addmm, matmul, matmul_with_indices

__version__ = "0.1.0"
__all__ = ["BuildInfo", "ValuesAndIndices", "addmm", "build_info", "matmul", "matmul_with_indices"]
