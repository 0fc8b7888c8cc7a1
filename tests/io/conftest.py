import os
from contextlib import suppress
from pathlib import Path

import pytest

from polars_outliers.io.read import read_table
from tests.cli.conftest import run  # noqa: F401


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and read it."""

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def refusal(run):  # noqa: F811
    """Save text as a file, and give the error of judging its column x."""

    def refusal(content, *more, name="table.csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run(f"check {name} --columns x", *more, status=2).err

    return refusal


@pytest.fixture
def convert(run):  # noqa: F811
    """Have the command write a table in another format, with nothing to change in its column x."""

    def convert(frame, name, status=0):
        frame.write_parquet("source.parquet")
        words = "clean source.parquet --columns x --rule iqr --min-rows 100 --action null -o"
        return run(words, name, status=status).err or Path(name)

    return convert


@pytest.fixture
def symlink():
    """Make a symbolic link, or skip the test: Windows asks for a right, and wine makes none."""

    def symlink(target, link):
        with suppress(*([OSError] if os.name == "nt" else [])):
            os.symlink(target, link, target_is_directory=not Path(target).suffix)
        if not os.path.islink(link):
            pytest.skip("needs symbolic links")

    return symlink
