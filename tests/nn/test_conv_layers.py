import copy
import math

import pytest
import torch
from scipy import ndimage

import torch_tropical as tt
from benchmarks.memory import peak_bytes
from tests.support.user_semirings import ADDER

LAYERS = {1: tt.nn.TropicalConv1d, 2: tt.nn.TropicalConv2d, 3: tt.nn.TropicalConv3d}
MORPHOLOGY = [(tt.nn.Dilation2d, ndimage.grey_dilation), (tt.nn.Erosion2d, ndimage.grey_erosion)]


def final_loss(model, x, target, steps, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := (model(x) - target).square().mean()).backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize("dims", LAYERS)
def test_a_layer_is_its_function_with_pytorchs_parameters(device, dims):
    arguments = 4, 6, 3, 2, 1, 1, 2
    layer = LAYERS[dims](*arguments, semiring="min_plus", device=device)
    ordinary = getattr(torch.nn, f"Conv{dims}d")(*arguments)
    layer.load_state_dict(ordinary.state_dict())
    x = torch.randn(2, 4, *[6] * dims, device=device)
    expected = getattr(tt, f"conv{dims}d")(x, layer.weight, layer.bias, *arguments[3:], "min_plus")
    assert torch.equal(copy.deepcopy(layer)(x), expected)
    assert expected.shape == ordinary(x.cpu()).shape
    assert f"4, 6, kernel_size={(3,) * dims}" in repr(layer)


@pytest.mark.parametrize(
    "semiring",
    ["max_plus", "min_plus", "max_times", "max_min", "min_max", "log", ADDER],
    ids=lambda x: getattr(x, "name", x),
)
def test_a_new_layer_learns_what_another_computes(semiring):
    torch.manual_seed(0)
    semiring = ADDER.semiring if semiring is ADDER else semiring
    teacher, student = (tt.nn.TropicalConv2d(2, 4, 3, semiring=semiring) for _ in range(2))
    x = torch.randn(8, 2, 12, 12)
    target = teacher(x).detach()
    before = final_loss(student, x, target, 1, 0)
    assert student.weight.grad.count_nonzero() == student.weight.numel()
    assert final_loss(student, x, target, 120, 0.03) < before / 20


@pytest.mark.parametrize(("layer_type", "reference"), MORPHOLOGY)
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (4, 2), (2, 7), (15, 14)], ids=str)
def test_morphology_agrees_with_scipy(device, layer_type, reference, size):
    """With an infinite border SciPy adds no term there either."""
    torch.manual_seed(0)
    layer = layer_type(2, size, device, torch.float64)
    with torch.no_grad():
        layer.weight.normal_()[1, 1:, 0] = -math.inf
    x = torch.randn(2, 12, 40, dtype=torch.float64)
    border = -math.inf if layer_type is tt.nn.Dilation2d else math.inf
    for ours, image, element in zip(
        layer(x.to(device)).cpu(), x, layer.weight.detach().cpu(), strict=True
    ):
        options = {"footprint": element.isfinite(), "structure": element.nan_to_num(0, 0, 0)}
        expected = reference(image, **options, mode="constant", cval=border)
        assert torch.equal(ours, torch.tensor(expected))


@pytest.mark.parametrize("layer_type", [tt.nn.Dilation2d, tt.nn.Erosion2d])
def test_soft_morphology_anneals_into_hard(device, layer_type):
    layer = layer_type(2, (3, 2), device, temperature=1.0)
    torch.nn.init.normal_(layer.weight)
    x = torch.randint(256, (2, 2, 9, 9), dtype=torch.uint8, device=device)
    results = []
    for layer.temperature in None, 0, 0.01, 1:
        results.append(layer(x))
        assert (results[-1] - results[0]).abs().max() <= (layer.temperature or 0) * math.log(
            6
        ) + 1e-4
    assert not torch.equal(results[0], results[-1])


def test_a_large_dilation_takes_under_eight_images_of_memory(device):
    side = 1024 if device == "cuda" else 256  # On the CPU it is the time that limits it.
    layer, x = tt.nn.Dilation2d(3, 99, device), torch.rand(1, 3, side, side, device=device)
    peak = peak_bytes(lambda: layer(x.requires_grad_()).sum().backward(), device)
    assert peak + x.nbytes < 8 * x.nbytes
    assert x.grad.sum() == layer.weight.grad.sum() == x.numel()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: tt.nn.TropicalConv2d(3, 4, 3, groups=2), ValueError, "must divide in_channels=3"),
        (lambda: tt.nn.TropicalConv1d(3, 4, 0), ValueError, "kernel_size is 0"),
        (lambda: tt.nn.TropicalConv1d(3, 4, 2, 2, "same"), ValueError, "a stride of 1"),
        (lambda: tt.nn.TropicalConv1d(3, 4, 2, temperature=1), ValueError, "Only 'log'"),
        (lambda: tt.nn.Dilation2d(3, 3, dtype=torch.int32), RuntimeError, "has dtype int32"),
        (lambda: tt.nn.Erosion2d(3, 3, temperature=-1), ValueError, "temperature is -1"),
        (lambda: tt.nn.Dilation2d(3, 3)(torch.ones(4, 5, 5)), RuntimeError, r"shape \(3, height"),
    ],
)
def test_wrong_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
