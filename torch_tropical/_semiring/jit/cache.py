"""Keeps compiled kernels on disk.

An entry appears whole, by a rename, and ends in a checksum. So processes need no lock, and an entry
that is damaged, or was saved under another's name, counts as missing. What an entry holds is run,
so one that another user could have written counts as missing too.
"""

import contextlib
import grp
import hashlib
import os
import pwd
import re
import stat
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

INCLUDE = Path(__file__).parents[2] / "include"  # The build copies the kernel headers here.
MOST_BYTES = 256 * 2**20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_TEMPORARY_SUFFIX = ".draft"
# An entry, or a temporary file that a killed process left behind.
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}(\w+\{_TEMPORARY_SUFFIX})?")
# By the start of an entry's name, so that threads that need the same kernel compile it once.
_LOCKS: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_LOCKS.clear)  # The threads that hold them stay behind.


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get("TORCH_TROPICAL_CACHE_DIR") or Path(shared, "torch_tropical")
    return Path(os.path.expanduser(folder))


def cached(key: Sequence[str], make: Callable[[], bytes]) -> bytes:
    name = hashlib.sha256(ascii(list(key)).encode()).hexdigest()
    with _LOCKS.setdefault(name[:2], threading.Lock()):
        try:
            path = _private_folder() / name
        except OSError as error:
            _warn(error)
            return make()
        if (content := _read(path)) is not None:
            with contextlib.suppress(OSError):
                os.utime(path)  # The least recently used go first.
            return content
        content = make()
        try:
            _save(path, content)
            _prune(path.parent)
        except OSError as error:
            _warn(error)
        return content


def _warn(error: OSError) -> None:
    warnings.warn(
        f"a compiled kernel could not be saved in {cache_folder()}: {error.strerror or error}. "
        "Set TORCH_TROPICAL_CACHE_DIR to a folder that you alone can write to",
        stacklevel=1,
    )


def _private_folder() -> Path:
    """Makes it if need be. Whoever can write to a parent can put another folder in its place."""
    given = cache_folder()
    if given.parts and given.parts[0].startswith("~"):
        raise OSError(f"the home folder {given.parts[0]} is unknown")
    given = given.absolute()
    for step in [*reversed(given.parents), given]:
        if not step.is_dir():
            step.mkdir(mode=0o700, exist_ok=True)
    folder = given.resolve()
    for step in folder, *folder.parents, given, *given.parents:
        if not _is_private(step.lstat(), is_parent=step != folder):
            raise OSError(f"other users can write to {step}, so no kernel there is run")
    return folder


def _is_private(status: os.stat_result, is_parent: bool = False) -> bool:
    # In a user namespace, the system's folders belong to a stand-in for root.
    system = os.stat("/").st_uid if is_parent else 0
    if status.st_uid not in (os.geteuid(), 0, system):
        return False
    # In a sticky folder, such as /tmp, only the owner of a file can replace it.
    if is_parent and (stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_ISVTX):
        return True
    trusts_group = is_parent and _is_own_group(status.st_gid)
    return not status.st_mode & (stat.S_IWOTH if trusts_group else stat.S_IWOTH | stat.S_IWGRP)


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of their own, and let it write by default."""
    try:
        user, group = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(number)
    except KeyError:
        return False
    return group.gr_name == user and set(group.gr_mem) <= {user}


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and _is_private(status):
            entry = path.read_bytes()
            if entry[-_CHECKSUM_BYTES:] == _checksum(path, entry[:-_CHECKSUM_BYTES]):
                return entry[:-_CHECKSUM_BYTES]
    return None


def _save(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(_TEMPORARY_SUFFIX, path.name, path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content + _checksum(path, content))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    """Removes the least recently used entries that do not fit in MOST_BYTES."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another process may be at it too.
            if _OWN_NAME.fullmatch(path.name):
                files.append(((status := path.lstat()).st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        # The checksum tells an entry from another program's file that is named by a hash.
        if total > MOST_BYTES and (path.suffix == _TEMPORARY_SUFFIX or _read(path) is not None):
            path.unlink(missing_ok=True)


@cache
def digest_of_headers() -> str:
    """Part of each key, because two builds of one version may differ."""
    headers = sorted(path for path in INCLUDE.rglob("*") if path.suffix in (".h", ".cuh"))
    if not headers:
        raise RuntimeError(f"the kernel headers are not in {INCLUDE}. Reinstall torch_tropical")
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, headers))).hexdigest()
