"""What `--max-drift` adds to `clean` by a model, as a whole process."""

import shutil
from functools import partial

import pytest

import polars_outliers as po
from benchmarks.data import size
from benchmarks.goals import OURS
from benchmarks.test_command import COLUMNS, process, race, table

CASES = {
    "parquet": ("parquet", 10_000_000, po.IQR(), ()),
    "csv": ("csv", 3_000_000, po.IQR(), ()),
    "memory": ("parquet", 10_000_000, po.IQR(), ("--memory=256MiB",)),
    "line": ("parquet", 5_000_000, po.RobustFit("id"), ()),
    "line-memory": ("parquet", 5_000_000, po.RobustFit("id"), ("--memory=256MiB",)),
    "window": ("parquet", 5_000_000, po.Hampel(), ()),
}


@pytest.fixture
def folder(scratch):
    (folder := scratch / "drift").mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("case", CASES)
def test_drift(row, folder, case):
    format, rows, rule, options = CASES[case]
    frame, source, model = table(size(rows)), folder / f"in.{format}", folder / "model.parquet"
    getattr(frame, f"write_{format}")(source)
    po.fit(frame.gather_every(10), COLUMNS, by="shop", rule=rule).save(model)

    def clean(name, *more):
        output = folder / f"{name}.{format}"
        words = ["clean", source, "-o", output, "--model", model, "--action=drop", "--force"]
        return partial(process, output, "-m", "polars_outliers.cli", *words, *options, *more)

    race(row, {OURS: clean("ours", "--max-drift=2"), "no guard": clean("plain")}, rounds=1)
