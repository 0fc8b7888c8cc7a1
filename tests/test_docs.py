"""The Python blocks of the manual, and the examples, run as they are written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    """The page's blocks, each on its own lines so that a traceback points into the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


def assert_runs(script, folder):
    command = [sys.executable, "-X", "utf8", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_page(page, folder):
    (folder / page.name).write_text(code_of(page), encoding="utf-8")
    assert_runs(page.name, folder)


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example(name, folder):
    assert_runs(f"examples/{name}", folder)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_to_files_and_headings(page):
    prose, broken = re.sub(r"`[^`]*`", "", prose_of(page)), []
    for link in re.findall(r'(?:\]\(|<img src=")(?!\w+:)([^)"]+)', prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_internals_name_only_what_exists():
    text, package = (ROOT / "docs/internals.md").read_text("utf-8"), ROOT / "src/polars_outliers"
    paths = re.findall(r"(?<![\w./])(?:[\w/]+\.py|(?:\w+/)+)(?![\w/])", text)
    assert len(paths) > 50
    assert [one for one in paths if not ((package / one).exists() or (ROOT / one).exists())] == []
    source = "".join(path.read_text("utf-8") for path in package.rglob("*.py"))
    classes = set(re.findall(r"(?m)^(?:class )?([A-Z]\w+)\b", source))
    assert set(re.findall(r"`([A-Z][a-z]\w+)`", text)) - classes == set()
    assert set(re.findall(r"`([a-z_]+)`", text)) - set(re.findall(r"\w+", source)) == set()
