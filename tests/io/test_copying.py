"""What the command keeps of a Parquet file, also of columns that Polars can't decode."""

import random
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import OutlierError, read_table
from polars_outliers.cli import main
from tests.io.parquet_checks import check_layout, chunks_of, footer_of
from tests.io.test_footer import VALUES, mutated, source  # noqa: F401
from tests.io.test_patch import AWKWARD

# Files with a column x, and the name of one that Polars has no type for.
FOREIGN = {"geometry": "geom", "duck_variant": "c", "interval": "c", "wide_decimal": "c"}


def awkward(name):
    path = Path(f"{name}.parquet")
    if name == "interval":
        duckdb.sql(f"select x, interval (x) day c from unnest({VALUES}) t(x)").to_parquet(path.name)
    elif name == "wide_decimal":
        wide = pa.array([10**70 + x for x in VALUES], pa.decimal256(76, 0))
        pq.write_table(pa.table({"x": VALUES, "c": wide}), path)
    else:
        path.write_bytes((AWKWARD / path.name).read_bytes())
    return path


@pytest.mark.parametrize("name", [*FOREIGN, "bss_decimal", "duck_timetz"])
def test_other_columns_need_not_be_decoded(run, name):
    path = awkward(name)
    old = pq.read_table(path)
    at = max(range(len(old)), key=old["x"].to_pylist().__getitem__)
    assert run(f"check {path} --json").json["outlier_rows"] == 1
    run(f"clean {path} --columns x --action null -o nulled.parquet --changes record.csv")
    assert pq.read_table("nulled.parquet")["x"].null_count == len(read_table("record.csv")) == 1
    [ours], [theirs] = chunks_of("nulled.parquet"), chunks_of(path)
    assert ours | {"x": None} == theirs | {"x": None}
    run(f"clean {path} --columns x --action drop -o dropped.parquet --memory 64MiB")
    assert pq.read_table("dropped.parquet").equals(pa.concat_tables([old[:at], old[at + 1 :]]))
    assert footer_of("dropped.parquet")[2] == footer_of("nulled.parquet")[2] == footer_of(path)[2]


@pytest.mark.parametrize(("name", "column"), FOREIGN.items())
def test_a_job_that_must_decode_one_names_it(run, name, column):
    path = awkward(name)
    pq.write_table(pa.table({"x": VALUES}), "other.parquet")
    for words in (
        f"check {path} --columns {column}",
        f"check {path} --columns x --by {column}",
        f"clean {path} --columns x --action drop -o out.arrow",
        f"clean {path} other.parquet --columns x --action drop -o out.parquet",
    ):
        assert f"column {column!r} of {path} has the type" in run(words, status=2).err
    with pytest.raises(OutlierError, match=f"column {column!r}"):
        read_table(path)
    assert not list(Path().glob("out*"))


def test_times_stay_adjusted_to_utc_through_a_conversion(run):
    path = awkward("duck_timetz")
    duckdb.sql(f"select c, x from '{path}'").to_parquet("other.parquet")
    run(f"clean {path} other.parquet --columns x --action drop -o out.parquet")
    assert str(duckdb.sql("select c from 'out.parquet'").types) == "[TIME WITH TIME ZONE]"


@pytest.mark.parametrize("more", ["", "other.parquet"], ids=["patched", "converted"])
def test_keys_and_the_codec_stay_whoever_wrote_them(run, more):
    frame = pl.DataFrame({"x": VALUES})
    frame.write_parquet("polars.parquet", metadata={"owner": "me"}, compression="gzip")
    frame.cast(pl.Int32).write_parquet("other.parquet", compression="gzip")
    with pq.ParquetWriter("arrow.parquet", frame.to_arrow().schema, compression="gzip") as writer:
        writer.write_table(frame.to_arrow())
        writer.add_key_value_metadata({"owner": "me"})
    for name in "polars", "arrow":
        run(f"clean {name}.parquet {more} --columns x --action drop -o out.parquet --force")
        metadata = pq.read_metadata("out.parquet")
        assert metadata.metadata[b"owner"] == b"me"
        assert metadata.row_group(0).column(0).compression == "GZIP"


def test_a_column_is_widened_alone(run):
    pq.write_table(pa.table({"x": pa.array(VALUES, pa.float32()), "id": range(8)}), "a.pq")
    pq.write_table(pa.table({"x": [10.1, 10.1, 10.1, 13.3, 13.3, 13.3, 11.1] * 9}), "b.pq")
    run("clean *.pq --columns x --action cap -o out/ --changes record.parquet")
    [new] = pl.read_parquet("record.parquet")["new_value"]
    assert pl.read_parquet("out/a.pq")["x"].to_list() == [new if x == 50 else x for x in VALUES]
    assert pq.read_schema("out/a.pq").types == [pa.float64(), pa.int64()]
    assert chunks_of("out/a.pq")[0]["id"] == chunks_of("a.pq")[0]["id"]


def test_many_small_files_are_regrouped_unless_most_is_copied(run):
    for number in range(100):
        pl.DataFrame({"x": VALUES, "y": VALUES}).write_parquet(f"{number}.pq")
    cases = ("drop", "x", 1, 700), ("null", "x", 100, 800), ("cap", "x,y", 1, 800)
    for action, columns, groups, rows in cases:
        run(f"clean *.pq --columns {columns} --action {action} --rule iqr -o {action}.parquet")
        metadata = pq.read_metadata(f"{action}.parquet")
        assert (metadata.num_row_groups, metadata.num_rows) == (groups, rows)


@pytest.mark.parametrize("action", ["drop", "null"])
def test_every_writers_file_is_cleaned(run, shared, action):
    for path in (shared / "parquet").iterdir():
        old = pq.ParquetFile(path).read()
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        name = next(field.name for field in old.schema if any(is_(field.type) for is_ in kinds))
        words = f"clean --action {action} --rule iqr --k 0.1 --max-outliers 100% --force"
        if not len(old):
            assert "no rows" in run(f"{words} -o out.parquet --columns", name, path, status=1).err
            continue
        run(f"{words} -o out.parquet --changes record.parquet --columns", name, path)
        changed = set(pl.read_parquet("record.parquet", columns=["row"])["row"])
        rows = [
            row | {name: None} if number in changed else row
            for number, row in enumerate(old.to_pylist())
            if action == "null" or number not in changed
        ]
        # Spelled out, since NaN equals nothing.
        assert repr(pq.read_table("out.parquet").to_pylist()) == repr(rows), path
        check_layout("out.parquet")


@pytest.mark.parametrize("action", ["drop", "null"])
def test_a_file_that_is_damaged_at_random_is_cleaned_or_refused(source, capsys, action):  # noqa: F811
    draw, content, output = random.Random(0), source.read_bytes(), Path("out.parquet")
    start = min(entry[6] for entry in footer_of(source)[4][0][1])  # Of the page indexes.
    for _ in range(100):
        source.write_bytes(mutated(draw, content, start))
        status = main(f"clean {source} --columns x --action {action} -o {output}".split())
        error = capsys.readouterr().err
        assert (status, output.exists()) in {(0, True), (2, False)}, error
        assert error.count("\n") == bool(status), error
        if output.exists():
            written = pa.BufferReader(output.read_bytes())  # pyarrow closes a file too late.
            assert len(pq.read_table(written, columns=["x"])) == 8 - (action == "drop")
            output.unlink()
