"""Finding files: partitions, links, globs, and folders that are more than their files."""

from pathlib import Path

import polars as pl
import pytest

from polars_outliers import OutlierError
from polars_outliers.io.paths import find_sources
from polars_outliers.io.read import read_table


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"x": [number]}).write_parquet(name)


def found(*patterns, **options):
    return [source.name.as_posix() for source in find_sources(patterns, **options)]


@pytest.mark.parametrize(
    "pattern", ["in", "in/", "in/year=2024", "in/*/raw/*.parquet", "in/**/a.parquet", "in/**", "*n"]
)
def test_a_partition_is_both_a_column_and_part_of_the_name(pattern):
    save("in/year=2024/raw/a.parquet")
    assert found(pattern)[0].removeprefix("in/") == "year=2024/raw/a.parquet"
    assert read_table(pattern).row(0, named=True) == {"x": 0, "year": 2024}


@pytest.mark.parametrize("pattern", ["run=7/data", "run=7/data/*", "run=7/data/day=1/a.parquet"])
def test_a_key_above_the_named_folder_is_no_column(pattern, tmp_path):
    save("run=7/data/day=1/a.parquet")
    assert read_table(pattern).columns == read_table(tmp_path / pattern).columns == ["x", "day"]


def test_a_key_that_tells_the_inputs_apart_is_a_column():
    save("run=7/data/a.parquet", "run=8/data/a.parquet")
    assert read_table(["run=7/data", "run=8/data"])["run"].to_list() == [7, 8]


def test_the_folder_that_paths_count_from_gives_no_key_and_no_wildcard(tmp_path):
    save("[x]/day=1/a.parquet")
    for pattern in ".", "a.parquet", "*.parquet":
        assert found(pattern, base=tmp_path / "[x]/day=1") == ["a.parquet"]


@pytest.mark.parametrize("values", [["007", "7", "AB1"], ["07", "7"], ["+7", "7"], ["00501"]])
def test_keys_that_differ_stay_apart(values):
    save(*(f"in/zip={value}/a.parquet" for value in values))
    assert read_table("in")["zip"].to_list() == values


@pytest.mark.parametrize("pattern", ["in", "in/*", "in/*/*.parquet", "in/**/*.parquet"])
@pytest.mark.parametrize("link", ["current", "zz", "day=0"])
def test_a_link_beside_a_partition(link, pattern, symlink):
    save("in/day=1/a.parquet", "in/day=2/a.parquet")
    symlink("day=2", f"in/{link}")
    assert read_table(pattern).rows() == [(0, 1), (1, 2)]


def test_a_partition_that_is_a_link_and_a_link_to_a_file(symlink):
    save("in/a/a.parquet", "in/day=1/b.parquet")
    symlink("a", "in/day=2")
    symlink("day=1/b.parquet", "in/b.parquet")
    assert sorted(read_table("in").rows()) == [(0, 2), (1, 1)]


@pytest.mark.parametrize("pattern", ["in", "in/**/*.parquet", "in/**"])
def test_links_in_a_circle_give_each_file_once(pattern, symlink):
    save("in/a.parquet", "in/sub/b.parquet", "beside/c.parquet")
    links = {"one": ".", "k=2": ".", "up": "..", "sub/j=1": "../sub", "self": "self"}
    for link, target in links.items():
        symlink(target, f"in/{link}")
    assert found(pattern) == ["a.parquet", "sub/b.parquet"]


def test_a_broken_link_to_a_table_is_an_error(symlink):
    save("in/a.parquet")
    symlink("gone.parquet", "in/b.parquet")
    with pytest.raises(OutlierError, match=r"b\.parquet is a link to nothing"):
        found("in")


def test_globs():
    save("d/a.parquet", "d/_b.parquet", "d/[c].parquet", "d/e/f.pq", "d/_temporary/g.parquet")
    assert found("d/*.parquet") == found("d/**/*.parquet") == ["[c].parquet", "a.parquet"]
    assert found("d/[c].parquet", "d/_*.parquet", "d/?/") == ["[c].parquet", "_b.parquet", "e/f.pq"]
    with pytest.raises(OutlierError, match="no such file"):
        found("d/*.csv")


@pytest.mark.parametrize("pattern", [".", "t", "t/data", "t/data/day=1", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "a Delta"),
        (".hoodie/hoodie.properties", "a Hudi"),
        ("metadata/v1.metadata.json", "an Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused(log, kind, pattern):
    save("t/data/day=1/a.parquet", f"t/{log}")
    with pytest.raises(OutlierError, match=f"t is {kind} table"):
        found(pattern)
    assert found("t/data/day=1/a.parquet") == ["day=1/a.parquet"]


def test_a_folder_may_be_called_metadata():
    save("t/metadata/a.parquet")
    assert found("t") == ["metadata/a.parquet"]
