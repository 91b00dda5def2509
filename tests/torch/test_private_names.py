"""PyTorch's private names change without notice, so torch_tropical/_torch alone uses them."""

import ast

import pytest

from tests.support.processes import ROOT, run_python
from torch_tropical._torch import internals

PACKAGE = ROOT / "torch_tropical"
SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
NAMEDTUPLE_NAMES = {"_asdict", "_fields", "_make", "_replace"}
NETWORKX_NAMES = {"_data", "_default", "_graph", "_nbunch", "_viewer"}

# Hides the names while the package is imported, since PyTorch's own code needs them later.
WITHOUT_NAMES = """
import pkgutil, sys, pytest, torch
from unittest import mock

def resolve(name, resolve_name=pkgutil.resolve_name):
    return resolve_name(name + "_renamed" if name in sys.argv else name)

with mock.patch("pkgutil.resolve_name", resolve):
    import torch_tropical as tt

a = torch.tensor([[0.0, 2.0], [1.0, 0.0]], requires_grad=True)
product = tt.matmul(a, a)
product.sum().backward()
assert product.tolist() == [[3, 2], [1, 3]], product
assert a.grad.sum() == 8
with pytest.raises(RuntimeError, match=r"torch_tropical needs torch\\..*, but PyTorch .* lacks it"):
    tt.matmul(a.detach(), a.detach(), out=torch.empty(0))
"""


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def members(tree):
    """The methods and attributes of the classes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            yield from (x.name for x in node.body if isinstance(x, ast.FunctionDef))
            yield from (x.target.id for x in node.body if isinstance(x, ast.AnnAssign))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


NOT_PYTORCHS = NAMEDTUPLE_NAMES.union(NETWORKX_NAMES, *map(members, SOURCES.values()))


def foreign_private_names(tree):
    """Private imports from torch, and private attributes that the package does not define."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".")
                if path.startswith("torch.") and any(map(is_private, path.split("."))):
                    yield path
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            path = ast.unparse(node)
            if path.startswith(("torch.ops.torch_tropical.", "OPERATORS.")):
                continue
            if path.startswith("torch.") or node.attr not in NOT_PYTORCHS:
                yield path


@pytest.mark.parametrize(
    "code",
    [
        "import torch._dynamo",
        "from torch.utils import _pytree",
        "from torch._C import Graph",
        "torch._foreach_add_(xs, ys)",
        "tensor._version",
    ],
)
def test_each_way_to_use_one_is_seen(code):
    assert list(foreign_private_names(ast.parse(code)))


def test_they_are_all_in_one_folder():
    found = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for path, tree in SOURCES.items()
        if path.parent != PACKAGE / "_torch"
        for name in foreign_private_names(tree)
    ]
    assert found == []


def test_a_missing_name_fails_only_the_mode_that_needs_it():
    result = run_python("-c", WITHOUT_NAMES, *internals.NAMES)
    assert result.returncode == 0, result.stderr
