"""One rank's part of test_shared_slices.py."""

import sys

import pytest
import torch
import torch.distributed as dist

from tests.networks import lattice, sliced_plan
from torch_tropical.network import _steps

RANKS = 3


def compare(net, semiring, dtype, limit):
    """Small entries make many ties, which must go the same way as in one process."""
    torch.manual_seed(0)
    leaves = net.operands(semiring, dtype, spread=1)
    wants_gradient = dtype.is_floating_point
    leaves = [x.requires_grad_(wants_gradient) for x in leaves]
    plan = net.plan(leaves, memory_limit=limit)

    def results(group):
        slices = []
        with pytest.MonkeyPatch.context() as patch:
            run = _steps.run
            patch.setattr(_steps, "run", lambda *xs: slices.append(None) or run(*xs))
            value, assignment = plan.solve(*leaves, semiring=semiring, group=group)
        gradients = torch.autograd.grad(value.sum(), leaves) if wants_gradient else ()
        with torch.no_grad():
            contracted = plan.contract(*leaves, semiring=semiring, group=group)
        return len(slices), (value, assignment, gradients, contracted)

    (all_slices, alone), (own_slices, shared) = results(None), results(dist.group.WORLD)
    torch.testing.assert_close(shared, alone, rtol=0, atol=0)
    assert own_slices < all_slices or limit is None


def compare_sums(net, held):
    torch.manual_seed(0)
    operands = net.operands(dtype=torch.float64, spread=1)
    plan = sliced_plan(net, operands, labels=held)

    def results(group):
        slices = []
        with pytest.MonkeyPatch.context() as patch:
            run = _steps.run_sums
            patch.setattr(_steps, "run_sums", lambda *xs: slices.append(None) or run(*xs))
            value = plan.contract(*operands, semiring="log", group=group)
            return (value, *plan.count(*operands, group=group)), len(slices)

    (alone, all_slices), (shared, own_slices) = results(None), results(dist.group.WORLD)
    torch.testing.assert_close(shared, alone)
    assert own_slices < all_slices


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    compare(lattice(8, 8), "max_plus", torch.float32, 2**11)
    compare(lattice(8, 8), "min_plus", torch.int16, 2**10)
    compare(lattice(8, 8), "or_and", torch.bool, 2**9)
    compare(lattice(6, 6, output=[(0, 0), (5, 5), (2, 3)]), "max_times", torch.float64, 2**11)
    compare(lattice(3, 3), "max_plus", torch.float32, None)
    corners = [(0, 0), (4, 4)]
    compare_sums(lattice(5, 5), [(1, 1), (2, 2), (3, 3)])
    compare_sums(lattice(5, 5, output=corners), [(0, 0), (2, 2)])
    compare_sums(lattice(5, 5, output=corners), corners)

    net = lattice(8, 8)
    with pytest.raises(RuntimeError, match="different plans"):
        net.plan(memory_limit=2**11 << 8 * rank).solve(*net.operands(), group=dist.group.WORLD)
    dist.destroy_process_group()
    print("finished")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
