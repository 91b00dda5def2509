"""A plan as JSON. Every version stays readable, and a failed write leaves the older file whole."""

import contextlib
import errno
import json
import os
import secrets
import stat
from pathlib import Path
from typing import Any

import torch

from torch_tropical._arguments import wrong_type
from torch_tropical._dtypes import dtype_name
from torch_tropical.network._contraction import Contraction
from torch_tropical.network._equation import Label, Shape, as_label, parse, split_arguments
from torch_tropical.network._order import as_positions, from_positions
from torch_tropical.network._plan_record import PlanRecord, as_limits, is_shape

_FORMAT, _VERSION = "torch_tropical.Plan", 1
_LONGEST_CAUSE = 240
# A folder that takes no new files, an owner that cannot be kept, or a file that is a mount point.
_IRREPLACEABLE = errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY


def save(record: PlanRecord, file: str | os.PathLike[str]) -> None:
    names, contraction = record.names, record.contraction
    content = {
        "format": _FORMAT,
        "version": _VERSION,
        "inputs": [[names[label] for label in labels] for labels in record.equation.inputs],
        "output": [names[label] for label in record.equation.output],
        "shapes": record.shapes,
        "dtype": dtype_name(record.dtype),
        "device": record.device.type,
        "memory_limit": record.planned_limit,
        "memory_limit_is_default": contraction.limits.memory is None,
        "max_terms": contraction.limits.terms,
        "path": as_positions(contraction.path),
        "sliced": [names[label] for label in contraction.sliced],
    }
    write_atomically(_as_path(file), f"{json.dumps(content)}\n".encode())


def load(file: str | os.PathLike[str]) -> PlanRecord:
    data = _as_path(file).read_bytes()
    try:
        content = _decoded(data)
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise ValueError(f'it lacks "format": "{_FORMAT}"')
        if content["version"] != _VERSION:
            raise ValueError(
                f"it has format version {content['version']!r}, but this release reads {_VERSION}"
            )
        return _from_version_1(content)
    except KeyError as error:
        cause = f"it lacks {error}"
    except RecursionError:
        cause = "it is nested too deeply"
    except (ValueError, TypeError) as error:
        cause = str(error)
    if len(cause) > _LONGEST_CAUSE:  # What it quotes is in the middle.
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    raise ValueError(f"{file} is not a usable plan: {cause}")


def _as_path(file: Any) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise wrong_type("path", file, "a file's name")
    return Path(file)


def _decoded(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    except ValueError:
        raise ValueError("it has a number of thousands of digits") from None


def _from_version_1(content: dict[str, Any]) -> PlanRecord:
    for key in "shapes", "inputs", "output", "path", "sliced":
        if not isinstance(content[key], list):
            raise _wrong_field(content, key, "a list")
    shapes = tuple(map(_shape, content["shapes"]))
    inputs = [_labels(labels) for labels in content["inputs"]]
    if not shapes:
        raise ValueError("it has no operands")
    if len(inputs) != len(shapes):
        raise ValueError(f"it has {len(shapes)} shapes, but labels for {len(inputs)} operands")
    interleaved = [x for pair in zip(shapes, inputs, strict=True) for x in pair]
    text, _, symbols = split_arguments([*interleaved, _labels(content["output"])])
    equation = parse(text, tuple(map(len, shapes)))
    names = tuple(symbols[symbol] for symbol in equation.symbols)
    network = equation.network(shapes, names)

    number = {name: label for label, name in enumerate(names)}
    sliced = _labels(content["sliced"])
    if len(set(sliced)) < len(sliced) or not number.keys() >= set(sliced):
        raise ValueError("it slices a label twice, or one that no operand has")
    limits = as_limits(content["memory_limit"], content["max_terms"])
    if limits.memory is None:
        raise ValueError("its memory_limit is null")
    if content["memory_limit_is_default"] not in (True, False):
        raise _wrong_field(content, "memory_limit_is_default", "true or false")
    own_limits = as_limits(None, limits.terms) if content["memory_limit_is_default"] else limits
    path = from_positions(content["path"], len(shapes))
    contraction = Contraction(network, path, tuple(number[name] for name in sliced), own_limits)
    dtype, device = _dtype(content), _device(content)
    return PlanRecord(equation, text, names, shapes, dtype, device, limits.memory, contraction)


def _shape(stored: Any) -> Shape:
    if not is_shape(stored):
        raise ValueError(f"a shape is {stored!r}, but must list integers from 0 to 2**63 - 1")
    return tuple(stored)


def _dtype(content: dict[str, Any]) -> torch.dtype:
    # With getattr, a name could make PyTorch import a module.
    if isinstance(dtype := vars(torch).get(str(content["dtype"])), torch.dtype):
        return dtype
    raise _wrong_field(content, "dtype", "a name such as 'float32'")


def _device(content: dict[str, Any]) -> torch.device:
    try:
        return torch.device(str(content["device"]))
    except (RuntimeError, UnicodeError):
        raise _wrong_field(content, "device", "a name such as 'cpu' or 'cuda'") from None


def _wrong_field(content: dict[str, Any], key: str, expected: str) -> ValueError:
    return ValueError(f"{key} is {content[key]!r}, but must be {expected}")


def _labels(stored: Any) -> list[Label]:
    """JSON has lists for tuples."""
    if not isinstance(stored, list):
        raise ValueError(f"it has {stored!r:.80} in place of a list of labels")
    return [tuple(_labels(x)) if isinstance(x, list) else as_label(x) for x in stored]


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
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as stream:  # Unlike tempfile, this follows the umask.
            if old:
                new = temporary.stat()
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(temporary, old.st_uid, old.st_gid)
                temporary.chmod(stat.S_IMODE(old.st_mode))
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def _overwrite(path: Path, data: bytes) -> None:
    """Reserves the space first, so that a full disk leaves the old contents whole."""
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
