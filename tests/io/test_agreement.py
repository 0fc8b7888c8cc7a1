"""Columns whose type differs from file to file."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from polars_outliers import OutlierError
from polars_outliers.io.read import read_table

S = pl.Series
BIG = 2**60 + 1
NOON = datetime(2024, 1, 1, 12)
NANOS = S([1_700_000_000_000_000_001]).cast(pl.Datetime("ns"))


def save(folder, *columns):
    for number, values in enumerate(columns):
        pl.DataFrame({"id": values, "x": 1.0}).write_parquet(folder / f"{number}.parquet")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("one", "other", "dtype"),
    [
        (S([BIG]), S([2.0]), pl.Int64),
        (S([3]), S([2.5]), pl.Float64),
        (S([0.1], dtype=pl.Float32), S([0.1]), pl.Float64),
        (S([2**64 - 1], dtype=pl.UInt64), S([1]), pl.UInt64),
        (S([200], dtype=pl.UInt8), S([-1], dtype=pl.Int8), pl.Int16),
        (NANOS, S([NOON], dtype=pl.Datetime("ms")), pl.Datetime("ns")),
        (S([NOON], dtype=pl.Datetime("ns")), S([datetime.max]), pl.Datetime("us")),
        (S([timedelta(0, 0, 1)]), S([timedelta(1)], dtype=pl.Duration("ms")), pl.Duration("us")),
        (S([Decimal("12345678901234567.89")]), S([0.5]), pl.Decimal(38, 2)),
        (S([Decimal("1.25")]), S([Decimal("1.125")]), pl.Decimal(38, 3)),
        (S(["a"], dtype=pl.Enum(["a"])), S(["b"], dtype=pl.Categorical), pl.String),
        (S([[BIG]]), S([[2.0]]), pl.List(pl.Int64)),
        (S([{"a": BIG}]), S([{"a": 2.0}]), pl.Struct({"a": pl.Int64})),
        (S([None], dtype=pl.Float64), S(["a"]), pl.String),
        (S([None]), S([date.max]), pl.Date),
    ],
)
def test_every_value_survives(tmp_path, one, other, dtype, order):
    columns = [one, other][::order]
    save(tmp_path, *columns)
    read = read_table(tmp_path)["id"]
    assert read.dtype == dtype
    assert read.to_list() == [values.to_list()[0] for values in columns]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (S([BIG]), S([2.5])),
        (S([BIG]), S([float("nan")])),
        (S([2**63 - 1]), S([0.5])),
        (S([2**64 - 1], dtype=pl.UInt64), S([-1])),
        (NANOS, S([datetime(9999, 12, 31)], dtype=pl.Datetime("ms"))),
        (S([Decimal("12345678901234567.89")]), S([1 / 3])),
        (S([NOON]), S([NOON.replace(tzinfo=UTC)])),
        (S([{"a": BIG}]), S([{"a": 0.5}])),
        (S([[1]]), S([["1"]])),
        (S([True]), S([2])),
    ],
)
def test_or_the_column_and_both_files_are_named(run, tmp_path, one, other):
    save(tmp_path, one, other)
    with pytest.raises(OutlierError, match="column 'id'") as caught:
        read_table(tmp_path)
    assert all(name in str(caught.value) for name in ("0.parquet", "1.parquet"))

    run("clean 0.parquet 1.parquet --rule x=range:upper=0 --action null -o out/ --changes c.arrow")
    assert pl.read_parquet("out/0.parquet")["id"].equals(one)
    assert pl.read_ipc("c.arrow")["id"].n_unique() == 2


def test_structs_gain_each_others_fields(tmp_path):
    save(tmp_path, [{"a": 1}], [{"b": "x", "a": 2}])
    assert read_table(tmp_path)["id"].to_list() == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]


def test_json_lines(tmp_path):
    (tmp_path / "0.jsonl").write_text(f'{{"id": {BIG}}}\n')
    (tmp_path / "1.jsonl").write_text('{"id": 2.0}\n')
    assert read_table(tmp_path)["id"].to_list() == [BIG, 2]
    (tmp_path / "2.jsonl").write_text('{"id": 2.5}\n')
    with pytest.raises(OutlierError, match=r"Int64 in .*0.jsonl|Float64 in .*2.jsonl"):
        read_table(tmp_path)
