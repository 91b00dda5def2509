"""The product as the expression that PyTorch itself differentiates, compiles and maps."""

import pytest
import torch

import torch_tropical as tt

WAYS_IN = {"tt": tt, "torch.ops": torch.ops.torch_tropical}
needs_jit_trace = pytest.mark.skipif(
    not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace"
)
_MULTIPLY = {
    "plus": torch.add,
    "times": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "and": torch.logical_and,
}


def _terms(a, b, multiply):
    left = a if a.dim() > 1 else a.unsqueeze(0)
    right = b if b.dim() > 1 else b.unsqueeze(1)
    return multiply(left.unsqueeze(-1), right.unsqueeze(-3))


def _vector_dims(a, b):
    return (-2,) * (a.dim() == 1) + (-1,) * (b.dim() == 1)


class Eager:
    """Stands in for tt. Its gradients differ at ties, and its indices where nothing won."""

    @staticmethod
    def matmul_with_indices(a, b, semiring="max_plus"):
        add, multiply = semiring.split("_")
        terms = _terms(a, b, _MULTIPLY[multiply])
        best = (terms.min if add == "min" else terms.max)(-2)
        return tuple(x.squeeze(_vector_dims(a, b)) for x in best)

    @staticmethod
    def matmul(a, b, semiring="max_plus"):
        if semiring == "log":
            return _terms(a, b, torch.add).logsumexp(-2).squeeze(_vector_dims(a, b))
        return Eager.matmul_with_indices(a, b, semiring)[0]

    @staticmethod
    def addmm(c, a, b, semiring="max_plus"):
        add = {"min": torch.minimum, "log": torch.logaddexp}.get(semiring[:3], torch.maximum)
        return add(c, Eager.matmul(a, b, semiring))


def every_product(way, semiring, c, a, b):
    """The values of the three functions, then the indices."""
    values, indices = way.matmul_with_indices(a, b, semiring)
    return way.matmul(a, b, semiring), way.addmm(c, a, b, semiring), values, indices


def random_inputs(device, m=3, k=4, n=5, dtype=torch.float64, seed=0):
    """c, a and b, without ties. c wins some of the outputs in each semiring."""
    generator = torch.Generator().manual_seed(seed)
    c, a, b = (torch.randn(shape, generator=generator) for shape in [(n,), (2, m, k), (k, n)])
    c[0], c[-1] = -9, 9
    return tuple(x.to(device, dtype) for x in (c, a, b))
