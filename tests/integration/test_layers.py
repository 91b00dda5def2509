"""Imports point one way, as docs/architecture.md lists the layers."""

import ast
import re
from graphlib import TopologicalSorter

from tests.support.processes import ROOT

# From the bottom up. A file may use its own layer, and those of earlier rows.
PYTHON_LAYERS = [
    ["_dtypes"],
    ["_torch"],
    ["_arguments", "_build_info"],
    ["_lengths", "_semiring", "_sparse"],
    ["_matmul"],
    ["_chain", "_conv", "_dtw", "_paths", "network"],
    ["nn", "problems"],
    ["package"],
    ["_command"],
    ["__main__"],
]
CPP_LAYERS = [
    ["core"],
    ["reducers", "platform"],
    ["contract"],
    ["matmul"],
    ["structured"],
    ["chain", "conv", "dtw", "paths", "network", "sparse"],
    ["bound"],
    ["jit", "torch"],
]


def python_imports():
    def name_of(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    modules = {name_of(path): path for path in (ROOT / "torch_tropical").rglob("*.py")}

    def imported_by(path):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                wholes = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in modules else node.module for name in wholes)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)

    return {name: modules.keys() & imported_by(path) for name, path in modules.items()}


def cpp_includes():
    def included_by(path):
        names = re.findall(r'#include "(.*)"', path.read_text("utf-8"))
        return {ROOT / "csrc" / name for name in names}

    return {path: included_by(path) for path in (ROOT / "csrc").glob("*/**/*.*")}


def upward_edges(graph, layers, layer_of):
    heights = {name: height for height, row in enumerate(layers) for name in row}
    return [
        (user, used)
        for user, all_used in graph.items()
        for used in all_used
        if layer_of(used) != layer_of(user) and heights[layer_of(used)] >= heights[layer_of(user)]
    ]


def test_python_imports_point_down():
    def layer_of(module):
        return module.split(".")[1] if "." in module else "package"

    imports = python_imports()
    TopologicalSorter(imports).prepare()  # Raises on a cycle.
    assert upward_edges(imports, PYTHON_LAYERS, layer_of) == []


def test_includes_point_down():
    def layer_of(path):
        return path.relative_to(ROOT / "csrc").parts[0]

    includes = cpp_includes()
    TopologicalSorter(includes).prepare()
    assert upward_edges(includes, CPP_LAYERS, layer_of) == []


def test_includes_start_at_csrc():
    included = set().union(*cpp_includes().values())
    assert [path for path in included if ".." in path.parts or not path.exists()] == []


def test_only_the_operators_include_libtorch():
    users = [path for path in cpp_includes() if "#include <torch" in path.read_text("utf-8")]
    assert {path.relative_to(ROOT / "csrc").parts[0] for path in users} == {"torch"}
