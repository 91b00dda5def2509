"""Loads the compiled libraries, which define the operators."""

from importlib.util import find_spec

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
MATMUL = torch.ops.torch_tropical.matmul.default
MATMUL_WITH_INDICES = torch.ops.torch_tropical.matmul_with_indices.default
ADDMM = torch.ops.torch_tropical.addmm.default
ADDMM_WITH_INDICES = torch.ops.torch_tropical._addmm_with_indices.default
MULTIPLY_INTO = torch.ops.torch_tropical._multiply_into.default
MATMUL_BACKWARD = torch.ops.torch_tropical._matmul_backward.default
LOG_PRODUCT = torch.ops.torch_tropical._log_product.default
LOG_WEIGHTS = torch.ops.torch_tropical._log_weights.default
PRODUCTS = MATMUL, MATMUL_WITH_INDICES, ADDMM, ADDMM_WITH_INDICES
REGISTRATIONS = torch.library.Library("torch_tropical", "IMPL")
ADDEND_WON = -2  # The index of an output of addmm that is its c.
NORMALIZER_SIZE = 3  # The numbers that give the weights of an output's terms in log.
