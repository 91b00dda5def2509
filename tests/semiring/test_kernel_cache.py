"""The cache of compiled kernels, and the compilers."""

import gc
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_tropical as tt
from tests.support.processes import run_python
from tests.support.user_semirings import INF
from torch_tropical._semiring.jit import cache, kernels
from torch_tropical._semiring.jit.cache import cache_folder, cached
from torch_tropical._semiring.semiring import _DEFINED

# Prints a product, and whether anything was compiled for it.
SCRIPT = """
import sys, torch, torch_tropical as tt
from torch_tropical._semiring.jit.compilers import HostCompiler, Nvrtc
compiled = set()
for compiler in HostCompiler, Nvrtc:
    compiler.compile = lambda *x, own=compiler.compile: compiled.add(x) or own(*x)
semiring = tt.define_semiring(sys.argv[1], "max", lambda x, y: (x - y).abs(), 0)
x = torch.tensor([1.0, 5.0], device=sys.argv[2])
print(tt.matmul(x, x.flip(0), semiring).item(), bool(compiled))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_TROPICAL_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_processes_share_kernels_and_mend_them(device, folder):
    def run(name):
        result = run_python("-c", SCRIPT, name, device)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    with ThreadPoolExecutor(2) as pool:
        assert [x[0] for x in pool.map(run, ["../first", "second"])] == ["4.0"] * 2
    (entry,) = folder.iterdir()
    assert list(folder.parent.iterdir()) == [folder]
    assert run("third") == ["4.0", "False"]
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    assert run("fourth") == ["4.0", "True"]
    assert entry.stat().st_size == len(whole)


def test_threads_make_an_entry_once(folder):
    start, another_began, makers = threading.Barrier(4), threading.Event(), []

    def make():
        makers.append(threading.get_ident())
        if len(makers) > 1:
            another_began.set()
        another_began.wait(0.2)  # Gives the others their chance.
        return b"kernel"

    def ask(_):
        start.wait()
        return cached(["key"], make)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [b"kernel"] * 4
    assert len(makers) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:-1], lambda x: b"K" + x[1:], lambda x: x + b"\n"],
    ids=["empty", "short", "changed", "long"],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    assert cached(["key"], lambda: b"kernel") == cached(["key"], pytest.fail) == b"kernel"
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(["key"], lambda: b"again") == cached(["key"], pytest.fail) == b"again"


def test_an_entry_under_another_name_is_not_used(folder):
    cached(["key"], lambda: b"kernel")
    (first,) = folder.iterdir()
    cached(["other"], lambda: b"other")
    shutil.copy(first, *(set(folder.iterdir()) - {first}))
    assert cached(["other"], lambda: b"again") == b"again"


def test_only_the_user_may_write_kernels(folder):
    cached(["key"], lambda: b"kernel")
    assert folder.stat().st_mode & 0o777 == 0o700


def test_missing_parents_are_made_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_TROPICAL_CACHE_DIR", str(tmp_path / "a" / "b"))
    before = os.umask(0)
    try:
        assert cached(["key"], lambda: b"kernel") == cached(["key"], pytest.fail)
    finally:
        os.umask(before)
    assert [x.stat().st_mode & 0o077 for x in tmp_path.rglob("*")] == [0] * 3


def _give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    os.chown(path, 54321, -1)


@pytest.mark.parametrize(
    "expose",
    [
        lambda x: x.chmod(0o777),
        lambda x: x.chmod(0o770),
        lambda x: x.chmod(0o1777),
        lambda x: x.parent.chmod(0o777),
        _give_away,
        lambda x: _give_away(x.parent),
    ],
    ids=["all", "group", "sticky", "parent", "owner", "parent's owner"],
)
@pytest.mark.parametrize("through_link", [False, True])
def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch, expose, through_link):
    folder = tmp_path / "parent" / "kernels"
    monkeypatch.setenv("TORCH_TROPICAL_CACHE_DIR", str(folder))
    cached(["key"], lambda: b"planted")
    if through_link:
        (tmp_path / "link").symlink_to(folder)
        monkeypatch.setenv("TORCH_TROPICAL_CACHE_DIR", str(tmp_path / "link"))
    assert cached(["key"], pytest.fail) == b"planted"
    expose(folder)
    with pytest.warns(UserWarning, match="other users can write to"):
        assert cached(["key"], lambda: b"compiled") == b"compiled"


@pytest.mark.parametrize("expose", [lambda x: x.chmod(0o666), _give_away], ids=["mode", "owner"])
def test_an_entry_that_others_can_write_is_replaced(folder, expose):
    cached(["key"], lambda: b"planted")
    expose(*folder.iterdir())
    assert cached(["key"], lambda: b"compiled") == cached(["key"], pytest.fail) == b"compiled"


def test_the_least_recently_used_entries_are_removed(folder, monkeypatch):
    folder.mkdir(0o700)
    strangers = {folder / "notes", folder / ("0" * 64)}
    for path in *strangers, folder / f"{'1' * 64}xyz.draft":
        path.write_bytes(bytes(5000))
        os.utime(path, (0, 0))
    for age, key in enumerate("abc", 1):
        before = set(folder.iterdir())
        cached([key], lambda: bytes(1000))
        os.utime(*set(folder.iterdir()) - before, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    cached(["a"], pytest.fail)
    cached(["d"], lambda: bytes(1000))
    assert len(set(folder.iterdir()) - strangers) == 3
    assert all(path.exists() for path in strangers)
    assert [cached([key], lambda: b"again") == b"again" for key in "acdb"] == [0, 0, 0, 1]


def test_a_failed_save_leaves_nothing(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert cached(["key"], lambda: b"kernel") == b"kernel"
    assert not list(folder.iterdir())


def test_semirings_that_are_gone_are_forgotten():
    text = "semiring=1&name={}&add=max&multiply=input_0~input_1~sub_0_1~abs_2&zero=0"
    kept = tt.Semiring(text.format("kept"))
    gc.collect()
    before = len(_DEFINED)
    for number in range(1000):
        tt.Semiring(text.format(number))
    assert len(_DEFINED) <= before + 260
    compiled = torch.compile(lambda x: tt.reduce(x, 0, kept), backend="eager", fullgraph=True)
    assert compiled(torch.arange(3.0)) == 2


@pytest.mark.parametrize(
    ("variable", "made"),
    [("TORCH_TROPICAL_CACHE_DIR", "k"), ("XDG_CACHE_HOME", "k/torch_tropical")],
)
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, variable, made):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TORCH_TROPICAL_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(variable, "~/k")
    cached(["key"], lambda: b"kernel")
    assert len(list((tmp_path / "home" / made).iterdir())) == 1
    assert os.listdir() == ["home"]


def test_a_folder_that_cannot_be_written_only_warns(folder):
    folder.touch()
    with pytest.warns(UserWarning, match="could not be saved.*TORCH_TROPICAL_CACHE_DIR"):
        assert cached(["key"], lambda: b"kernel") == b"kernel"


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_TROPICAL_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_folder() == tmp_path / ".cache" / "torch_tropical"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "torch_tropical"


def test_whatever_changes_a_kernel_changes_its_entry(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels.HostCompiler, "compile", lambda *_: b"kernel")
    monkeypatch.setattr(kernels.HostCompiler, "load", lambda *_: 0)
    compiler = tmp_path / "c++"
    compiler.touch(0o700)
    monkeypatch.setenv("CXX", str(compiler))

    def entries_after(multiply=torch.sub, dtype=torch.float32, target="baseline", order=0):
        definition = tt.define_semiring("name", "max", multiply, -INF).definition
        kernels._compile(definition, dtype, target, order, "kernel")
        return len(list(folder.iterdir()))

    counts = [entries_after(), entries_after(), entries_after(torch.add)]
    counts += [
        entries_after(dtype=torch.int8),
        entries_after(target="avx2"),
        entries_after(order=1),
    ]
    os.utime(compiler, (0, 0))
    counts.append(entries_after())
    monkeypatch.setattr(tt, "__version__", "99")
    counts.append(entries_after())
    monkeypatch.setattr(kernels, "digest_of_headers", lambda: "edited")
    assert [*counts, entries_after()] == [1, 1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("no-such-compiler", r"needs a C\+\+ compiler on the CPU, but 'no-such-compiler' was not"),
        ("c++ -include no-such-header.h", "(?s)failed on a semiring's kernel.*no-such-header"),
    ],
)
def test_a_compiler_that_is_missing_or_fails(monkeypatch, compiler, message):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(RuntimeError, match=message):
        tt.matmul(
            torch.ones(2), torch.ones(2), tt.define_semiring(compiler, "max", torch.sub, -INF)
        )


@pytest.mark.usefixtures("folder")
def test_an_interrupt_stays_one(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(kernels.HostCompiler, "compile", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tt.matmul(torch.ones(2), torch.ones(2), tt.define_semiring("cut", "max", torch.sub, -INF))


def test_a_missing_nvrtc(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(RuntimeError, match=r"needs the compiler NVRTC.*Install cuda-bindings"):
        kernels.Nvrtc("sm_90")
