"""The default memory limit follows what the process can get."""

import sys

import pytest
import torch

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.networks import Net
from tests.support.processes import run_python
from torch_tropical.network import _contraction, _free_memory

MIB = 2**20
# The first step's result takes 64 MiB.
NET = Net([list("ab"), list("bc"), list("ac")], [], {"a": 4096, "b": 2, "c": 4096})
PATH = [(0, 1), (0, 1)]


def operands(device="cpu"):
    torch.manual_seed(0)
    x, y = torch.randn(4096, 2, device=device), torch.randn(2, 4096, device=device)
    return x, y, x.new_zeros(()).expand(4096, 4096)


def best(x, y, _):
    return (x.amax(0) + y.amax(1)).max()


V1 = "4:cpu,memory:/jobs/mine\n3:pids:/\n0::/\n", "cgroup cgroup rw,cpu,memory"
V2 = "0::/jobs/mine\n", "cgroup2 cgroup2 rw"
# Each leaves 32 MiB: the membership, the mount, the group at its root, and files.
MACHINES = {
    "in use": (*V2, "/", {"meminfo": "MemTotal: 99999999 kB\nMemAvailable:   32768 kB\n"}),
    "v2": (*V2, "/", {"jobs/mine/memory.max": 48 * MIB, "jobs/mine/memory.current": 16 * MIB}),
    "v2, throttled": (*V2, "/", {"jobs/mine/memory.max": "max", "jobs/mine/memory.high": 32 * MIB}),
    "v2, nested": (
        *(*V2, "/"),
        {
            "jobs/mine/memory.max": 2**32,
            "jobs/memory.max": 999 * MIB,
            "jobs/memory.current": 967 * MIB,
        },
    ),
    "v2, full of cached files": (
        *(*V2, "/"),
        {
            "jobs/mine/memory.max": 48 * MIB,
            "jobs/mine/memory.current": 48 * MIB,
            "jobs/mine/memory.stat": f"active_file {12 * MIB}\ninactive_file {20 * MIB}\n",
        },
    ),
    "v2, in a namespace": ("0::/\n", V2[1], "/", {"memory.max": 32 * MIB}),
    "v1": (
        *(*V1, "/"),
        {
            "memory.limit_in_bytes": 2**63 - 4096,
            "jobs/mine/memory.limit_in_bytes": 48 * MIB,
            "jobs/mine/memory.usage_in_bytes": 40 * MIB,
            "jobs/mine/memory.stat": f"inactive_file 0\ntotal_inactive_file {24 * MIB}\n",
        },
    ),
    "v1, in a container": (
        *V1,
        "/jobs/mine",
        {"memory.stat": f"hierarchical_memory_limit {32 * MIB}"},
    ),
}


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    def lay_out(membership, mount, root, files):
        groups = tmp_path / "control groups"
        place = str(groups).replace(" ", r"\040")
        mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 {root} {place} rw shared:4 - {mount}\n"
        texts = {tmp_path / "self/cgroup": membership, tmp_path / "self/mountinfo": mounts}
        texts |= {(tmp_path if x == "meminfo" else groups) / x: text for x, text in files.items()}
        for file, text in texts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}".rstrip() + "\n")
        monkeypatch.setattr(_free_memory, "_PROC", tmp_path)

    return lay_out


@pytest.mark.parametrize("machine", MACHINES)
def test_a_run_slices_to_fit_what_is_left(pretend, machine):
    plan, tensors = NET.plan(optimize=PATH), operands()
    assert plan.slices == 1
    pretend(*MACHINES[machine])
    assert plan.slices > 1
    assert 12 * MIB < plan.peak_bytes() <= 24 * MIB
    assert peak_bytes(lambda: plan.solve(*tensors), "cpu") <= plan.peak_bytes() * 1.1
    assert plan.solve(*tensors).value == best(*tensors)


def test_loaded_plans_and_einsum_follow_but_a_given_limit_does_not(pretend, tmp_path):
    tensors = operands()
    NET.plan(optimize=PATH).save(tmp_path / "plan.json")
    pretend(*MACHINES["v2"])
    loaded = tt.Plan.load(tmp_path / "plan.json")
    for run in (
        lambda: loaded.contract(*tensors),
        lambda: loaded.contract(*tensors, semiring="log"),
        lambda: tt.einsum(*NET.arguments(tensors), optimize=PATH),
    ):
        assert peak_bytes(run, "cpu") <= 24 * MIB
    assert NET.plan(optimize=PATH, memory_limit=2**30).slices == 1


def test_small_changes_of_the_free_memory_hit_the_caches(pretend, monkeypatch):
    def leave(kilobytes):
        pretend(*V2, "/", {"meminfo": f"MemAvailable: {kilobytes} kB"})
        return repr(NET.plan(optimize=PATH))

    first = leave(33_000)
    monkeypatch.setattr(_contraction.Contraction, "_slice", None)
    assert {leave(kilobytes) for kilobytes in range(32_000, 34_000, 400)} == {first}


def test_a_large_result_may_take_nearly_all_that_is_left(pretend):
    pretend(*MACHINES["v2"])
    for side, fits in (2600, True), (3000, False):
        tensors = torch.ones(side, 2), torch.ones(2, 2), torch.ones(2, side)
        if fits:
            assert tt.einsum("ab,bc,cd->ad", *tensors).eq(3).all()
        else:
            with pytest.raises(ValueError, match="follows the free memory: free some, or pass"):
                tt.einsum("ab,bc,cd->ad", *tensors)


def test_a_system_without_these_files(monkeypatch, tmp_path):
    monkeypatch.setattr(_free_memory, "_PROC", tmp_path)
    assert NET.plan(optimize=PATH).slices == 1


UNDER_ULIMIT = """
import re, resource, torch, torch_tropical as tt
x, y = torch.randn(16384, 2), torch.randn(2, 16384)
tensors = x, y, torch.zeros(()).expand(16384, 16384)
plan = tt.plan("ab,bc,ac->", *tensors, optimize=[(0, 1), (0, 1)])
for kind, field in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
    used = int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (used + 2**29, before[1]))
    print(bool(plan.contract(*tensors) == (x.amax(0) + y.amax(1)).max()))
    resource.setrlimit(kind, before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_ulimit():
    result = run_python("-c", UNDER_ULIMIT, OMP_NUM_THREADS="2")
    assert result.stdout.split() == ["True", "True"], result.stderr


@pytest.mark.parametrize(
    ("free", "cached", "fraction"), [(32, 0, 1.0), (8, 24, 1.0), (900, 8, 132 / 1024)]
)
def test_what_a_gpu_has_to_spare(monkeypatch, free, cached, fraction):
    """Of 1,024 MiB, this process uses 90, and 10 more lie between its tensors."""
    held = {"reserved": 100 + cached, "active": 90, "inactive_split": 10}
    stats = {f"{kind}_bytes": {"all": {"current": size * MIB}} for kind, size in held.items()}
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", lambda _: stats)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * MIB, 1024 * MIB))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: fraction)
    assert _free_memory._spare_on_gpu(torch.device("cuda:0"), 2**30) == 32 * MIB


@pytest.mark.cuda
def test_under_a_fraction_of_the_gpu():
    tensors = operands("cuda")
    plan, graph = NET.plan(list(tensors), optimize=PATH), torch.cuda.CUDAGraph()
    assert plan.slices == 1
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 60 * MIB
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert plan.slices > 1
        assert plan.solve(*tensors).value == best(*tensors)
        with torch.cuda.graph(graph):
            value = plan.contract(*tensors)
        graph.replay()
        assert value == best(*tensors)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
