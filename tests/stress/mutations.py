"""Seeded damage to small valid files, and what a message about it must be like."""

import random
import re

NUMBERS = [
    *["0", "-0", "-1", "+2", "007", "2.0", "3e0", "2.", ".5", "-2.25", "0.1", "1e-30", "1_0"],
    *["1e-400", "5e-324", "1e16", "1e308", "-1.7e308", "1e400", "1e99999999999999999999"],
    *["nan", "-NaN", "snan", "inf", "-Infinity", "1,5", "1/2", "0x10", "1e", "--1", "1.2.3"],
    *["\u0662", "\uff13", "\u00b2", "\u00bd", "\u22121", "1\u00a0000", "1.00000000000000000001"],
    *[str(2**bits + step) for bits in (24, 31, 32, 53, 60, 62, 63, 64) for step in (-1, 0, 1)],
    *[str(-(2**63)), str(-(2**63) - 1), "9007199254740993.0", "1000001", "100000000"],
    *["9" * 300, "9" * 5000, "0" * 5000 + "1", "0" * 5000 + "9" * 17, "0." + "3" * 5000],
]
BYTES = [
    *[b"\0", b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\x1a", b"\x1b[2J", b"\x0c"],
    *[b"\r", b"\n", b"\r\n", b" ", b"\t", "\u2028".encode(), "\u00a0".encode()],
    *[bytes([x]) for x in b"#%c-+.,;e_01\"'\\*/"],
]
# Python's own words for a failure, which say nothing about the file.
_INTERNALS = re.compile(
    "object is not|object has no|unpack|invalid literal|could not convert|int_max_str_digits|"
    "unhashable|must be string|invalid combination|division result|out of range|bad query|"
    "recursion depth|Expected one of|Invalid device|device index|accelerator|give an equation"
)


def seeded(count):
    """A generator for each case, so that a case is the same in runs of any length."""
    return map(random.Random, range(count))


def damaged(dice, text, words=(), token=r"\S+"):
    """As bytes, after a few changes. `words` are those of the format."""
    for _ in range(changes := dice.choice([0, 1, 1, 1, 2, 4])):
        text = _with_tokens_changed(dice, text, words, token)
    data = text.encode()
    while not changes or dice.random() < 0.2:
        data, changes = _with_bytes_changed(dice, data), 1
    return data


def _with_tokens_changed(dice, text, words, token):
    pattern = r".*\n" if dice.random() < 0.15 else token
    found = list(re.finditer(pattern, text))
    if not found:
        return text
    old, other = dice.choice(found), dice.choice(found)[0]
    choices = ["", other, f"{old[0]} {other}"]
    if pattern == token:
        choices += [dice.choice(words or NUMBERS), str(dice.randrange(6))]
        choices += dice.sample(NUMBERS, 3)
    return text[: old.start()] + dice.choice(choices) + text[old.end() :]


def _with_bytes_changed(dice, data):
    at = dice.randint(0, len(data))
    head, tail = data[:at], data[at:]
    return dice.choice(
        [
            head,
            head + tail[dice.randint(1, 8) :],
            head + dice.choice(BYTES) + tail,
            head + dice.choice(BYTES) + tail[1:],
            head + dice.randbytes(1) + tail[1:],
            head + tail[:3] * dice.choice([2, 400]) + tail,
            data + tail,
        ]
    )


def write_anew(file, data):
    """File systems wait for the disk when a file is written over."""
    file.unlink(missing_ok=True)
    file.write_bytes(data)


def assert_names_a_cause(message):
    """In one short line that is safe to print."""
    assert not _INTERNALS.search(message)
    assert message.isprintable()
    assert len(message) < 400
