"""The tropical matrix product for PyTorch, with indices and gradients."""

from torch_tropical import nn, problems
from torch_tropical._build_info import BuildInfo, build_info
from torch_tropical._chain.alignment import LabelsAndScores, forced_align, monotonic_align
from torch_tropical._chain.sums import log_partition, marginals, sample_paths
from torch_tropical._chain.transitions import Banded
from torch_tropical._chain.viterbi import ScoresAndPaths, path_score, viterbi
from torch_tropical._conv.convolution import conv1d, conv2d, conv3d
from torch_tropical._dtw.distances import dtw
from torch_tropical._matmul.product import (
    ValuesAndIndices,
    addmm,
    csr_matmul,
    matmul,
    matmul_with_indices,
)
from torch_tropical._matmul.reduce import reduce
from torch_tropical._paths.closure import ShortestPaths, closure, shortest_paths
from torch_tropical._semiring.define import define_semiring
from torch_tropical._semiring.semiring import Semiring
from torch_tropical.network import (
    Plan,
    Solution,
    Spectrum,
    TooCostlyError,
    ValueAndCount,
    einsum,
    plan,
)

# isort: split
# These register with PyTorch's dispatcher.
from torch_tropical._chain import stored as _stored  # noqa: F401
from torch_tropical._matmul import stored as _stored_products  # noqa: F401
from torch_tropical._matmul import vmap as _vmap  # noqa: F401
from torch_tropical._semiring.jit import kernels as _kernels  # noqa: F401
from torch_tropical._torch import dtensor as _dtensor  # noqa: F401

__version__ = "0.2.0"
__all__ = [
    "Banded",
    "BuildInfo",
    "LabelsAndScores",
    "Plan",
    "ScoresAndPaths",
    "Semiring",
    "ShortestPaths",
    "Solution",
    "Spectrum",
    "TooCostlyError",
    "ValueAndCount",
    "ValuesAndIndices",
    "addmm",
    "build_info",
    "closure",
    "conv1d",
    "conv2d",
    "conv3d",
    "csr_matmul",
    "define_semiring",
    "dtw",
    "einsum",
    "forced_align",
    "log_partition",
    "marginals",
    "matmul",
    "matmul_with_indices",
    "monotonic_align",
    "nn",
    "path_score",
    "plan",
    "problems",
    "reduce",
    "sample_paths",
    "shortest_paths",
    "viterbi",
]
