"""The code paths of each device, and how to force one."""

import contextlib
import itertools

import torch

OPS = torch.ops.torch_tropical
SPLITS = ["never", "always"]


def _combinations(**options):
    return [dict(zip(options, row, strict=True)) for row in itertools.product(*options.values())]


AUTOMATIC = {}
DENSE = {"pruning": "never"}
PRUNED_PATHS = {
    "cpu": _combinations(pruning=["always"], isa=OPS._cpu_isas()),
    # The ways in which the dense kernel takes the tiles that are left to it.
    "cuda": [
        {"pruning": "always", "tile": "small", "split": "always"},
        {"pruning": "always", "tile": "deep", "split": "never", "packing": "always"},
    ],
}
CPU_PATHS = [
    *_combinations(isa=OPS._cpu_isas(), kernel=OPS._cpu_kernels(), split=SPLITS),
    *PRUNED_PATHS["cpu"],
]
CUDA_PATHS = [
    *_combinations(kernel=["tiled", "strip", "square", "stack", "staged"], split=SPLITS),
    *PRUNED_PATHS["cuda"],
]
# Only the tiled kernel in float32 has these. They take turns at splitting.
CUDA_FLOAT32_PATHS = [
    {"kernel": "tiled", "split": SPLITS[turn.bit_count() % 2], **path}
    for turn, path in enumerate(
        _combinations(
            loop=["hopper", "portable"],
            tile=["small", "shallow", "deep"],
            packing=["never", "always"],
        )
    )
]
# Nothing forces a backward kernel, but these take each.
CUDA_BACKWARD_SHAPES = [
    ((301, 3, 5), (301, 5, 4)),
    ((3, 1, 70, 6), (2, 6, 45)),
    ((3000, 3), (3, 4)),
    ((600, 100), (100, 3)),
    ((140, 1100), (1100, 9)),
]
_SUMS = _combinations(sums=["strided", "tiled", "factored"], split=SPLITS)
SIFTED = {"sums": "factored", "pruning": "always"}
# The real product of GPUs other than Hopper, whose float32 factors have a narrower range.
_PORTABLE_SUMS = _combinations(sums=["factored"], loop=["portable"], pruning=["never", "always"])
_NARROW_CUDA = [*_combinations(kernel=["strip", "stack"], split=SPLITS), {"kernel": "staged"}]


def every_path_of_sums(device_type):
    """Those of the log semiring and of counting. The instruction sets take turns at splitting."""
    if device_type == "cuda":
        return [AUTOMATIC, *_SUMS, SIFTED, *_PORTABLE_SUMS, *_NARROW_CUDA]
    paths = [{**path, "isa": isa} for isa in OPS._cpu_isas() for path in _SUMS]
    return [
        AUTOMATIC,
        *({**SIFTED, "isa": isa} for isa in OPS._cpu_isas()),
        *(x for turn, x in enumerate(paths) if turn < 6 or turn % 2 == turn // 6 % 2),
    ]


def every_path_of_chains(device_type):
    """With a table of transitions or arc by arc, and in blocks of time or whole."""
    paths = _combinations(sums=["factored", "strided"], split=SPLITS)
    if device_type == "cpu":
        paths = [{**path, "isa": isa} for isa in OPS._cpu_isas() for path in paths]
    return [AUTOMATIC, *paths]


def every_path_of_structures(device_type):
    """On CUDA, `sums` chooses a convolution's kernel, and `split` cuts a sparse matrix's rows."""
    if device_type == "cpu":
        return _combinations(isa=OPS._cpu_isas())
    return [AUTOMATIC, {"sums": "tiled", "split": "always"}, {"sums": "strided", "split": "never"}]


def every_path(device_type, dtype):
    if device_type == "cpu":
        return [AUTOMATIC, *CPU_PATHS]
    return [AUTOMATIC, *CUDA_PATHS, *(CUDA_FLOAT32_PATHS if dtype == torch.float32 else [])]


@contextlib.contextmanager
def forcing(device_type, path):
    force = OPS._force_cpu if device_type == "cpu" else OPS._force_cuda
    try:
        for setting, value in path.items():
            force(setting, value)
        yield
    finally:
        for setting in path:
            force(setting, "")
