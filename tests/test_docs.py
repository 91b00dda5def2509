import re

import pytest

from tests.processes import ROOT

PAGES = ["api", "log", "semirings", "pytorch", "paths", "viterbi", "networks", "problems"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{page}.md" for page in PAGES)])
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})
