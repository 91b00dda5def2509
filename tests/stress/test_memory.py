"""Memory stays flat over many steps of training."""

import ctypes
import gc
import os
import statistics
import sys
from pathlib import Path

import pytest
import torch

import torch_tropical as tt
from tests.support.code_paths import OPS
from tests.support.user_semirings import CHEBYSHEV

LIBC = ctypes.CDLL(None)
pytestmark = pytest.mark.skipif(
    not hasattr(LIBC, "mallinfo2") or hasattr(LIBC, "__asan_init"),
    reason="needs the allocator of glibc 2.33 or later",
)

QUICK_STRETCH = 2000
# What a stretch may add: once, and for each step. The least that malloc gives out is 32 bytes.
ALLOWANCES = {
    "resident bytes": (2**18, 8),
    "bytes from malloc": (2**15, 4),
    "blocks of Python's allocator": (600, 0.01),
    "objects that Python's collector tracks": (10, 0),
}


class MallocInfo(ctypes.Structure):
    """struct mallinfo2."""

    _fields_ = (
        ("_before", ctypes.c_size_t * 4),
        ("mapped_bytes", ctypes.c_size_t),
        ("_between", ctypes.c_size_t * 2),
        ("bytes_in_use", ctypes.c_size_t),
        ("_after", ctypes.c_size_t * 2),
    )


def host_usage():
    """In the order of ALLOWANCES."""
    gc.collect()
    LIBC.malloc_trim(0)  # Or a leak would first fill what earlier tests have freed.
    LIBC.mallinfo2.restype = MallocInfo
    heap, pages = LIBC.mallinfo2(), int(Path("/proc/self/statm").read_text().split()[1])
    return (
        pages * os.sysconf("SC_PAGE_SIZE"),
        heap.bytes_in_use + heap.mapped_bytes,
        sys.getallocatedblocks(),
        len(gc.get_objects()),
    )


def gpu_usage(device):
    return (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) if device == "cuda" else ()


def by_the_layer(layer, x):
    return layer(x)


def by_the_operator(layer, x):
    return OPS.addmm(layer.bias, x, layer.weight.T, layer.semiring)


def with_indices(layer, x):
    return tt.matmul_with_indices(x, layer.weight.T, layer.semiring).values + layer.bias


@pytest.mark.parametrize(
    ("written", "forward", "full_steps"),
    [
        pytest.param("max_plus", by_the_layer, 100_000, id="layer"),
        pytest.param("log", by_the_layer, 20_000, id="log"),
        pytest.param("max_times", by_the_operator, 20_000, id="torch.ops"),
        pytest.param("min_plus", with_indices, 20_000, id="with_indices"),
        pytest.param(CHEBYSHEV, by_the_layer, 20_000, id="users_semiring"),
    ],
)
def test_memory_stays_flat_in_training(device, full, written, forward, full_steps, set_threads):
    set_threads(1)
    torch.manual_seed(0)
    semiring = written if isinstance(written, str) else written.semiring
    layer = tt.nn.TropicalLinear(12, 5, semiring=semiring, device=device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01, momentum=0.5)
    x = torch.randn(8, 12, device=device, requires_grad=True)
    target = torch.rand(8, 5, device=device)
    stretches, steps = (5, full_steps // 5) if full else (3, QUICK_STRETCH)

    def train(steps):
        for _ in range(steps):
            x.grad = None
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(forward(layer, x), target)
            loss.backward()
            optimizer.step()
        return loss.item()

    first_loss = train(1)
    train(steps // 5)  # Fills the caches.
    on_host, on_gpu = [host_usage()], [gpu_usage(device)]
    for _ in range(stretches):
        assert train(steps) < first_loss
        on_host.append(host_usage())
        on_gpu.append(gpu_usage(device))

    assert on_gpu == on_gpu[:1] * len(on_gpu)
    growths = torch.tensor(on_host).diff(dim=0).T.tolist()
    for (name, (once, each_step)), growth in zip(ALLOWANCES.items(), growths, strict=True):
        # A leak shows in every stretch, and a pool that grows only in some.
        assert statistics.median(growth) <= once + each_step * steps, f"{name} grew by {growth}"
