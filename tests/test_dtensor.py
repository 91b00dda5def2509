"""The sharding rules, on two local processes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.processes import run_python
from torch_tropical import _distributed

needs_gloo = pytest.mark.skipif(
    not (torch.distributed.is_available() and torch.distributed.is_gloo_available()),
    reason="needs torch.distributed with gloo",
)


@needs_gloo
def test_sharded_products_and_gradients(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"

    def run(rank):
        return run_python(
            "-m", "tests.sharded", rank, tmp_path / "store", GLOO_SOCKET_IFNAME=loopback
        )

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, range(2)))
    assert [x.returncode for x in results] == [0, 0], "\n".join(x.stderr for x in results)
    assert all(x.stdout.split()[-1] == "compiled_layer" for x in results)


@needs_gloo
def test_the_rules_wait_until_dtensor_is_imported():
    program = """
import importlib.util, sys, torch, torch_tropical
assert importlib.util.find_spec("torch.distributed.tensor")
assert not {"torch.distributed.tensor", "torch._dynamo"} & set(sys.modules)
from torch.distributed.tensor import DTensor
rules = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs
assert torch.ops.torch_tropical.matmul.default in rules
"""
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr


def test_rules_that_cannot_be_registered_only_warn(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_tropical._sharding", None)
    with pytest.warns(UserWarning, match="cannot shard with this PyTorch"):
        _distributed._register()
