"""The tropical matrix product for PyTorch, with indices and gradients."""

# The private modules register with the dispatcher.
from torch_tropical import _autocast, _autograd, _distributed, _fake, _vmap, nn, problems  # noqa: F401
from torch_tropical._library import BuildInfo, build_info
from torch_tropical._paths import ShortestPaths, closure, shortest_paths
from torch_tropical._product import ValuesAndIndices, addmm, matmul, matmul_with_indices
from torch_tropical._viterbi import ScoresAndPaths, viterbi

__version__ = "0.1.0"
__all__ = [
    "BuildInfo",
    "ScoresAndPaths",
    "ShortestPaths",
    "ValuesAndIndices",
    "addmm",
    "build_info",
    "closure",
    "matmul",
    "matmul_with_indices",
    "nn",
    "problems",
    "shortest_paths",
    "viterbi",
]
