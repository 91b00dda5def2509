"""What a plan's file keeps, and what it is refused with. tests/stress has the random damage."""

import errno
import json
import math
import os
import re
import resource
import stat
import sys

import pytest
import torch

import torch_tropical as tt
from tests.network.test_plans import STORED


@pytest.fixture
def load(tmp_path):
    def load_bytes(data):
        (tmp_path / "plan.json").write_bytes(data)
        return tt.Plan.load(tmp_path / "plan.json")

    return load_bytes


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        *[({key: 5}, f"{key} is 5, but must be a list") for key in ("shapes", "inputs", "path")],
        ({"shapes": [], "inputs": []}, "it has no operands"),
        ({"shapes": [[2.5]]}, "a shape is [2.5], but must list integers from 0"),
        ({"dtype": ["float32"]}, "dtype is ['float32'], but must be a name such as 'float32'"),
        ({"dtype": "has_cuda"}, "dtype is 'has_cuda', but must be a name"),
        *[({"device": x}, f"device is {x!r}, but must be a name") for x in (0, None, "gpu", "\n")],
        ({"memory_limit_is_default": "false"}, "is 'false', but must be true or false"),
        ({"path": [[0] * 9000]}, "0, 0], but must list different positions"),
    ],
    ids=lambda x: str(x)[:24],
)
@pytest.mark.filterwarnings("error")
def test_a_bad_entry_is_named_in_a_short_line(load, changes, cause):
    with pytest.raises(ValueError, match=f"not a usable plan: .*{re.escape(cause)}") as caught:
        load(json.dumps(STORED | changes).encode())
    assert re.fullmatch(".{1,250}", str(caught.value).partition("usable plan: ")[2])


@pytest.mark.parametrize("data", [b"\x80\x04\x95", b'{"format": ', b"// a remark\n{}"])
def test_a_file_that_is_not_json(load, data):
    with pytest.raises(ValueError, match="not a usable plan: it is not JSON: "):
        load(data)


def test_a_number_that_python_will_not_convert(load):
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(4300)  # The command lifts the limit.
    try:
        with pytest.raises(ValueError, match="it has a number of thousands of digits"):
            load(b"9" * 5000)
    finally:
        sys.set_int_max_str_digits(before)


def test_a_plan_for_any_dtype_opens(tmp_path):
    for dtype in {x for x in vars(torch).values() if isinstance(x, torch.dtype)}:
        tt.plan("ab,b->", (2, 3), (3,), dtype=dtype, device="meta").save(tmp_path / str(dtype))
        loaded = tt.Plan.load(tmp_path / str(dtype))._record
        assert (loaded.dtype, loaded.device.type) == (dtype, "meta")


def test_a_loaded_plan_has_the_same_cost(tmp_path):
    network = (1,), [3], (4, 3), [2, 5], (3,), [5], (3, 1), [5, 3], (3, 4, 4), [1, 4, 0], []
    plan = tt.plan(*network, memory_limit=128, max_terms=math.inf)
    plan.save(tmp_path / "plan.json")
    loaded = tt.Plan.load(tmp_path / "plan.json")
    assert (loaded.terms, loaded.peak_bytes()) == (plan.terms, plan.peak_bytes())


def test_a_plan_with_more_slices_than_python_prints(load):
    labels = list(range(300))
    network = {"shapes": [[2**62] * 300], "inputs": [labels], "output": labels, "path": []}
    plan = load(json.dumps(STORED | network | {"sliced": labels}).encode())
    assert "more than 1e+300 slices" in repr(plan)


SMALL, LARGE = tt.plan("a->", (2,)), tt.plan((2,), ["a" * 5000])


@pytest.mark.parametrize("name", ["plan.json", "symbolic link", "hard link", "new.json"])
def test_a_full_disk_leaves_the_old_plan_whole(tmp_path, name):
    file = tmp_path / "plan.json"
    SMALL.save(file)
    if name == "symbolic link":
        (tmp_path / name).symlink_to("plan.json")
    elif name == "hard link":
        os.link(file, tmp_path / name)
    before = {x: x.read_bytes() for x in tmp_path.iterdir()}
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            LARGE.save(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == before

    LARGE.save(tmp_path / name)
    assert (tmp_path / name).is_symlink() == (name == "symbolic link")
    assert ("a" * 5000 in file.read_text()) == (name != "new.json")


def test_permissions_stay_or_follow_the_umask(tmp_path):
    file, usual = tmp_path / "plan.json", os.umask(0o027)
    try:
        SMALL.save(file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o640
        file.chmod(0o604)
        LARGE.save(file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o604
    finally:
        os.umask(usual)


def test_a_file_that_cannot_be_replaced_is_overwritten(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, "it is a mount point")

    file = tmp_path / "plan.json"
    LARGE.save(file)
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    SMALL.save(file)
    assert json.loads(file.read_text())["inputs"] == [["a"]]
    assert list(tmp_path.iterdir()) == [file]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/plan\.json"):
        SMALL.save(tmp_path / "missing/plan.json")


def test_saving_to_a_pipe_or_an_open_file(tmp_path):
    """As /dev/stdout is one or the other."""
    reading, writing = os.pipe()
    with open(reading) as pipe, open(writing, "w"), open(tmp_path / "output", "w+") as file:
        for source, descriptor in (pipe, writing), (file, file.fileno()):
            SMALL.save(f"/dev/fd/{descriptor}")
            assert json.loads(source.readline())["inputs"] == [["a"]]
