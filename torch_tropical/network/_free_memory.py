"""How much memory a device has, and how much of it this process can still get."""

import contextlib
import math
import os
import re
import resource
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import torch

_PROC = Path("/proc")
USUAL_SHARE = 0.75  # The rest is for gradients, fragmentation and other processes.
GREATEST_SHARE = 0.97  # For a run whose results leave no choice.
_NEGLIGIBLE = 2**22  # A run that needs no more could take less time than asking does.
_ADDRESSES_PER_THREAD = 72 * 2**20  # Its stack, and the arena that glibc maps for it.


class _Controller(NamedTuple):
    """The names of a cgroup's files, and the prefix in memory.stat that counts its children."""

    limits: tuple[str, ...]
    usage: str
    prefix: str


_CONTROLLERS = {
    "cgroup": _Controller(("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
    "cgroup2": _Controller(("memory.max", "memory.high"), "memory.current", ""),
}


def is_present(device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    return torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()


def half_of_device(device: torch.device) -> int:
    """The default limit where nothing else is scarce. Paths are planned for it."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 2
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


def affordable(limit: int, needed: float, device: torch.device, share: float = USUAL_SHARE) -> int:
    """The limit, or a lower one if a run needs more than this share of the memory to spare.

    There are four lower ones to each power of 2, so that their slicings are mostly in the cache.
    """
    if needed <= _NEGLIGIBLE or not is_present(device):
        return limit
    spare = _spare_on_gpu(device, needed / share) if device.type == "cuda" else _spare_on_host()
    if needed <= share * spare:
        return limit
    bits = math.log2(max(share * spare, _NEGLIGIBLE))
    return min(limit, int(2 ** (math.floor(4 * bits) / 4)))


def _spare_on_gpu(device: torch.device, enough: float) -> float:
    """It may stop counting once it has found enough."""
    reserved, cached, fraction = 0, 0, 1.0
    index = torch.cuda.current_device() if device.index is None else device.index
    with contextlib.suppress(RuntimeError, KeyError):  # A plugged-in allocator keeps no accounts.
        fraction = torch.cuda.get_per_process_memory_fraction(index)
        stats = torch.cuda.memory_stats_as_nested_dict(index)
        reserved, active, fragments = (
            stats[f"{kind}_bytes"]["all"]["current"]
            for kind in ("reserved", "active", "inactive_split")
        )
        cached = reserved - active - fragments  # The allocator frees these before it gives up.
    if cached >= enough and fraction == 1:
        return cached
    free, total = torch.cuda.mem_get_info(index)
    return cached + min(free, fraction * total - reserved)


def _spare_on_host() -> float:
    available = _fields(_PROC / "meminfo").get("MemAvailable", math.inf)
    return min([available, *_spare_under_rlimits(), *_spare_in_cgroups()])


def _spare_under_rlimits() -> Iterator[float]:
    for kind, field in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            spare = limit - _fields(_PROC / "self/status").get(field, 0)
            # The other threads may not have started yet.
            yield max(spare - _ADDRESSES_PER_THREAD * (torch.get_num_threads() - 1), spare / 2)


def _spare_in_cgroups() -> Iterator[float]:
    for folder, controller in _cgroups(_PROC, _read(_PROC / "self/cgroup")):
        texts = [_read(folder / name).strip() for name in controller.limits]
        stats = _fields(folder / "memory.stat")
        # Version 1 also tells of the ancestors that a container cannot see.
        inherited = stats.get("hierarchical_memory_limit", math.inf)
        limit = min([inherited, *(int(text) for text in texts if text.isdigit())])
        if limit < 2**62:
            cache = (stats.get(f"{controller.prefix}{x}_file", 0) for x in ("active", "inactive"))
            yield limit - max(int(_read(folder / controller.usage) or 0) - sum(cache), 0)


@lru_cache(maxsize=1)
def _cgroups(proc: Path, memberships: str) -> list[tuple[Path, _Controller]]:
    """The folders of the process's memory cgroups, and of their ancestors."""
    groups = {}
    for controllers, group in re.findall(r"^\d+:([^:]*):(.*)$", memberships, re.MULTILINE):
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    found = []
    for line in _read(proc / "self/mountinfo").splitlines():
        root, mount = map(_unescaped, line.split(" ")[3:5])
        kind, *_, options = line.partition(" - ")[2].split(" ")
        has_memory = kind == "cgroup2" or "memory" in options.split(",")
        if kind in groups and has_memory and groups[kind].is_relative_to(root):
            within = groups[kind].relative_to(root)
            found += [(Path(mount, x), _CONTROLLERS[kind]) for x in (within, *within.parents)]
    return found


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _fields(file: Path) -> dict[str, int]:
    """From lines such as "MemAvailable: 1024 kB" and "active_file 4096"."""
    lines = re.findall(r"^(\w+):?[ \t]+(\d+)( kB)?$", _read(file), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in lines}


def _read(file: Path) -> str:
    """Empty where the system lacks the file, or hides it."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
