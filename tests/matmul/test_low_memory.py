"""Products whose results fit in memory, but not their usual scratch memory.

Each test runs this file in a new process, whose allocator has no spare memory cached.
"""

import contextlib
import resource
import sys
from pathlib import Path

import pytest
import torch

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.processes import run_python

MIB = 2**20


@contextlib.contextmanager
def room_for(size, device):
    if device == "cuda":
        torch.cuda.empty_cache()
        limit = torch.cuda.memory_reserved() + size
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
        yield
        torch.cuda.set_per_process_memory_fraction(1.0)
    else:
        before = resource.getrlimit(resource.RLIMIT_AS)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + size, before[1]))
        yield
        resource.setrlimit(resource.RLIMIT_AS, before)


def check_within(device, call, operands, **tolerances):
    """Tells whether the call would rather have taken more. Its results take 1 MiB at most."""
    call(*(x[:8, :8] for x in operands))
    with room_for(12 * MIB, device):
        actual = call(*operands)
    torch.testing.assert_close(actual, call(*operands), **tolerances)
    return peak_bytes(lambda: call(*operands), device) > 12 * MIB


def operands_of(dtype, device, scale=1):
    torch.manual_seed(0)
    k = 2**17 if device == "cuda" else 2**16
    a, b = (torch.randn(256, k, device=device).mul_(scale).to(dtype) for _ in "ab")
    return a, b.T


def exact_products(device):
    return [
        check_within(device, call, operands_of(dtype, device, 100), rtol=0, atol=0)
        for dtype in (torch.float32, torch.float16, torch.int64)
        for call in (tt.matmul, tt.matmul_with_indices)
    ]


def log_products(device):
    return [
        check_within(device, lambda a, b: tt.matmul(a, b, "log"), operands_of(dtype, device))
        for dtype in (torch.float32, torch.bfloat16)
    ]


def log_gradients(device):
    a, b = operands_of(torch.float32, device)
    size = a.nbytes + 12 * MIB
    c = tt.matmul(a.requires_grad_(), b, "log")
    torch.ones(1, device=device, requires_grad=True).sum().backward()  # Starts autograd's threads.
    with room_for(size, device):
        actual = torch.autograd.grad(c.sum(), a, retain_graph=True)
    torch.testing.assert_close(actual, torch.autograd.grad(c.sum(), a, retain_graph=True))
    return [peak_bytes(lambda: torch.autograd.grad(c.sum(), a), device) > size]


@pytest.mark.parametrize(
    ("check", "pruning"),
    [(exact_products, ""), (exact_products, "always"), (log_products, ""), (log_gradients, "")],
)
def test_it_runs_with_less_scratch_memory(device, check, pruning):
    arguments = "-m", "tests.matmul.test_low_memory", check.__name__, device
    result = run_python(*arguments, TORCH_TROPICAL_PRUNING=pruning, OMP_NUM_THREADS="1")
    assert result.returncode == 0, result.stderr
    was_short = result.stdout.split()[-1] == "True"
    assert was_short or (device, check, pruning) == ("cpu", exact_products, "")


if __name__ == "__main__":
    print(any(globals()[sys.argv[1]](sys.argv[2])))
