"""The tropical matrix product for PyTorch, with indices and gradients."""

# The private modules register with the dispatcher.
from torch_tropical import _autocast, _autograd, _distributed, _fake, _vmap, nn, problems  # noqa: F401
from torch_tropical._build_info import BuildInfo, build_info
from torch_tropical._log_partition import log_partition
from torch_tropical._paths import ShortestPaths, closure, shortest_paths
from torch_tropical._product import ValuesAndIndices, addmm, matmul, matmul_with_indices
from torch_tropical._reduce import reduce
from torch_tropical._user_semirings import Semiring, define_semiring
from torch_tropical._viterbi import ScoresAndPaths, viterbi
from torch_tropical.jit import _operators  # noqa: F401
from torch_tropical.network import Plan, Solution, TooCostlyError, ValueAndCount, einsum, plan

__version__ = "0.2.0"
__all__ = [
    "BuildInfo",
    "Plan",
    "ScoresAndPaths",
    "Semiring",
    "ShortestPaths",
    "Solution",
    "TooCostlyError",
    "ValueAndCount",
    "ValuesAndIndices",
    "addmm",
    "build_info",
    "closure",
    "define_semiring",
    "einsum",
    "log_partition",
    "matmul",
    "matmul_with_indices",
    "nn",
    "plan",
    "problems",
    "reduce",
    "shortest_paths",
    "viterbi",
]
