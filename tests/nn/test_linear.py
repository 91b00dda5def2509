"""tt.nn.TropicalLinear."""

import numpy as np
import pytest
import torch

import torch_tropical as tt
from tests.support.eager import Eager
from tests.support.reference import assert_identical
from torch_tropical.nn import TropicalLinear


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def by_eager(layer, x):
    weight = layer.weight.mT.to(x.dtype)
    if layer.bias is None:
        return Eager.matmul(x, weight, layer.semiring)
    return Eager.addmm(layer.bias.to(x.dtype), x, weight, layer.semiring)


def with_gradients(values, layer):
    return values, *torch.autograd.grad(values.sin().sum(), list(layer.parameters()))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("batch", [(), (0,), (20,), (2, 3)], ids=str)
def test_values_and_gradients(device, semiring, bias, batch):
    layer = TropicalLinear(3, 5, bias, semiring, device=device, dtype=torch.float64)
    x = torch.randn(*batch, 3).to(layer.weight)
    assert layer.weight.shape == (5, 3)
    torch.testing.assert_close(*(with_gradients(y, layer) for y in (layer(x), by_eager(layer, x))))


@pytest.mark.parametrize(("semiring", "dtype"), [("or_and", None), ("min_plus", torch.int32)])
def test_layers_without_gradients(device, semiring, dtype):
    layer = TropicalLinear(6, 5, semiring=semiring, device=device, dtype=dtype)
    x = torch.randint(2, (4, 6)).to(layer.weight)
    assert (layer.weight.dtype, layer.weight.requires_grad) == (dtype or torch.bool, False)
    assert_identical(layer(x), by_eager(layer, x))


def test_it_learns_another_layer_from_its_initialisation(device, semiring):
    teacher, student = (TropicalLinear(8, 8, semiring=semiring).to(device) for _ in range(2))
    x = torch.randn(512, 8).to(device)
    with torch.no_grad():
        target = teacher(x)
    optimizer, losses = torch.optim.Adam(student.parameters(), lr=0.03), []
    for _ in range(150):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(student(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    assert losses[-1] < losses[0] / 3


def test_a_stored_state_dict_loads():
    stored = {"weight": torch.tensor([[0.0, -1], [2, 0]]), "bias": torch.tensor([5.0, 0])}
    layer = TropicalLinear(2, 2)
    layer.load_state_dict(stored)
    assert layer(torch.tensor([1.0, 4])).tolist() == [5, 4]
    assert list(TropicalLinear(2, 2, bias=False).state_dict()) == ["weight"]
    assert repr(layer).endswith("(in_features=2, out_features=2, bias=True, semiring='max_plus')")


def test_deferred_initialisation():
    layer = TropicalLinear(3, 5, device="meta").to_empty(device="cpu")
    layer.reset_parameters()
    assert all(((x >= -1) & (x <= 0)).all() for x in layer.parameters())


def test_after_a_linear_layer_under_autocast(device):
    first, layer = torch.nn.Linear(4, 3, device=device), TropicalLinear(3, 5, device=device)
    with torch.autocast(device):
        hidden = first(torch.randn(20, 4, device=device))
        values = layer(hidden)
    expected = by_eager(layer, hidden.float())
    torch.testing.assert_close(with_gradients(values, layer), with_gradients(expected, layer))


def test_compiled_and_exported(device, tmp_path):
    layer, x = TropicalLinear(3, 5, device=device), torch.randn(20, 3, device=device)
    expected = with_gradients(by_eager(layer, x), layer)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.export.save(torch.export.export(layer, (x,)).run_decompositions(), tmp_path / "layer.pt2")
    for model in compiled, torch.export.load(tmp_path / "layer.pt2").module():
        torch.testing.assert_close(with_gradients(model(x), model), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"semiring": "plus"}, "semiring is 'plus', but the accepted semirings are max_plus"),
        ({"dtype": torch.cfloat}, "dtype is torch.complex64, but the accepted dtypes in max_plus"),
        ({"in_features": -1}, "in_features is -1, but must be 0 or more"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        tt.nn.TropicalLinear(**{"in_features": 3, "out_features": 5, **options})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, 2, "min_plus"), "bias is 'min_plus', but must be True or False"),
        ((3, 2, torch.zeros(2)), "bias is Tensor, but must be True or False"),
        ((3, 2, torch.float64), "bias is dtype"),
        ((3, True), "out_features is bool, but must be an integer"),
        ((3.0, 2), "in_features is float, but must be an integer"),
        (
            (3, 2, True, "min_plus", None, "float32"),
            "dtype is 'float32', but must be a torch.dtype",
        ),
    ],
)
def test_arguments_of_the_wrong_type(arguments, message):
    with pytest.raises(TypeError, match=message):
        tt.nn.TropicalLinear(*arguments)


def test_numbers_from_numpy():
    layer = tt.nn.TropicalLinear(np.int64(3), np.int32(2), np.False_)
    assert (layer.weight.shape, layer.bias) == ((2, 3), None)


@pytest.mark.cuda
def test_a_large_step_fits_in_half_a_gibibyte(semiring, record_property):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    layer = TropicalLinear(4096, 4096, semiring=semiring, device="cuda")
    x = torch.randn(4096, 4096, device="cuda", requires_grad=True)
    values = layer(x)
    values.backward(torch.randn_like(values))
    peak = torch.cuda.max_memory_allocated() - before
    record_property("peak_bytes", peak)
    assert peak < 2**29
    assert x.grad.any()
    assert layer.weight.grad.any()
