import itertools

import pytest
import spin_glass
import torch
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from tests.support.processes import run_python


def printed_by(*arguments):
    result = run_python(*arguments)
    assert result.returncode == 0, result.stderr
    return dict(line.rstrip("%").split(": ", 1) for line in result.stdout.splitlines())


def test_the_ground_state_is_found_and_drawn(tmp_path, device):
    path = tmp_path / "glass.png"
    printed = printed_by("examples/spin_glass.py", "--side=4", "--output", path, "--device", device)
    bonds = spin_glass.lattice(4)
    torch.manual_seed(0)
    every = torch.tensor(list(itertools.product((-1, 1), repeat=16)))
    terms = every[:, bonds].prod(2) * torch.randn(24)
    lowest, best = terms.sum(1).min(0)
    assert float(printed["energy"]) == pytest.approx(lowest.item(), abs=1e-4)
    assert printed["frustrated bonds"] == f"{(terms[best] > 0).sum()} of 24"

    pixels = torch.from_numpy(imread(path)[..., :3])
    down, up, bond = (
        (pixels - torch.tensor(to_rgb(colour))).abs().amax(2).lt(0.01).sum().item()
        for colour in (*spin_glass.SPIN_COLOURS, spin_glass.BOND_COLOUR)
    )
    assert round(16 * abs(up - down) / (up + down)) == every[best].sum().abs()
    assert bond > 0


def test_the_couplings_are_learned(device):
    sizes = "--side=3", "--states=100", "--epochs=4"
    printed = printed_by("examples/learn_couplings.py", *sizes, "--device", device)
    assert float(printed["unseen spins matched with no couplings"]) < 85
    assert float(printed["unseen spins matched with the learned couplings"]) > 95
    assert float(printed["relative error of the couplings"]) < 20
