"""Runs Python in a new process, from the project's root."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **environment):
    paths = str(ROOT), os.environ.get("PYTHONPATH")
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **environment},
        capture_output=True,
        text=True,
        check=False,
    )


needs_gloo = pytest.mark.skipif(
    not (torch.distributed.is_available() and torch.distributed.is_gloo_available()),
    reason="needs torch.distributed with gloo",
)


def run_ranks(module, count, folder):
    """Gives each process its rank and a file to meet at. Returns the last word of each."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"

    def run(rank):
        return run_python("-m", module, rank, folder / "store", GLOO_SOCKET_IFNAME=loopback)

    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(run, range(count)))
    assert all(x.returncode == 0 for x in results), "\n".join(x.stderr for x in results)
    return [x.stdout.split()[-1] for x in results]
