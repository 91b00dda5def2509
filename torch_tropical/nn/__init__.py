"""Layers built on the tropical product."""

from torch_tropical.nn._conv import TropicalConv1d, TropicalConv2d, TropicalConv3d
from torch_tropical.nn._crf import CRF
from torch_tropical.nn._linear import TropicalLinear
from torch_tropical.nn._morphology import Dilation2d, Erosion2d

__all__ = [
    "CRF",
    "Dilation2d",
    "Erosion2d",
    "TropicalConv1d",
    "TropicalConv2d",
    "TropicalConv3d",
    "TropicalLinear",
]
