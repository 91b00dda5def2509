"""Runs every code block of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(
        r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def each_block(language, pages):
    blocks = [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        for number, (written_in, code) in enumerate(blocks_of(page))
        if written_in == language
    ]
    return pytest.mark.parametrize("code", blocks)


def test_no_block_is_in_another_language():
    assert {language for page in PAGES for language, _ in blocks_of(page)} == {"python", "sh"}


@each_block("python", PAGES)
def test_python(code):
    exec(code, {})


@each_block("sh", PAGES[1:])
def test_shell(code, tmp_path):
    for folder in "examples", "torch_tropical":
        (tmp_path / folder).symlink_to(ROOT / folder)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", code],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for shown in re.findall(r"^# (.*)", code, re.MULTILINE):
        assert shown in result.stdout
