"""A contraction's slices, shared among local processes."""

import pytest
import torch
import torch.distributed as dist

from tests.network.shared_slices_rank import RANKS
from tests.support.networks import lattice, sliced_plan
from tests.support.processes import needs_gloo, run_ranks


@needs_gloo
def test_ranks_get_the_result_of_one_process(tmp_path):
    assert run_ranks("tests.network.shared_slices_rank", RANKS, tmp_path) == ["finished"] * RANKS


@pytest.mark.cuda
@pytest.mark.skipif(not (dist.is_available() and dist.is_nccl_available()), reason="needs NCCL")
def test_nccl_uses_the_operands_gpu_and_refuses_the_cpu(tmp_path, monkeypatch):
    """The last GPU is not the current one, where there are several."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    net = lattice(4, 4, output=[(3, 3)])
    dist.init_process_group("nccl", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        for dtype in torch.int16, torch.float32:
            operands = net.operands(dtype=dtype, device=device)
            plan = sliced_plan(net, operands, labels=[(0, 0), (1, 1)])
            for run in plan.solve, plan.count:
                torch.testing.assert_close(run(*operands, group=dist.group.WORLD), run(*operands))
        operands[0][1, 1] = torch.nan
        for semiring in "max_plus", "log":
            assert plan.contract(*operands, semiring=semiring, group=dist.group.WORLD).isnan().all()
        with pytest.raises(RuntimeError, match="the operands are on cpu, but the group"):
            plan.solve(*net.operands(), group=dist.group.WORLD)
    finally:
        dist.destroy_process_group()
