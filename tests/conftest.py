import itertools

import pytest
import torch
from hypothesis import HealthCheck, settings

import torch_tropical as tt

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    # The fixtures only force a kernel, which holds for all examples.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

OPS = torch.ops.torch_tropical
HAS_CUDA = torch.cuda.is_available() and tt.build_info().cuda
CPU_PATHS = [("cpu", isa) for isa in ["baseline", "avx2", "avx512"]]
CUDA_PATHS = [
    pytest.param(("cuda", *path), marks=pytest.mark.cuda)
    for path in itertools.product(
        ["hopper", "portable"], ["small", "shallow", "deep"], ["never", "always"]
    )
]


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("needs a GPU and the CUDA kernels")


def pytest_report_header():
    return f"torch {torch.__version__}, {tt.build_info()}, instruction sets: {OPS._cpu_isas()}"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Each device, with the kernels that it would pick."""
    return request.param


def forcing(device, *path):
    if device == "cpu" and path[0] not in OPS._cpu_isas():
        pytest.skip(f"this processor has no {path[0]}")
    force = OPS._force_cpu_isa if device == "cpu" else OPS._force_cuda_kernels
    force(*path)
    yield device
    force(*[""] * len(path))


@pytest.fixture(params=CPU_PATHS + CUDA_PATHS, ids="-".join)
def forced_device(request):
    """A device, with each of its code paths forced in turn."""
    yield from forcing(*request.param)


@pytest.fixture(params=CUDA_PATHS, ids="-".join)
def forced_cuda(request):
    yield from forcing(*request.param)


@pytest.fixture(params=[False, True], ids=["fast", "deterministic"])
def either_mode(request):
    torch.use_deterministic_algorithms(request.param)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["max_plus", "min_plus", "max_times"])
def semiring(request):
    return request.param


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param
