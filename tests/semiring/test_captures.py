"""A semiring never runs with the old value of a tensor or an array that its functions read."""

import copy
import functools
import pickle
import types

import numpy as np
import pytest
import torch

import torch_tropical as tt
from tests.support.user_semirings import INF

EDITED = "took a constant from a tensor or an array that has been edited since"
A, B = torch.tensor([1.0, 5]), torch.tensor([2.0, 1])


class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x, y):
        return x * self.scale.item() - y


def scaled(x, y, scale):
    return x * scale[0] - y


def through_a_helper(scale):
    settings = {"model": types.SimpleNamespace(scales=[scale]), "unused": np.zeros(3)}

    def first():
        return float(settings["model"].scales[0][0])

    return lambda x, y: x * first() - y


# Each gives x * 2 - y, for a scale of [2].
READS = {
    "itself": lambda scale: lambda x, y: x * scale - y,
    "on the left": lambda scale: lambda x, y: scale * x - y,
    "an entry": lambda scale: lambda x, y: x * scale[0] - y,
    "derived": lambda scale: lambda x, y: x * (scale * 1) - y,
    "converted": lambda scale: lambda x, y: x * torch.as_tensor(scale) - y,
    "item": lambda scale: lambda x, y: x * scale.item() - y,
    "default": lambda scale: lambda x, y, s=scale: x * s[0] - y,
    "partial": lambda scale: functools.partial(scaled, scale=scale),
    "module": Scaled,
    "method": lambda scale: Scaled(scale).forward,
    "helper": through_a_helper,
}


def defined(multiply):
    return tt.define_semiring("scaled", "min", multiply, INF)


@pytest.mark.parametrize("make", [torch.tensor, np.array], ids=["tensor", "array"])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_however_it_is_read(make, read):
    scale = make([2.0])
    semiring = defined(read(scale))
    assert tt.matmul(A, B, semiring) == 0
    scale[0] = 3
    with pytest.raises(RuntimeError, match=EDITED):
        tt.matmul(A, B, semiring)
    assert tt.matmul(A, B, defined(read(scale))) == 1
    scale[0] = 2
    assert tt.matmul(A, B, semiring) == 0


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x.mul_(2),
        lambda x: x.data.fill_(torch.nan),
        lambda x: setattr(x, "data", x.new_full((3,), 2)),
        lambda x: x.requires_grad_(),
    ],
    ids=["in place", "data", "new data", "requires_grad"],
)
def test_however_it_is_edited(device, edit):
    scale = torch.tensor(2.0, device=device)
    semiring = defined(lambda x, y: x * scale - y)
    assert tt.matmul(A.to(device), B.to(device), semiring) == 0
    edit(scale)
    with pytest.raises(RuntimeError, match=EDITED):
        tt.matmul(A.to(device), B.to(device), semiring)


def test_a_parameter_that_an_optimizer_moves():
    module = Scaled(torch.nn.Parameter(torch.tensor(2.0)))
    semiring = defined(module)
    assert tt.matmul(A, B, semiring) == 0
    module.scale.backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    with pytest.raises(RuntimeError, match=EDITED):
        tt.matmul(A, B, semiring)


def test_an_array_that_pytorch_cannot_hold():
    whole = np.array([7, 2], dtype=">u2")
    view = whole[::-1]
    view.flags.writeable = False
    semiring = defined(lambda x, y: x * float(view[0]) - y)
    assert tt.matmul(A, B, semiring) == 0
    whole[1] = 3
    with pytest.raises(RuntimeError, match=EDITED):
        tt.matmul(A, B, semiring)


def test_every_use_asks():
    cap, w = torch.tensor(12), torch.ones(2, 2)
    semiring = tt.define_semiring("capped", "min", lambda x, y: (x + y).clamp(max=cap), INF, 0)
    layer = copy.deepcopy(tt.nn.TropicalLinear(2, 2, semiring=semiring))
    saved = pickle.dumps(semiring)
    cap += 1
    for use in (
        lambda: layer(w),
        lambda: tt.reduce(w, 0, semiring),
        lambda: tt.closure(w, semiring),
        lambda: tt.einsum("ab,bc,ca->", w, w, w, semiring=semiring),
        lambda: torch.vmap(lambda x: tt.matmul(x, w, semiring))(w),
        lambda: semiring.definition,
        lambda: pickle.dumps(semiring),
    ):
        with pytest.raises(RuntimeError, match=EDITED):
            use()
    assert pickle.loads(saved) == semiring


@pytest.mark.parametrize(
    ("make", "backend"),
    [(torch.tensor, "inductor"), (np.array, "aot_eager")],
    ids=["tensor", "array"],
)
def test_a_compiled_function_asks_on_each_run(make, backend):
    scale = make(2.0)
    semiring = defined(lambda x, y: x * scale - y)
    compiled = torch.compile(lambda a: tt.matmul(a, B, semiring), backend=backend, fullgraph=True)
    assert compiled(A) == 0
    scale += 1
    with pytest.raises(RuntimeError, match=EDITED):
        compiled(A)


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports(strict):
    scale = torch.tensor(2.0)
    layer = tt.nn.TropicalLinear(2, 3, semiring=defined(lambda x, y: x * scale - y))
    assert torch.equal(torch.export.export(layer, (A,), strict=strict).module()(A), layer(A))


def test_constants_that_cannot_change_are_not_watched():
    assert not defined(lambda x, y: x * torch.tensor(2.0).abs() - np.float32(1) * y)._captured


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_a_buffer_is_followed_when_its_module_replaces_it(device, compiles):
    model = torch.nn.Module()
    model.inner = torch.nn.Module()
    model.inner.register_buffer("scale", torch.tensor(2.0))
    semiring = defined(lambda x, y: x * model.inner.scale - y)
    product = functools.partial(tt.matmul, semiring=semiring)
    if compiles:
        product = torch.compile(product, fullgraph=True, backend="aot_eager")
    assert product(A, B) == 0
    model.to(device, torch.float64)
    assert product(A, B) == 0
    model.load_state_dict({"inner.scale": torch.tensor(3.0)})
    with pytest.raises(RuntimeError, match=EDITED):
        product(A, B)


def test_an_attribute_that_is_assigned_anew():
    settings = types.SimpleNamespace(scale=torch.tensor(2.0))
    semiring = defined(lambda x, y: x * settings.scale - y)
    for settings.scale in torch.tensor(3.0), None:
        with pytest.raises(RuntimeError, match=EDITED):
            tt.matmul(A, B, semiring)


def test_semirings_from_a_loop_keep_their_own_constants():
    semirings = []
    for k in torch.tensor([2.0, 3.0]):
        semirings.append(tt.define_semiring("scaled", "max", lambda a, b: k * a + b, -torch.inf))  # noqa: B023
    one = torch.ones(1, 1)
    assert [tt.matmul(one, one, semiring).item() for semiring in semirings] == [3, 4]
