"""Layers built on the tropical product."""

from torch_tropical.nn._crf import CRF
from torch_tropical.nn._linear import TropicalLinear

__all__ = ["CRF", "TropicalLinear"]
