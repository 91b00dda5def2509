"""Checks that each wheel or sdist named holds the files that it should, and no others."""

import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path


def expect(archive: Path, found: set[str], wanted: set[str]) -> None:
    if found != wanted:
        sys.exit(f"{archive.name} lacks {sorted(wanted - found)} and adds {sorted(found - wanted)}")
    print(f"{archive.name}: {len(found)} files, {archive.stat().st_size / 1e6:.1f} MB")


def check_wheel(archive: Path) -> None:
    name, version, *tags = archive.stem.split("-")
    assert tags[:2] == ["cp310", "abi3"], tags
    with zipfile.ZipFile(archive) as wheel:
        found = set(wheel.namelist())
        has_cuda = json.loads(wheel.read(f"{name}/build.json"))["nvcc"]
    headers = {
        f"include/{path.relative_to('csrc')}"
        for path in Path("csrc").rglob("*")
        if path.suffix in (".h", ".cuh") and not {"torch", "planner", "bound"} & set(path.parts)
    }
    built = {"build.json", "_cpu.abi3.so", *(["_cuda.abi3.so"] if has_cuda else [])}
    metadata = "METADATA", "RECORD", "WHEEL", "entry_points.txt", "top_level.txt"
    wanted = {
        *map(str, Path(name).rglob("*.py")),
        *(f"{name}/{file}" for file in ("py.typed", "_semiring/jit/flags.json", *built, *headers)),
        *(f"{name}-{version}.dist-info/{file}" for file in (*metadata, "licenses/LICENSE")),
    }
    expect(archive, found, wanted)


def check_sdist(archive: Path) -> None:
    with tarfile.open(archive) as sdist:
        found = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    tracked = subprocess.check_output(["git", "ls-files"], text=True).splitlines()
    found = {file for file in found if ".egg-info/" not in file}
    expect(archive, found, {*tracked, "PKG-INFO", "setup.cfg"})


for archive in map(Path, sys.argv[1:]):
    (check_wheel if archive.suffix == ".whl" else check_sdist)(archive)
