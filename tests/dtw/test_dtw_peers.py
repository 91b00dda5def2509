"""dtw beside librosa and tslearn."""

import numpy
import pytest
import torch

from tests.support.warping import assert_warps_right, make_cost, with_gradient

SHAPES = [(1, 1), (40, 40), (25, 70), (70, 25)]


def as_batch(distance, gradient):
    return torch.tensor([float(distance)], dtype=torch.float64), torch.from_numpy(gradient)[None]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("band", [None, 4])
def test_librosa(device, shape, band):
    sequence = pytest.importorskip("librosa.sequence")
    matrix = make_cost(shape, dtype=torch.float64)
    # librosa's radius is a share of the shorter side, and the cells at that distance are outside.
    limits = {"global_constraints": True, "band_rad": (band + 1) / min(shape)} if band else {}
    table, path = sequence.dtw(C=matrix.numpy().copy(), **limits)
    marks = numpy.zeros(shape)
    marks[tuple(path.T)] = 1
    assert_warps_right(matrix[None].to(device), as_batch(table[-1, -1], marks), band=band)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("gamma", [0.05, 1])
def test_tslearn(device, shape, gamma):
    metrics = pytest.importorskip("tslearn.metrics")
    matrix = make_cost(shape, dtype=torch.float64)
    peer = metrics.SoftDTW(matrix.numpy(), gamma)
    expected = as_batch(peer.compute(), peer.grad())
    assert_warps_right(matrix[None].to(device), expected, temperature=gamma)


@pytest.mark.parametrize("shape", [(9, 9), (6, 11), (11, 6)], ids=str)
@pytest.mark.parametrize("band", [0, 2])
def test_the_band_is_tslearns(device, shape, band):
    metrics = pytest.importorskip("tslearn.metrics")
    visited = with_gradient(torch.zeros(1, *shape, device=device), temperature=1, band=band)[1] > 0
    assert visited[0].tolist() == metrics.sakoe_chiba_mask(*shape, band).tolist()
