"""Patches of Parquet and Arrow files, given edits that the tests choose."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import OutlierError, read_table
from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.arrow import patch as arrow_patch
from polars_outliers.io.assembly import open_table
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.parquet import patch as parquet_patch
from polars_outliers.io.parquet import structs
from polars_outliers.io.parquet.footer import read_footer
from polars_outliers.io.paths import find_sources
from polars_outliers.io.raw import Needs
from polars_outliers.io.segments import VALUE, AllEdits, Edits
from tests.io.parquet_checks import (
    check_layout,
    chunks_of,
    footer_of,
    plain_pages,
    with_footer,
)
from tests.io.test_typed import FAR, ODD, PLAIN, described

AWKWARD = Path(__file__).parents[1] / "data" / "awkward"


@pytest.fixture
def patched(tmp_path):
    """Patch files into one. Each keyword is a column, with the new values of its first rows."""

    def patched(source=tmp_path, drop=(), **values):
        sources, needs = find_sources([source]), Needs(list(values), only_named=True)
        table = open_table(sources, ReadOptions(), tmp_path, needs)
        new = {
            name: pl.Series(VALUE, own, table.schema[name]).to_frame().with_row_index(ROW)
            for name, own in values.items()
        }
        format, out = table.parts[0].raw.format, tmp_path / f"_out{sources[0].path.suffix}"
        module = parquet_patch if format == "parquet" else arrow_patch
        whole = AllEdits(bool(drop), {name: own.lazy for name, own in new.items()})
        if (patcher := module.patcher(table.parts, out, format, whole)) is None:
            return None
        patches, first = [], 0
        for segment in (one for file in range(len(sources)) for one in patcher.segments(file)):
            rows, at = range(first, first + segment.rows), pl.col(ROW).cast(pl.Int64)
            here = {
                name: own.filter(at.is_in(rows)).with_columns(at - first)
                for name, own in new.items()
            }
            dropped = pl.Series([row - first for row in drop if row in rows], dtype=pl.Int64)
            patches.append(patcher.patch(segment, Edits(dropped, here)))
            first += segment.rows
        with out.open("wb") as file:
            patcher.write(iter(patches), file)
        if format == "parquet":
            check_layout(out)
        return out

    return patched


@pytest.mark.parametrize("name", [*PLAIN, *ODD])
def test_a_row_is_dropped_from_any_type(tmp_path, patched, name):
    source = tmp_path / "a.parquet"
    pq.write_table(described(name, (PLAIN | ODD)[name]), source, write_page_index=True)
    out = patched(drop=[1])
    assert pq.read_table(out).equals(pq.read_table(source).take([0, 2]), check_metadata=True)
    assert [footer_of(out).get(n) for n in (2, 5, 6, 7)] == [
        footer_of(source)[n] for n in (2, 5, 6, 7)
    ]


def test_a_row_is_dropped_from_what_other_writers_made(shared, patched):
    paths = [*(shared / "parquet").iterdir(), *AWKWARD.glob("*.parquet")]
    for path in paths:
        old = pq.ParquetFile(path).read()
        out = patched(path, drop=[0] * bool(len(old)))
        # Spelled out, since NaN equals nothing.
        assert repr(pq.read_table(out).to_pylist()) == repr(old[1:].to_pylist()), path
        assert footer_of(out)[2] == footer_of(path)[2]
        assert chunks_of(patched(path)) == chunks_of(path) or "offset-zero" in path.name
    assert len(paths) > 20


STORED = [
    (pa.int8(), [1, -2, 3], -7, {}),
    (pa.uint32(), [1, 2**31 + 5, 3], 2**32 - 1, {}),
    (pa.uint64(), [1, 2**63 + 5, 3], 2**64 - 1, {}),
    (pa.float16(), [1.0, -2.0, 3.0], -0.5, {}),
    (
        pa.float32(),
        [1.0, -2.0, 3.0],
        -7.5,
        {"use_dictionary": False, "use_byte_stream_split": True},
    ),
    (pa.int64(), [1, 2, 3], 9, {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}),
    (pa.decimal128(5, 2), [1, -2, 3], Decimal("-7.25"), {}),
    (pa.decimal128(5, 2), [1, -2, 3], Decimal("-7.25"), {"store_decimal_as_integer": True}),
    (pa.decimal128(38, 2), [1, -2, 3], Decimal("-7.25"), {}),
    (pa.decimal256(20, 2), [1, -2, 3], Decimal("-7.25"), {}),
    (pa.date32(), [1, 2, 3], date(1960, 1, 1), {}),
    (pa.date64(), [0, 86_400_000, 0], date(1960, 1, 1), {}),
    (pa.time32("ms"), [1, 2, 3], time(1, 2, 3, 4000), {}),
    (pa.time64("us"), [1, 2, 3], time(1, 2, 3, 4), {}),
    (pa.timestamp("s"), [1, 2, 3], datetime(1960, 1, 1, 1), {}),
    (pa.timestamp("ns"), [1, 2, 3], datetime(1960, 1, 1, 1), {}),
    (pa.timestamp("us"), [1, 2, 3], FAR[1], {"use_deprecated_int96_timestamps": True}),
    (pa.duration("s"), [1, 2, 3], timedelta(seconds=-9), {}),
]


@pytest.mark.parametrize(("type", "old", "new", "options"), STORED, ids=str)
def test_a_value_is_stored_as_the_others_are(tmp_path, patched, type, old, new, options):
    source, fresh = tmp_path / "a.parquet", tmp_path / "_fresh.parquet"
    values = pa.array([*old, old[0]], type)
    pq.write_table(pa.table({"v": values}), source, **options)
    values = pa.concat_arrays([pa.array([new, None], type), values[2:]])
    pq.write_table(pa.table({"v": values}), fresh, **options)
    out = patched(v=[new, None])
    assert read_table(out).equals(read_table(fresh))
    assert footer_of(out)[2] == footer_of(source)[2]
    [ours], [theirs] = (footer_of(path)[4][0][1] for path in (out, fresh))
    assert [ours[3].get(n) for n in (1, 4, 12)] == [theirs[3].get(n) for n in (1, 4, 12)]
    assert {*ours[3][2]} == {*theirs[3][2]}


def mend(path, change):
    """Change a file's footer."""
    change(meta := read_footer(path).meta)
    path.write_bytes(with_footer(path.read_bytes(), structs.encode(meta)))


def test_decimals_of_any_length_in_bytes(tmp_path, patched):
    def as_decimal(meta):
        vars(meta.schema[1]).update(converted_type=structs.Converted.DECIMAL, precision=9, scale=2)

    table = pa.table({"v": [b"\x01", b"\xff", b"\x01\x00"]})
    pq.write_table(table, source := tmp_path / "a.parquet", store_schema=False)
    mend(source, as_decimal)
    out = patched(v=[Decimal("-1.28"), Decimal("1.28")])
    assert pq.read_table(out)["v"].to_pylist() == [*map(Decimal, ["-1.28", "1.28", "2.56"])]
    assert chunks_of(out)[0]["v"]["statistics"] is None  # As bytes they sort otherwise.


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_a_field_gives_way_only_to_values_that_it_cannot_hold(tmp_path, patched, ending):
    table, source = described("t", ODD["time32"]), tmp_path / f"a.{ending}"
    table = table.append_column("other", [["a", "b", "c"]])
    save(table, source)
    finer = time(1, 0, 0, 1)
    read = load(out := patched(t=[finer], x=[None]))
    assert read.to_pydict() == table.to_pydict() | {"t": [finer, time(2), None], "x": [None, 2, 3]}
    assert read.schema.field("x") == pa.field("x", pa.int32())
    assert read.schema.field("t").metadata == {b"PARQUET:field_id": b"7", b"unit": b"m"}
    assert read.schema.metadata == table.schema.metadata
    if ending == "parquet":
        assert [one["other"] for one in chunks_of(out)] == [
            one["other"] for one in chunks_of(source)
        ]
        assert pl.read_parquet(out)["x"].to_list() == [None, 2, 3]
    assert load(patched(t=[time(5)], x=[7])).schema == load(source).schema


def save(table, path):
    if path.suffix == ".parquet":
        return pq.write_table(table, path, row_group_size=2)
    with pa.ipc.new_file(path, table.schema) as writer:
        return writer.write_table(table, max_chunksize=2)


def load(path):
    return pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()


def test_the_order_of_rows_is_claimed_only_where_it_still_holds(tmp_path, patched):
    table = pa.table({"a": [1, 1, 2, 2], "b": [1, 2, 3, 4], "c": [1, 2, 3, 4]})
    order = [pq.SortingColumn(at) for at in range(3)]
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2, sorting_columns=order)

    def orders(path):
        return [list(pq.read_metadata(path).row_group(at).sorting_columns) for at in (0, 1)]

    assert orders(patched(drop=[0])) == [order, order]
    assert orders(patched(b=[9])) == [order[:1], order]
    assert orders(patched(a=[9])) == [[], order]


def test_row_groups_that_lose_every_row_go(tmp_path, patched):
    save(pa.table({"x": range(6)}), tmp_path / "a.parquet")
    assert pq.read_metadata(patched(drop=[2, 3])).num_row_groups == 2
    out = patched(drop=range(6))
    assert pl.read_parquet(out).shape == pq.read_table(out).shape == (0, 1)


def test_fields_that_we_do_not_know_survive(tmp_path, patched):
    def extend(meta):
        unknown = (40, structs.BYTES, b"\x02\xff\xfe"), (41, structs.BOOL, True)
        group = meta.row_groups[0]
        for struct in meta, meta.schema[1], group, group.columns[0], group.columns[0].meta_data:
            struct.unknown = unknown
        meta.is_extended = True

    save(pa.table({"a": [1, 2], "x": [3, 4]}), source := tmp_path / "a.parquet")
    mend(source, extend)
    footer = footer_of(out := patched(x=[9]))
    group = footer[4][0]
    for struct in footer, footer[2][1], group, group[1][0], group[1][0][3]:
        assert (struct[40], struct[41]) == (b"\xff\xfe", True)
    assert pq.read_table(out).to_pydict() == {"a": [1, 2], "x": [9, 4]}


def test_habits_of_older_writers(tmp_path, patched):
    def age(meta):
        meta.row_groups[0].columns.reverse()
        for entry in meta.row_groups[0].columns:
            column = entry.meta_data
            column.data_page_offset, column.dictionary_page_offset = (
                column.dictionary_page_offset,
                0,
            )
            column.bloom_filter_length = None

    table, source = pa.table({"a": [1, 2], "x": [3, 4]}), tmp_path / "a.parquet"
    pq.write_table(table, source, bloom_filter_options={"a": {"ndv": 9}})
    filter = chunks_of(source)[0]["a"]["bloom filter"]
    mend(source, age)
    assert read_table(source).to_dict(as_series=False) == table.to_pydict()
    assert pq.read_table(out := patched(x=[9])).to_pydict() == {"a": [1, 2], "x": [9, 4]}
    assert chunks_of(out)[0]["a"]["bloom filter"] == filter
    mend(source, lambda meta: setattr(meta, "created_by", b"parquet-mr version 1.2.8"))
    assert patched(x=[9]) is None


def test_statistics_are_left_out_where_ours_would_sort_otherwise(shared, patched):
    out = patched(shared / "parquet" / "floating_orders_nan_count.parquet", drop=[0])
    found = {name for name, chunk in chunks_of(out)[0].items() if chunk["statistics"]}
    assert found == {"float_typedef", "double_typedef", "float16_typedef"}


def test_a_page_that_fails_its_checksum_is_not_given_a_new_one(tmp_path, patched):
    source = tmp_path / "a.parquet"
    table = pa.table({"name": ["abcd", "efgh"]})
    pq.write_table(table, source, compression="none", write_page_checksum=True)
    source.write_bytes(source.read_bytes().replace(b"efgh", b"efgx", 1))
    with pytest.raises(OutlierError, match=r"a.parquet can't be read, in 'name' .*checksum"):
        patched(drop=[0])


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_a_removed_value_is_nowhere_in_the_file(tmp_path, patched, ending):
    secret, number = "a name that is too long to lie in its view", 0x1122334455667788
    frame = pl.DataFrame({"name": [secret, "b", "b"], "x": [number, 1, 2]})
    frame = frame.with_columns(more=pl.concat_list("name"))
    (frame.write_ipc if ending == "arrow" else frame.write_parquet)(tmp_path / f"a.{ending}")
    content = Path.read_bytes if ending == "arrow" else plain_pages
    traces = secret.encode(), number.to_bytes(8, "little")
    assert [trace in content(patched()) for trace in traces] == [True, True]
    assert [trace in content(patched(x=[None])) for trace in traces] == [True, False]
    assert [trace in content(patched(drop=[0])) for trace in traces] == [False, False]
    assert read_table(patched(drop=[0])).equals(frame[1:])


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_files_make_one_with_the_keys_of_their_folders(tmp_path, patched, ending):
    for day in 1, 2:
        (folder := tmp_path / f"day=2024-01-0{day}" / f"n={day}" / "shop=a").mkdir(parents=True)
        metadata = {"owner": "me", "part": str(day)}
        save(pa.table({"x": [day] * 3}, metadata=metadata), folder / f"a.{ending}")
    read = load(patched(drop=[0, 1, 5]))
    rows = [{"x": n, "day": date(2024, 1, n), "n": n, "shop": "a"} for n in (1, 2, 2)]
    assert (read.to_pylist(), read.schema.metadata) == (rows, {b"owner": b"me"})
    save(pa.table({"x": [1.5]}), folder / f"b.{ending}")
    assert patched(drop=[0]) is None


def test_pandas_gets_its_index_and_categories_back(tmp_path, patched):
    sizes = pd.Categorical(["S", "L", "S"], ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"x": [1, 2, 3], "size": sizes}, pd.RangeIndex(100, 106, 2, name="id"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    pd.testing.assert_frame_equal(pd.read_parquet(patched(drop=[1])), frame.iloc[[0, 2]])
    pd.testing.assert_frame_equal(pd.read_parquet(patched(x=[9])), frame.assign(x=[9, 2, 3]))


@pytest.mark.parametrize("dtype", [pl.Enum(["2", "1", "3"]), pl.Categorical, pl.Float16])
def test_polars_gets_its_own_types_and_keys_back(tmp_path, patched, dtype):
    frame = pl.DataFrame({"a": ["1", "2", "3"]}).cast(dtype)
    frame.write_parquet(tmp_path / "a.parquet", metadata={"geo": json.dumps({})})
    assert pl.read_parquet(out := patched(drop=[0])).equals(frame[1:])
    assert pl.read_parquet_metadata(out) == pl.read_parquet_metadata(tmp_path / "a.parquet")


def test_duckdb_gets_its_own_types_back(tmp_path, patched):
    query = """select n, interval (n) day span, [interval (n) hour] spans, uuid() id,
        {'a': n}::variant v, '12:00:00+00'::timetz t, n::decimal(30, 2) d from range(5) r(n)"""
    duckdb.sql(query).write_parquet(source := str(tmp_path / "a.parquet"))
    expected = duckdb.sql(f"select columns(*)::text from '{source}' where n != 2").fetchall()
    assert duckdb.sql(f"select columns(*)::text from '{patched(drop=[2])}'").fetchall() == expected


def test_arrow_files_keep_every_type(tmp_path, patched):
    foreign = {
        "wide": pa.array([10**60, 1, None], pa.decimal256(76, 0)),
        "span": pa.array([(1, 2, 3), (4, 5, 6), None], pa.month_day_nano_interval()),
    }
    table = pa.table(PLAIN | ODD | foreign, metadata={"owner": "me"})
    save(table, tmp_path / "a.arrow")
    assert load(patched(drop=[1])).equals(table.take([0, 2]), check_metadata=True)
    assert load(patched(int=[7])).equals(table.set_column(0, "int", pa.array([7, 2, None], "u1")))
