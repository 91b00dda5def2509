"""Writes a file so that a failure, such as a full disk, leaves its older content whole."""

import contextlib
import errno
import os
import secrets
import stat
from pathlib import Path

# A folder that takes no new files, an owner that cannot be kept, or a file that is a mount point.
_IRREPLACEABLE = errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY


def write_atomically(file: str | os.PathLike[str], data: bytes) -> None:
    """Links, permissions and the owner stay. A pipe or a device is simply written to."""
    path = Path(file)
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and (not stat.S_ISREG(old.st_mode) or _names_a_descriptor(path)):
        path.write_bytes(data)
        return
    if old and (old.st_nlink > 1 or not os.access(path, os.W_OK)):
        _overwrite(path, data)
        return
    try:
        _replace(path.resolve(), data, old)
    except OSError as error:
        if not (old and error.errno in _IRREPLACEABLE):
            raise OSError(error.errno, error.strerror, str(path)) from None
        _overwrite(path, data)


def _names_a_descriptor(path: Path) -> bool:
    """As /dev/stdout does. Its owner would go on writing to the file that was replaced."""
    while path.is_symlink():
        if path.parent.resolve().is_relative_to("/proc"):
            return True
        path = path.parent / path.readlink()
    return False


def _replace(path: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:  # Unlike tempfile, this follows the umask.
            if old:
                new = draft.stat()
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(draft, old.st_uid, old.st_gid)
                draft.chmod(stat.S_IMODE(old.st_mode))
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def _overwrite(path: Path, data: bytes) -> None:
    """Claims the space that it needs before it changes a byte."""
    with path.open("r+b") as stream:
        length = stream.seek(0, os.SEEK_END)
        if len(data) > length:
            try:
                os.posix_fallocate(stream.fileno(), length, len(data) - length)
            except OSError:
                stream.truncate(length)
                raise
        stream.seek(0)
        stream.write(data)
        stream.truncate()
