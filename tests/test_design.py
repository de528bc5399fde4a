"""Imports point one way, `models` uses only the public API, and that API is documented."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastgraph as fg

ROOT = Path(__file__).parents[1]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (fg, fg.nn)
    for name in module.__all__
}
# In each list, a module may not import a later one, directly or indirectly.
ORDERS = [
    ("fastgraph", "dispatch checks graph ops nn pyg"),
    ("fastgraph.ops", "dense aggregate neighbors"),
    ("fastgraph.ops", "aggregate chebyshev"),
    ("fastgraph.ops", "aggregate attention"),
    ("models", "errors data networks diagnosis reports training train"),
    ("models", "training experiments experiment"),
    ("models.data", "formats datasets catalog splits"),
    ("models.data", "formats datasets recording segment splits windows augment"),
]


@cache
def names_used(package):
    """For each module, the full names that it imports, or takes as attributes of an import."""
    found = {}
    for path in ROOT.joinpath(*package.split(".")).rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        names, bound = set(), {}
        for node in (n for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                prefix = resolve_name(relative, module.rpartition(".")[0]) + "."
            for alias in node.names:
                names.add(prefix + alias.name)
                bound[alias.asname or alias.name] = prefix + alias.name
        for node in (n for n in nodes if isinstance(n, ast.Attribute)):
            first, _, rest = ast.unparse(node).partition(".")
            if first in bound:
                names.add(f"{bound[first]}.{rest}")
        found[module] = names
    assert found
    return found


def uses(package, *others):
    """(module, name) for each use of one of the `others` in `package`."""
    return {
        (module, name)
        for module, names in names_used(package).items()
        for name in names
        if name.split(".")[0] in others
    }


def reach(package):
    """For each file or folder directly in a package, all the others that it depends on."""
    depth, direct = package.count(".") + 1, defaultdict(set)
    for module, names in names_used(package).items():
        part = module.split(".")[depth]
        direct[part] |= {n.split(".")[depth] for n in names if n.startswith(f"{package}.")} - {part}
    found = {}
    for part in TopologicalSorter(direct).static_order():  # raises on a cycle, and names it
        found[part] = direct[part].union(*(found[other] for other in direct[part]))
    return found


@pytest.mark.parametrize(("package", "order"), ORDERS)
def test_imports_point_one_way(package, order):
    reached, parts = reach(package), order.split()
    backwards = [(a, b) for i, a in enumerate(parts) for b in parts[i + 1 :] if b in reached[a]]
    assert backwards == []


def test_the_library_does_not_import_the_models():
    assert uses("fastgraph", "models") == set()


@pytest.mark.parametrize("package", ["fastgraph", "models"])
def test_installed_code_imports_neither_pyg_nor_tests_or_benchmarks(package):
    assert uses(package, "torch_geometric", "tests", "benchmarks", "examples") == set()


def test_the_models_use_only_the_public_api():
    def is_public(name):
        parts = name.split(".")
        exported = ".".join(parts[: 3 if parts[1:2] == ["nn"] else 2])
        return exported in {"fastgraph", *PUBLIC} and "._" not in name

    used = uses("models", "fastgraph")
    assert "fastgraph.nn.ChebConv" in {name for _, name in used}
    assert [use for use in used if not is_public(use[1])] == []


def sources(*folders):
    """The library's Python files in these folders, except Triton's kernels and launchers."""
    found = [path for folder in folders for path in (ROOT / "fastgraph" / folder).rglob("*.py")]
    return {
        str(path.relative_to(ROOT)): path.read_text("utf-8")
        for path in found
        if "triton" not in path.name
    }


def test_only_dispatch_checks_the_back_end_or_mode_or_uses_private_torch_api():
    asking = re.compile(
        r"torch(\.\w+)*\._[a-zA-Z]|is_(dynamo_)?compiling|is_exporting|is_tracing|onnx_export"
        r"|\b(exporting|needs_plain_torch|is_plain_eager|on_gpu_kernels|forced|backend)\("
    )
    found = {name: asking.search(text) for name, text in sources("graph", "ops", "nn").items()}
    assert {name: match[0] for name, match in found.items() if match} == {}


def test_a_layer_uses_only_public_ops():
    def is_allowed(name):
        _, part, *_, last = name.split(".")
        return part in ("nn", "checks") or last in (*fg.__all__, "GraphLike", "check_options")

    used = {
        (module, name)
        for module, name in uses("fastgraph", "fastgraph")
        if module.startswith("fastgraph.nn.") and module.endswith("_conv")
    }
    assert len(used) > 20
    assert sorted(use for use in used if not is_allowed(use[1])) == []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring_with_shapes(name):
    thing = PUBLIC[name]
    assert thing.__doc__  # its own: `inspect.getdoc` would accept a base class's
    if callable(thing) and name not in ("fastgraph.accelerate", "fastgraph.backend"):
        assert re.search(r"\[[\w.]+, [\w .,*]+\]", thing.__doc__)  # such as [N, F]
