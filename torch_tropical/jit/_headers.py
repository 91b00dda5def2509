"""The kernel headers, which the build copies into the package beside the libraries."""

import hashlib
from functools import cache
from pathlib import Path

INCLUDE = Path(__file__).parents[1] / "include"


@cache
def digest_of_headers() -> str:
    """Two builds of one version may differ."""
    headers = sorted(path for path in INCLUDE.rglob("*") if path.suffix in (".h", ".cuh"))
    if not headers:
        raise RuntimeError(f"the kernel headers are not in {INCLUDE}. Reinstall torch_tropical")
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, headers))).hexdigest()
