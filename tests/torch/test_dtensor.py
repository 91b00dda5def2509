"""The sharding rules, on two local processes."""

import sys

import pytest

from tests.support.processes import needs_gloo, run_python, run_ranks
from torch_tropical._torch import dtensor


@needs_gloo
def test_sharded_products_and_gradients(tmp_path):
    assert run_ranks("tests.torch.dtensor_rank", 2, tmp_path) == ["compiled_layer"] * 2


@needs_gloo
def test_the_rules_wait_until_dtensor_is_imported():
    program = """
import importlib.util, sys, torch, torch_tropical
assert importlib.util.find_spec("torch.distributed.tensor")
assert not {"torch.distributed.tensor", "torch._dynamo"} & set(sys.modules)
from torch.distributed.tensor import DTensor
assert torch.ops.torch_tropical.matmul.default in DTensor._op_dispatcher._custom_op_handlers
"""
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr


def test_rules_that_cannot_be_registered_only_warn(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_tropical._matmul.sharding", None)
    with pytest.warns(UserWarning, match="cannot shard with this PyTorch"):
        dtensor._register()
