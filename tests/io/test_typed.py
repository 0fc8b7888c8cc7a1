"""Parquet and Arrow, written back as pyarrow and pandas will read them."""

import json
import pickle
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import OutlierError
from polars_outliers.io.assembly import open_table
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import find_sources
from polars_outliers.io.raw import Needs
from polars_outliers.io.read import read_table
from polars_outliers.io.write import output_format, write_table

FAR = [datetime(9999, 12, 31), datetime(1, 1, 1), None]
INDIA = pa.timestamp("us", "+05:30")
PLAIN = {
    "int": pa.array([1, 2, None], pa.uint8()),
    "text": pa.array(["a", "", None]),
    "bytes": pa.array([b"\xff", b"", None]),
    "list": pa.array([["a"], [], None]),
    "struct": pa.array([{"a": "x"}, {"a": None}, None]),
    "decimal": pa.array([Decimal("1.5"), 0, None], pa.decimal128(5, 1)),
    "date": pa.array([date.min, date.max, None]),
    "zone": pa.array([1, 2, None], pa.timestamp("us", "Europe/Paris")),
}
ODD = {
    "uuid": pa.array([b"a" * 16, b"b" * 16, None], pa.uuid()),
    "json": pa.array(["{}", "[]", None], pa.json_()),
    "time32": pa.array([time(1), time(2), None], pa.time32("ms")),
    "time64": pa.array([time(1), time(2), None], pa.time64("us")),
    "fixed": pa.array([b"ab", b"cd", None], pa.binary(2)),
    "map": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int64())),
    "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "nested time": pa.array([{"a": time(1)}, None, None], pa.struct({"a": pa.time32("ms")})),
    "nested seconds": pa.array([[1], [2], None], pa.list_(pa.duration("s"))),
    "ordered": pa.DictionaryArray.from_arrays(
        pa.array([1, 0, None], pa.int8()), ["z", "a", "unused"], ordered=True
    ),
    "seconds": pa.array([1, 2, None], pa.duration("s")),
    "stamp": pa.array([1, 2, None], pa.timestamp("s")),
    "date64": pa.array([0, 86_400_000, None], pa.date64()),
    "decimal32": pa.array([Decimal("1.5"), 0, None], pa.decimal32(5, 1)),
    "null": pa.nulls(3),
    "offset": pa.array([1, 2, None], pa.timestamp("us", "+02:00")),
    "india": pa.array([1, 2, None], INDIA),
    "nested india": pa.array([[{"t": 1}], [], None], pa.list_(pa.struct({"t": INDIA}))),
}


@pytest.fixture
def copy(tmp_path):
    """Write the files in the test's folder as one, with a change to their rows."""

    def copy(change=lambda rows: rows, ending="parquet", judged=()):
        table = open_table(find_sources([tmp_path]), ReadOptions(), tmp_path, Needs(judged))
        table = pickle.loads(pickle.dumps(table))
        out = tmp_path / f"_out.{ending}"
        write_table(change(table.frame), out, output_format(out), out, table.parts)
        return out

    return copy


def described(name, values):
    own = pa.field(name, values.type, metadata={"PARQUET:field_id": "7", "unit": "m"})
    required = pa.field("x", pa.int32(), False, {"PARQUET:field_id": "8"})
    return pa.table([values, [1, 2, 3]], pa.schema([own, required], {"owner": "météo"}))


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize("name", [*PLAIN, *ODD])
def test_parquet_keeps_schema_and_metadata(tmp_path, copy, name, store_schema):
    source = tmp_path / "a.parquet"
    pq.write_table(described(name, (PLAIN | ODD)[name]), source, store_schema=store_schema)
    out = copy(lambda rows: rows.filter(pl.col("x") != 2))
    expected, actual = pq.read_table(source).take([0, 2]), pq.read_table(out)
    assert actual.schema.equals(expected.schema, check_metadata=True)
    assert actual.equals(expected)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_so_do_arrow_files_and_streams(tmp_path, copy, new):
    for columns in PLAIN | ODD, {k: v for k, v in ODD.items() if "india" not in k}:
        table = pa.table(columns, metadata={"owner": "me"})
        with new(tmp_path / "a.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
        assert pa.ipc.open_file(copy(ending="arrow")).read_all().equals(table, check_metadata=True)


def test_common_files_take_the_faster_writer(tmp_path, copy):
    pq.write_table(pa.table(PLAIN, metadata={"a": "b"}), tmp_path / "a.parquet")
    assert pq.read_metadata(copy()).created_by.startswith("Polars")
    pq.write_table(described("text", PLAIN["text"]), tmp_path / "a.parquet")
    assert pq.read_metadata(copy()).created_by.startswith("Polars")


@pytest.mark.parametrize("dtype", [pl.Int128, pl.Enum(["2", "1", "3"]), pl.Categorical, pl.Float16])
def test_polars_own_types(tmp_path, copy, dtype):
    frame = pl.DataFrame({"a": ["1", "2"]}).cast(dtype)
    frame.write_parquet(tmp_path / "a.parquet", metadata={"source": "till 7"})
    read = pl.read_parquet(written := copy())
    assert (read.schema, read.rows()) == (frame.schema, frame.rows())
    assert pl.read_parquet_metadata(written)["source"] == "till 7"


def test_a_field_gives_way_only_to_values_that_it_cannot_hold(tmp_path, copy):
    pq.write_table(described("t", ODD["time32"]), tmp_path / "a.parquet")
    finer = time(1, 0, 0, 1)
    out = pq.read_table(copy(lambda rows: rows.with_columns(t=finer, x=pl.lit(None, pl.Int32))))
    assert out.to_pylist() == [{"t": finer, "x": None}] * 3
    assert out.schema.field("x").metadata == {b"PARQUET:field_id": b"8"}
    for value, type in (2.0, pa.int32()), (2.5, pa.float64()):
        out = pq.read_table(copy(lambda rows, value=value: rows.with_columns(x=value)))
        assert (out["x"].type, out["x"][0].as_py()) == (type, value)


def test_the_zone_of_india_is_read_as_its_instants(tmp_path):
    pq.write_table(pa.table({"t": pa.array([0], INDIA), "x": [1]}), tmp_path / "a.parquet")
    assert read_table(tmp_path).rows() == [(datetime(1970, 1, 1, tzinfo=UTC), 1)]


@pytest.mark.parametrize("metadata", [{}, {"org.apache.spark.version": "4.0.0"}])
def test_int96_reaches_every_year(tmp_path, copy, metadata):
    table = pa.table({"t": FAR, "nested": [[{"t": each}] for each in FAR]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    assert read_table(tmp_path).to_dicts() == table.to_pylist()
    out = copy()
    assert pq.read_table(out, coerce_int96_timestamp_unit="us").to_pylist() == table.to_pylist()
    assert pq.read_metadata(out).schema.column(0).physical_type == "INT96"
    assert read_table(out).to_dicts() == table.to_pylist()


def test_int96_keeps_its_nanoseconds(tmp_path, copy):
    table = pa.table({"t": pa.array([1, -1, 10**18 + 1], pa.timestamp("ns"))})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(table, tmp_path / "a.parquet", **options)
    assert pq.read_table(copy())["t"].equals(table["t"])
    pq.write_table(table.append_column("far", [FAR]), tmp_path / "a.parquet", **options)
    with pytest.raises(OutlierError, match="nanoseconds in 't', and in 'far'"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "b", "c"], name="key"),
        pd.Index([5, 3, 9]),
        pd.RangeIndex(100, 106, 2, name="id"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["k", None]),
        pd.DatetimeIndex(["2024-01-01", "2024-01-02", "2024-01-04"], tz="+05:30", name="when"),
    ],
)
def test_pandas_gets_its_frame_back(tmp_path, copy, index):
    sizes = pd.Categorical(["S", "L", "S"], ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"x": pd.array([1, 2, 3], "Int64"), "size": sizes}, index)
    frame.attrs = {"source": "survey"}
    frame.to_parquet(source := tmp_path / "a.parquet")
    frame = pd.read_parquet(source)
    assert pq.read_schema(copy()).equals(pq.read_schema(source), check_metadata=True)
    read = pd.read_parquet(copy(lambda rows: rows.filter(pl.col("x") != 2)))
    pd.testing.assert_frame_equal(read, frame.iloc[[0, 2]])
    assert read.attrs == frame.attrs
    read = pd.read_parquet(copy(lambda rows: rows.with_columns(x=0.5)))
    pd.testing.assert_frame_equal(read, frame.assign(x=0.5))


def test_several_pandas_files_make_one(tmp_path, copy):
    for start, sizes in (0, ["S", "M"]), (2, ["L", "S"]):
        frame = pd.DataFrame({"size": pd.Categorical(sizes, sizes)})
        frame.index = pd.RangeIndex(start, start + 2, name="id")
        frame.to_parquet(tmp_path / f"{start}.parquet")
    read = pd.read_parquet(copy())
    assert read["size"].to_dict() == {0: "S", 1: "M", 2: "L", 3: "S"}
    assert (read.index.name, list(read["size"].cat.categories)) == ("id", ["S", "M", "L"])


def test_geo_metadata(tmp_path, copy):
    def save(name, **column):
        geo = {"primary_column": "g", "columns": {"g": {"encoding": "WKB", **column}}}
        table = pa.table({"g": [b"\1"]}, metadata={"geo": json.dumps(geo), "part": name})
        pq.write_table(table, tmp_path / f"{name}.parquet")
        return geo

    geo = save("a", bbox=[0, 0, 1, 1], crs="A", geometry_types=["Point"])
    assert json.loads(pq.read_schema(copy()).metadata[b"geo"]) == geo
    save("b", bbox=[5, 5, 6, 6], crs="A", geometry_types=["Polygon"])
    metadata = pq.read_schema(copy()).metadata
    assert list(metadata) == [b"geo"]
    joint = json.loads(metadata[b"geo"])["columns"]["g"]
    assert joint == {"encoding": "WKB", "crs": "A", "geometry_types": []}
    save("c", crs="B")
    with pytest.raises(OutlierError, match=r"'g' .*a.parquet.*c.parquet"):
        copy()


def test_sparks_copy_of_the_schema_goes_when_a_column_comes(tmp_path, copy):
    key = b"org.apache.spark.sql.parquet.row.metadata"
    pq.write_table(pa.table({"x": [1]}, metadata={key: "{}", "a": "b"}), tmp_path / "a.parquet")
    assert key in pq.read_schema(copy()).metadata
    assert pq.read_schema(copy(lambda rows: rows.with_columns(day=1))).metadata == {b"a": b"b"}


def test_enums_that_differ_become_text(tmp_path, copy):
    for name in "ab":
        pl.DataFrame({"e": [name]}, {"e": pl.Enum([name])}).write_parquet(tmp_path / f"{name}.pq")
    assert pl.read_parquet(copy()).equals(pl.DataFrame({"e": ["a", "b"]}))
