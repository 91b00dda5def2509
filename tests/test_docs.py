import re

import pytest

from tests.processes import ROOT


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/pytorch.md", "docs/paths.md", "docs/problems.md"]
)
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})
