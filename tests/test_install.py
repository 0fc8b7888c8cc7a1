"""The package works once it is installed elsewhere, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = """
import polars as pl, polars_outliers as po
flagged = po.flag(pl.DataFrame({"x": [10, 11, 12, 13, 50]}))
print(po.__file__, flagged["x_outlier"].arg_true().item(), sep="\\n")
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what a release is made from."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(source):
    # With no options, this builds the wheel from a source archive, and so tries both.
    run(sys.executable, "-m", "build", source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Release")
    return f"git+{source.as_uri()}"


def files_in(package):
    found = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


@pytest.mark.parametrize("release", [wheel, git_url])
def test_the_command_and_the_library_work(release, source, tmp_path):
    # The dependencies come from this environment, which keeps the test quick.
    site = tmp_path / "site"
    quick = ("--no-deps", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *quick, "--target", site, release(source))
    assert files_in(site / "polars_outliers") == files_in(source / "src" / "polars_outliers")

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    location, outlier = run(sys.executable, "-c", LIBRARY, **elsewhere).splitlines()
    assert Path(location).is_relative_to(site)
    assert outlier == "4"

    (tmp_path / "prices.csv").write_text("price\n10\n11\n12\n13\n98765\n")
    report = run(site / "bin" / "polars-outliers", "check", "prices.csv", **elsewhere)
    assert "98765" in report.replace(",", "")
