"""What define_semiring accepts and refuses, and the text that it stores."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_tropical as tt
from tests.support.code_paths import OPS
from tests.support.user_semirings import BITS, CHEBYSHEV, INF, LOPSIDED, MANHATTAN, MAX_PLUS
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.jit.source import OperandOrder, source_of


def gap(x, y):
    return (x - y).abs()


def endless(x, y):
    while True:
        x = x + y


@pytest.mark.parametrize(
    ("multiply", "message"),
    [
        (lambda x, y: torch.sin(x) + y, "multiply uses sin, which is not supported"),
        (lambda x, y: x.cumsum(0), "multiply uses cumsum, which is not supported"),
        (lambda x, y: x.add_(y), "multiply uses add_, which is not supported"),
        (lambda x, y: x[0], "multiply uses getitem"),
        (lambda x, y: x @ y, "multiply uses matmul"),
        (lambda x, y: x * x.shape[0], "has no .shape"),
        (lambda x, y: x.max(0), "reduce along a dimension"),
        (lambda x, y: x.max(), "uses max in a way that is not supported"),
        (lambda x, y: x.float(), "only a comparison can be converted"),
        (lambda x, y: torch.add(x, y, out=x), "uses add in a way .* 'out'"),
        (lambda x, y: x.div(y, rounding_mode="trunc"), "rounding_mode"),
        (lambda x, y: x + 1j, "complex"),
        (lambda x, y: x + "1", "real number, and not str"),
        (lambda x, y: x if x > y else y, "branches on a value, in a Python if"),
        (lambda x, y: max(x, y), "branches on a value.*torch.maximum"),
        (lambda x, y: x > 0 and y > 0, "branches on a value"),
        (lambda x, y: np.abs(x - y), "multiply cannot be traced"),
        (lambda x, y: math.exp(x), "multiply cannot be traced"),
        (lambda x: x, "multiply cannot be traced.*must take two values"),
        (lambda x, y: x * torch.ones(3), "uses a tensor of its own"),
        (lambda x, y: x * torch.ones((), requires_grad=True), "uses a tensor of its own"),
        (lambda x, y: (x, y), "returns tuple"),
        (lambda x, y: None, "returns NoneType"),
        (lambda x, y: (x & y).exp(), "no dtype suits"),
        (endless, "more than 256 operations"),
    ],
)
def test_a_function_that_cannot_be_compiled(multiply, message):
    with pytest.raises(ValueError, match=message):
        tt.define_semiring("name", "max", multiply, -INF)


@pytest.mark.parametrize(
    ("add", "multiply", "zero", "one", "message"),
    [
        (torch.add, gap, 1, None, "zero is 1, but is not the identity of add"),
        (torch.mul, gap, 0, None, "zero is 0, but is not the identity"),
        (torch.maximum, torch.add, 0, None, "zero is 0, but .* A zero of -inf suits"),
        (lambda s, t: s.where(s > t, t), lambda x, y: -gap(x, y), 0, None, "not the identity"),
        ("min", torch.add, 1, None, "zero is 1, but is not the identity"),
        (torch.maximum, torch.add, INF, None, "zero is inf, but is not the identity"),
        (torch.bitwise_and, torch.add, 0, None, "zero is 0, but is not the identity"),
        ("max", gap, 1, None, "zero is 1, but is not the identity"),
        ("min", gap, 0, None, "zero is 0, but is not the identity"),
        ("max", torch.add, 0, None, "zero is 0, but is not the identity"),
        ("max", torch.add, INF, None, "zero is inf, but is not the identity"),
        ("min", torch.add, -INF, None, "zero is -inf, but is not the identity"),
        ("min", torch.mul, 0, None, "zero is 0, but is not the identity"),
        ("max", gap, math.nan, None, "zero is NaN"),
        ("max", gap, -(2**60), None, "past 2\\*\\*53"),
        (lambda s, t: s + t + s * s * t, gap, 0, None, "add is not commutative"),
        (lambda s, t: s + t + (s * t) ** 2, gap, 0, None, "add is not associative"),
        (lambda s, t: s if s > t else t, gap, 0, None, "add branches on a value"),
        ("mean", gap, 0, None, "add is 'mean', but must be 'max', 'min', 'sum', 'logsumexp' or a"),
        ("sum", gap, 1, None, "zero is 1, but the identity of add='sum' is 0"),
        ("logsumexp", gap, 0, None, "zero is 0, but the identity of add='logsumexp' is -inf"),
        ("sum", gap, 0, 1, "one is 1, but is not the identity of multiply"),
        ("max", torch.add, -INF, 1, "one is 1, but is not the identity of multiply"),
        ("max", lambda x, y: y + x * y, -INF, 0, "multiply is not commutative"),
        (torch.add, torch.add, 0, 0, "one and zero are both 0"),
        (torch.add, lambda x, y: x + y - 1, 0, 1, "does not distribute"),
    ],
)
def test_a_law_that_fails(add, multiply, zero, one, message):
    with pytest.raises(ValueError, match=message):
        tt.define_semiring("name", add, multiply, zero, one)


@pytest.mark.parametrize(
    ("add", "multiply", "zero", "one"),
    [
        ("max", torch.mul, 0, 1),
        ("max", torch.minimum, 0, 1),
        ("max", torch.minimum, -INF, INF),
        ("min", torch.maximum, 1, 0),
        ("max", lambda x, y: x * y / (2 - (x + y - x * y)), 0, 1),
        ("max", lambda x, y: x * y / (x + y - x * y), 0, 1),
        ("min", lambda x, y: (x + y).clamp(max=10), 10, 0),
        ("min", lambda x, y: (x + y).clamp(max=0.5), INF, 0),
        ("min", lambda x, y: (x * x + y * y).sqrt(), INF, 0),
        ("max", torch.add, torch.iinfo(torch.int32).min, 0),
        ("max", lambda x, y: x.log() + y.log(), -INF, None),
        ("max", lambda x, y: x ^ y, 0, None),
        ("max", torch.add, torch.tensor(-INF), False),
        (lambda s, t: s + t - s * t, torch.mul, 0, None),
        (lambda s, t: (s + t).clamp(max=1), torch.mul, 0, None),
        (lambda s, t: (s * s + t * t).sqrt(), gap, 0, None),
        (torch.logical_or, torch.logical_and, 0, 1),
        (lambda s, t: (s + t) % 2, torch.mul, 0, 1),
        ("min", lambda x, y: torch.where(x <= y, 1, y), 1, None),
        ("min", lambda x, y: 1 - x + x * y, 1, None),
        ("max", lambda x, y: (x + y) / 2, 0, None),
        (torch.logaddexp, torch.add, -INF, 0),
        (torch.add, torch.ne, 0, None),
        (torch.bitwise_xor, torch.bitwise_and, 0, 1),
        (torch.bitwise_and, torch.bitwise_or, -1, 0),
    ],
)
def test_laws_that_hold_on_part_of_the_numbers(add, multiply, zero, one):
    assert tt.define_semiring("lawful", add, multiply, zero, one).name == "lawful"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, "max", gap, 0), "name is int"),
        (("name", None, gap, 0), "add is None"),
        (("name", "max", "plus", 0), "multiply is 'plus'"),
        (("name", "max", gap, "0"), "zero is '0'"),
        (("name", "max", gap, 0, [1]), "one is list, but must be a number"),
    ],
)
def test_arguments_of_the_wrong_type(arguments, message):
    with pytest.raises(TypeError, match=message):
        tt.define_semiring(*arguments)


@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("multiply", "dtype", "accepted"),
    [
        (gap, torch.bool, "float16, bfloat16, float32, float64, int8, int16, int32, int64"),
        (lambda x, y: x / y, torch.int32, "float16, bfloat16, float32, float64$"),
        (lambda x, y: x * 0.5, torch.int32, "float16, bfloat16, float32, float64$"),
        (lambda x, y: x.clamp(max=1e9), torch.float16, "bfloat16, float32, float64, int32, int64"),
        (lambda x, y: x & 1000, torch.int8, "int16, int32, int64"),
    ],
)
def test_a_dtype_that_lacks_an_operation_or_a_constant(where, multiply, dtype, accepted):
    x = torch.ones(2, 2, dtype=dtype, device=where)
    with pytest.raises(RuntimeError, match=f"accepted dtypes in mine are {accepted}"):
        tt.matmul(x, x, tt.define_semiring("mine", "max", multiply, -INF))


@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_a_sum_has_no_indices(where):
    x = torch.ones(2, 2, device=where)
    with pytest.raises(ValueError, match="adds by a function, so it has no winning term"):
        tt.matmul_with_indices(x, x, MANHATTAN.semiring)


@given(st.text() | st.sampled_from(["max_plus", "../../x", '"; #error\n', "a&add=min", "\0", ""]))
def test_a_name_is_only_text(name):
    semiring = tt.define_semiring(name, "max", gap, 0)
    assert semiring.name == name
    assert re.fullmatch(r"[\w%+&=~.-]+", semiring.definition, re.ASCII)
    sources = {
        source_of(Definition.parse(x.definition), torch.float32, OperandOrder.AS_WRITTEN, "header")
        for x in (semiring, CHEBYSHEV.semiring)
    }
    assert len(sources) == 1
    assert tt.matmul(torch.tensor([1.0, 5]), torch.tensor([2.0, 1]), semiring) == 4


def test_semirings_of_one_name_stay_apart():
    x, y = torch.tensor([1.0, 5]), torch.tensor([2.0, 1])
    first = tt.define_semiring("same", "max", gap, 0)
    second = tt.define_semiring("same", lambda s, t: s + t, gap, 0)
    assert (tt.matmul(x, y, first), tt.matmul(x, y, second)) == (4, 5)


def test_maximum_as_a_function_has_indices():
    assert tt.define_semiring("chebyshev", torch.maximum, gap, 0) == CHEBYSHEV.semiring


def test_it_is_a_value(tmp_path):
    semiring = LOPSIDED.semiring
    copies = pickle.loads(pickle.dumps(semiring)), copy.deepcopy(semiring)
    torch.save(semiring, tmp_path / "saved.pt")
    assert torch.load(tmp_path / "saved.pt") == semiring
    assert {semiring, *copies, tt.Semiring(semiring.definition)} == {semiring}
    assert repr(semiring) == "Semiring('lopsided')"


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        (
            "semiring=1&name=manhattan&add=input_0~input_1~add_0_1"
            "&multiply=input_0~input_1~sub_0_1~abs_2&zero=0",
            MANHATTAN,
        ),
        (
            "semiring=1&name=own+max_plus&add=max&multiply=input_0~input_1~add_0_1"
            "&zero=-inf&one=0&with_zero=-inf",
            MAX_PLUS,
        ),
        (
            "semiring=1&name=lopsided&add=min"
            "&multiply=input_0~input_1~constant_2~mul_0_2~sub_3_1&zero=inf",
            LOPSIDED,
        ),
        (
            "semiring=1&name=bits&add=input_0~input_1~orbits_0_1"
            "&multiply=input_0~input_1~andbits_0_1&zero=0&one=-1",
            BITS,
        ),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_definitions_of_format_1_still_run(stored, written):
    a = torch.arange(9, dtype=torch.int64 if written is BITS else torch.float32).view(3, 3)
    assert torch.equal(OPS.matmul(a, a, stored), written.product(a, a))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("semiring=1", "semiring=2"),
        ("&zero=0", ""),
        ("zero=0", "zero=nothing"),
        ("abs_2", "abs_3"),
        ("abs_2", "abs_-1"),
        ("abs_2", "abs_2_2"),
        ("abs_2", "system_2"),
        ("abs_2", "lt_0_1"),
        ("abs_2", "unless_2"),
        ("abs_2", "constant_0);"),
        ("abs_2", "constant"),
        ("input_1", "input_2"),
        ("abs_2", "~".join(["abs_2"] * 300)),
    ],
    ids=lambda text: text[:12],
)
def test_a_damaged_definition(old, new):
    text, x = CHEBYSHEV.semiring.definition.replace(old, new), torch.ones(2)
    with pytest.raises(ValueError, match="damaged, or from a later release"):
        tt.Semiring(text)
    with torch.inference_mode(), pytest.raises(RuntimeError, match="damaged, or from a later"):
        OPS.matmul(x, x, text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("with_zero", "with_zer", "it has the unknown field 'with_zer'"),
        ("&one=0", "&one=0&one=1", "it has a field twice"),
        ("&zero=-inf", "&zero=nan", "its zero or one is NaN"),
        ("one=0", "one=" + "x" * 999, f"it has '{'x' * 20}' in place of a number"),
        ("add_0_1", "add_0_x", "step 2 has the wrong arguments"),
        ("add_0_1", "constant_1_2", "step 2 is unknown"),
    ],
    ids=range(6),
)
def test_the_damage_is_named(old, new, cause):
    with pytest.raises(ValueError, match=f"later release: {cause}$"):
        tt.Semiring(MAX_PLUS.semiring.definition.replace(old, new))


@pytest.mark.parametrize("constant", [2**64, 2**63, -(2**63) - 1])
def test_a_whole_constant_past_int64_is_a_float(constant):
    text = f"semiring=1&name=far&add=max&multiply=input_0~constant_{constant}~mul_0_1&zero=-inf"
    x = torch.tensor(2.0)
    assert Definition.parse(text).multiply(x, x) == 2.0 * constant
