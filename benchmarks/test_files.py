"""Reading and cleaning CSV files, beside Polars' own reader and writer."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from benchmarks.data import even_keys, measurements, size
from polars_outliers.cli import main

COLUMNS = ["a", "b", "c", "d"]
DIALECTS = {"clean": {}, "decimal_commas": {"separator": ";", "decimal_comma": True}}


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), size(3_000_000)
    shops = pl.Series([f"shop-{i:02}" for i in range(20)]).gather(even_keys(rng, rows, 20))
    values = {name: (100 + 10 * measurements(rng, rows)).round(4) for name in COLUMNS}
    return pl.DataFrame({"id": np.arange(rows), "shop": shops, **values})


@pytest.fixture
def path(scratch):
    yield scratch / "table.csv"
    for file in scratch.glob("*.csv"):
        file.unlink()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_csv(row, frame, path, dialect):
    frame.write_csv(path, **DIALECTS[dialect])
    # Polars is told the dialect, and trusts the first rows for the types.
    peers = {"Polars": lambda: pl.read_csv(path, **DIALECTS[dialect])}
    table = row.race(lambda: po.read_table(path), peers, same=assert_frame_equal, fewest=29)
    assert_frame_equal(table, frame)


def test_read_csv_from_r(row, frame, path):
    frame = frame.with_columns(pl.when(pl.col("id") % 50 != 7).then(pl.col("a", "b")))
    frame.write_csv(path, null_value="NA", quote_style="non_numeric")
    peers = {"Polars": lambda: pl.read_csv(path, null_values="NA")}
    table = row.race(lambda: po.read_table(path), peers, same=assert_frame_equal, fewest=29)
    assert_frame_equal(table, frame)


def test_clean_csv(row, frame, path):
    frame.write_csv(path)

    def command():
        output = path.with_name("ours.csv")
        options = ["--columns", ",".join(COLUMNS), "--by", "shop", "--action", "drop", "--force"]
        assert main(["clean", str(path), "-o", str(output), *options]) == 0
        return output

    def by_hand():
        output, rows, values = path.with_name("theirs.csv"), pl.read_csv(path), pl.col(COLUMNS)
        quartiles = [values.quantile(q / 4, "linear").name.suffix(f"{q}") for q in (1, 3)]
        inside = []
        for name in COLUMNS:
            q1, q3 = pl.col(f"{name}1"), pl.col(f"{name}3")
            reach = 1.5 * (q3 - q1) + 1e-9  # A rounded value can lie on a fence.
            inside.append(pl.col(name).is_between(q1 - reach, q3 + reach))
        fences = rows.group_by("shop").agg(quartiles).lazy()
        joined = rows.lazy().join(fences, on="shop", maintain_order="left")
        joined.filter(inside).select(rows.columns).sink_csv(output)
        return output

    def same(ours, theirs):
        assert ours.read_bytes() == theirs.read_bytes()

    row.race(command, {"Polars": by_hand}, same=same)
