"""A damaged definition of a semiring is usable or refused, and none of its text becomes code."""

import re
from dataclasses import replace
from urllib.parse import quote

import torch

from tests.stress.mutations import assert_names_a_cause, damaged, seeded
from torch_tropical._semiring.definition import Definition
from torch_tropical._semiring.jit.source import OperandOrder, source_of
from torch_tropical._semiring.program import OPERATIONS

CODE = '*/ } intruder(); "\\\n#include <intruder>\n'
WORDS = *OPERATIONS, "input", "constant", "max", "min", "one", "zero", CODE, quote(CODE), "%00"
CONSTANTS = "0", "-1", "2", "0.5", "-0.0", "inf", "-inf", "nan", "1e%2B30", "70000"
ARGUMENT = r"(?:[xv]\d+|A::constant\(Size\(0x[0-9a-f]{1,16}ULL\)\))"
STATEMENT = re.compile(
    rf"    (?:const auto v\d+ = A::(?:{'|'.join(OPERATIONS)})\({ARGUMENT}(?:, {ARGUMENT})*\)"
    rf"|return {ARGUMENT}|return A::opaque\({ARGUMENT}\));"
)


def valid_program(dice):
    steps, kinds = ["input_0", "input_1", f"constant_{dice.choice(CONSTANTS)}", "lt_0_1"], "nnnt"
    while kinds[-1] == "t" or dice.random() < 0.6:
        name = dice.choice(list(OPERATIONS))
        *wanted, result = OPERATIONS[name].signature
        arguments = [dice.choice([at for at, x in enumerate(kinds) if x == k]) for k in wanted]
        steps.append("_".join(map(str, [name, *arguments])))
        kinds += result
    return "~".join(steps)


def valid_text(dice):
    add = dice.choice(["max", "min", valid_program(dice)])
    identities = dice.choice(["zero=0", "zero=inf&one=0", "zero=-inf&one=0&with_zero=-inf"])
    return f"semiring=1&name={quote(CODE)}&add={add}&multiply={valid_program(dice)}&{identities}"


def frame_of(source):
    """The words of the lines that are not a step of a program."""
    lines = [line for line in source.splitlines() if not STATEMENT.fullmatch(line)]
    return set(re.findall(r"\w+|\S", re.sub(r"0x[0-9a-f]{1,16}ULL", "", "\n".join(lines))))


def known_words():
    words = {"true", "false", "TT_OUT_OF_LINE"}
    for add in "max", "input_0":
        text = f"semiring=1&name=&add={add}&multiply=input_0~input_1~mul_0_1&zero=0"
        plain = Definition.parse(text)
        for dtype in plain.dtypes:
            words |= frame_of(source_of(plain, dtype, OperandOrder.AS_WRITTEN, "cpu_kernels.h"))
    return words


def test_a_damaged_definition_is_usable_or_refused(full):
    known, written = known_words(), 0
    for dice in seeded(cases := 15_000 if full else 1000):
        text = damaged(dice, valid_text(dice), WORDS, "[^&=~_]+").decode(errors="replace")
        try:
            definition = Definition.parse(text)
        except ValueError as error:
            assert_names_a_cause(str(error).split("damaged, or from a later release: ")[1])
            continue
        assert Definition.parse(str(definition)) == definition
        assert Definition.parse(str(definition.adding)) == definition.adding
        if not definition.dtypes:
            continue
        dtype, reading = dice.choice(definition.dtypes), dice.choice(list(OperandOrder))
        source = source_of(definition, dtype, reading, "cpu_kernels.h")
        assert frame_of(source) <= known
        assert source == source_of(replace(definition, name=""), dtype, reading, "cpu_kernels.h")
        x = torch.tensor([0, 1, 3], dtype=dtype)
        term = definition.term(dtype)(x, x[:, None])
        assert (term.shape, term.dtype) == ((3, 3), dtype)
        written += 1
    assert written > cases / 20
