"""Imports point down the layers only, and light work loads nothing heavy."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import polars_outliers as po
from polars_outliers.rules import RULES
from tests.core.support import ROOT, python

PACKAGE = Path(po.__file__).parent
# From the top. A module that isn't listed is a leaf, and may import only other leaves.
LAYERS = [
    {"__init__", "__main__", "cli", "dask", "plot", "sklearn"},
    {"job"},
    {"verbs", "expressions", "model", "arrays"},
    {"io"},
    {"engine"},
    {"rules"},
    {"kernels"},
]
HEAVY = {"numba", "llvmlite", "pandas", "pyarrow", "scipy", "sklearn", "altair", "vl_convert"}
HEAVY |= {"dask", "distributed", "openpyxl", "xlsxwriter", "click", "rich"}


def depth(name):
    return next((i for i, layer in enumerate(LAYERS) if name in layer), len(LAYERS))


def imports(path):
    """The dotted parts of everything that a file imports, inside functions too."""
    package = path.relative_to(PACKAGE.parent).parts
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = [*package[: -node.level], *(node.module.split(".") if node.module else [])]
            yield from ([*module, alias.name] for alias in node.names)


def test_imports_point_down():
    parts = {path.stem for path in PACKAGE.iterdir()}
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for first, *rest in imports(path):
            target = rest[0] if rest and rest[0] in parts else "__init__"
            if first == PACKAGE.name and depth(target) < depth(own):
                upward.append(f"{path.relative_to(PACKAGE)} imports {target}")
    assert upward == []


def test_imports_make_no_circle():
    def name(path):
        return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )

    files = {name(path): path for path in PACKAGE.rglob("*.py")}

    def target(parts):
        return next((n for n in (".".join(parts), ".".join(parts[:-1])) if n in files), None)

    graph = {own: set(map(target, imports(path))) - {None, own} for own, path in files.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)


def test_only_rules_ask_what_kind_a_rule_is():
    kinds = "|".join([*RULES, "LevelRule", "LineRule", "SpreadRule", "LearnedRule"])
    asks = re.compile(rf"(isinstance|issubclass)\(.*\b({kinds})\b")
    outside = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "rules")
    assert [path.name for path in outside if asks.search(path.read_text("utf-8"))] == []


def test_kernels_know_nothing_of_polars():
    files = [path for path in PACKAGE.rglob("*.py") if "@kernel" in path.read_text("utf-8")]
    assert files
    assert [path.name for path in files if any(p[0] == "polars" for p in imports(path))] == []


@pytest.mark.parametrize(
    "job",
    [
        "",
        "po.clean(frame, 'x', by='g', action='cap'), po.outliers(frame), po.summary(frame)",
        "po.fit(frame).flag(frame.lazy()).collect(), frame.select(po.is_outlier('x'))",
    ],
    ids=["import", "verbs", "model"],
)
def test_light_work_loads_nothing_heavy(job):
    code = f"""
import sys, polars as pl, polars_outliers as po
frame = pl.DataFrame({{"g": "a", "x": [10, 11, 12, 13, 50]}})
{job}
print(*sys.modules)
"""
    assert HEAVY & set(python(code).split()) == set()


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert po.__version__ == project["version"]


def test_every_exported_name_exists():
    assert [name for name in po.__all__ if not hasattr(po, name)] == []
