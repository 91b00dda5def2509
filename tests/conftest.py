import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import torch_tropical as tt
from tests.support.code_paths import CPU_PATHS, CUDA_FLOAT32_PATHS, CUDA_PATHS, forcing
from tests.support.eager import WAYS_IN
from tests.support.operands import ALGEBRAS, FLOATS, SEMIRINGS, name_of
from torch_tropical._command import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    # The fixtures only name a device or a mode, which holds for all examples.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

HAS_CUDA = torch.cuda.is_available() and tt.build_info().cuda


def forced_on(device, paths):
    marks = [pytest.mark.cuda] if device == "cuda" else []
    return [
        pytest.param((device, path), id="-".join([device, *path.values()]), marks=marks)
        for path in paths
    ]


FORCED_CUDA = forced_on("cuda", CUDA_PATHS + CUDA_FLOAT32_PATHS)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the stress tests at full length")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("full")])
        items[:] = [x for x in items if not x.get_closest_marker("full")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("needs a GPU and the CUDA kernels")


def pytest_report_header():
    return str(tt.build_info())


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    """Leaves the user's cache alone. Naming a folder saves compiling the kernels again."""
    run = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a folder inside the run's.
        run = run.parent
    os.environ.setdefault("TORCH_TROPICAL_CACHE_DIR", str(run / "kernels"))


@pytest.fixture
def full(request):
    """Whether a stress test runs at full length, and not just its quick slice."""
    return request.config.getoption("--full")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Each device, with the kernels that it would pick."""
    return request.param


@pytest.fixture(params=forced_on("cpu", CPU_PATHS) + FORCED_CUDA)
def forced_device(request):
    """A device, with each of its code paths forced in turn.

    Where the reference takes long, assert_every_path_is_right is cheaper.
    """
    with forcing(*request.param):
        yield request.param[0]


@pytest.fixture(params=FORCED_CUDA)
def forced_cuda(request):
    with forcing(*request.param):
        yield "cuda"


@pytest.fixture(params=[False, True], ids=["fast", "deterministic"])
def either_mode(request):
    torch.use_deterministic_algorithms(request.param)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=SEMIRINGS)
def semiring(request):
    """Each semiring that takes floats."""
    return request.param


@pytest.fixture(params=WAYS_IN)
def way(request):
    """Each namespace that has matmul, matmul_with_indices and addmm."""
    return WAYS_IN[request.param]


@pytest.fixture(params=FLOATS, ids=name_of)
def dtype(request):
    """Each float dtype."""
    return request.param


@pytest.fixture(params=ALGEBRAS, ids=lambda pair: f"{pair[0]}-{name_of(pair[1])}")
def algebra(request):
    """Each semiring, paired with each dtype that it takes."""
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def solve(tmp_path, monkeypatch, capsys):
    """Runs the command on a text, for its status, its output and its lines of standard error."""
    monkeypatch.chdir(tmp_path)

    def run(text, problem, *flags):
        Path("file").write_text(text)
        status = main(["solve", "file", "--problem", problem, *flags])
        out, err = capsys.readouterr()
        return status, out, err.splitlines()

    return run


@pytest.fixture
def read(tmp_path):
    """Reads a problem from a text or from bytes. Evidence may be a text too."""

    def read_text(text, problem, evidence=None, name="file", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        if isinstance(evidence, str):
            (tmp_path / "evidence").write_text(evidence)
            evidence = tmp_path / "evidence"
        return tt.problems.read(tmp_path / name, problem, evidence, **options)

    return read_text


@pytest.fixture
def few_repeats(monkeypatch):
    """For tests of the benchmarks, which need no steady times."""
    monkeypatch.setattr("benchmarks.timing.ROUNDS", 1)
    monkeypatch.setattr("benchmarks.timing.MOST_CALLS_PER_ROUND", 1)
