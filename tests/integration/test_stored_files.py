"""Files that release 0.1.0 wrote open whole, and give the results that it gave.

They lie in the folder that TORCH_TROPICAL_TEST_STORED names, with expected.json.
"""

import json
import os
from pathlib import Path

import pytest
import torch
from torch.export.passes import move_to_device_pass

import torch_tropical as tt

FOLDER = Path(os.environ.get("TORCH_TROPICAL_TEST_STORED", ""))
pytestmark = pytest.mark.skipif(not FOLDER.name, reason="needs TORCH_TROPICAL_TEST_STORED")


def run_program(path, x, emissions):
    program = move_to_device_pass(torch.export.load(path), x.device)
    return list(program.module()(x, emissions))


def run_layer(path, x, _):
    layer = tt.nn.TropicalLinear(4, 3, device=x.device)
    layer.load_state_dict(torch.load(path))
    return layer(x)


def run_plan(path, x, _):
    return tt.Plan.load(path).contract(x, x, x)


def run_semiring(path, x, _):
    return tt.matmul(x, x, torch.load(path, weights_only=False))


USES = {
    "products.pt2": run_program,
    "sequences.pt2": run_program,
    "networks.pt2": run_program,
    "layer.pt": run_layer,
    "plan.json": run_plan,
    "semiring.pt": run_semiring,
}


@pytest.mark.parametrize("name", USES)
def test_it_gives_its_results(device, name):
    stored = json.loads((FOLDER / "expected.json").read_text("utf-8"))
    actual = USES[name](FOLDER / name, *(torch.tensor(x, device=device) for x in stored["inputs"]))
    expected = (
        [*map(torch.tensor, stored[name])]
        if isinstance(actual, list)
        else torch.tensor(stored[name])
    )
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6, check_device=False)


def test_no_file_is_left_out():
    assert {path.name for path in FOLDER.iterdir()} == {*USES, "expected.json"}


def test_a_plan_is_saved_as_it_was_read(tmp_path):
    tt.Plan.load(FOLDER / "plan.json").save(tmp_path / "plan.json")
    before, after = (json.loads((x / "plan.json").read_text("utf-8")) for x in (FOLDER, tmp_path))
    assert after == before
