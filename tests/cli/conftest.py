import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from polars_outliers.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder. Words are split on spaces, extra arguments are not."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more, status=0):
        actual = main([*words.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert actual == status, err
        assert err.count("\n") == (status != 0), err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if out[:1] == "{" else None)

    return run


@pytest.fixture
def sales(run):
    """sales.csv, whose price has the fences 8 and 16, and one outlier in row 4."""
    path = Path("sales.csv")
    path.write_text("id,shop,price\n1,a,10\n2,a,11\n3,a,12\n4,a,13\n5,a,50\n")
    return path


@pytest.fixture
def weather():
    return Path(__file__).parents[2] / "examples" / "weather.parquet"
