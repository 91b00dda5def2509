"""Keeps compiled kernels on disk.

An entry appears whole, by a rename, and ends in a checksum. So processes need no lock, and an entry
that is damaged, or was saved under another's name, counts as missing.
"""

import contextlib
import hashlib
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# One for each key, so that threads that need the same kernel compile it once.
_LOCKS: dict[tuple[str, ...], threading.Lock] = {}
os.register_at_fork(after_in_child=_LOCKS.clear)  # The threads that hold them stay behind.


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TORCH_TROPICAL_CACHE_DIR") or Path(shared, "torch_tropical"))


def cached(key: Sequence[str], make: Callable[[], bytes]) -> bytes:
    with _LOCKS.setdefault(tuple(key), threading.Lock()):
        return _read_or_make(key, make)


def _read_or_make(key: Sequence[str], make: Callable[[], bytes]) -> bytes:
    path = cache_folder() / hashlib.sha256(ascii(list(key)).encode()).hexdigest()

    def checksum(content: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + content).digest()

    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[-_CHECKSUM_BYTES:] == checksum(entry[:-_CHECKSUM_BYTES]):
            return entry[:-_CHECKSUM_BYTES]
    content = make()
    try:
        _save(path, content + checksum(content))
    except OSError as error:
        warnings.warn(
            f"a compiled kernel could not be saved in {path.parent}: {error.strerror}. "
            "Set TORCH_TROPICAL_CACHE_DIR to a folder that can be written",
            stacklevel=1,
        )
    return content


def _save(path: Path, entry: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # What it holds is run.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "entry")
        draft.write_bytes(entry)
        draft.replace(path)
