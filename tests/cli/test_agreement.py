"""The counts, the record and the output agree, however the rows were split."""

import os
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po

# So many rows make several batches under the smallest budget.
BATCHES = 36_000
RULES = {
    "iqr": po.IQR(),
    "iqr --log": po.IQR(log=True),
    "hampel:window=24h": po.Hampel("24h"),
    "auto:k=0.1": po.Auto(0.1),
    "esd": po.ESD(),
    "mcd": po.MCD(),
}
CASES = [
    ("iqr", "drop"),
    ("iqr", "interpolate"),
    ("iqr --log", "cap"),
    ("hampel:window=24h", "expected"),
    ("hampel:window=24h", "previous"),
    ("auto:k=0.1", "cap"),
    ("esd", "null"),
    ("mcd", "expected"),
]


def sensors(rows=900):
    """Shuffled readings with spikes, in groups that every file has a part of."""
    rng = np.random.default_rng(0)
    level = rng.normal(50, 2, rows)
    x, n = (level + rng.normal(0, 1, rows) + 40 * (rng.random(rows) < 0.03) for _ in range(2))
    return pl.DataFrame(
        {
            "key": pl.Series(["a", "b", "c", "d", None]).gather(rng.integers(0, 5, rows)),
            "time": [
                datetime(2024, 1, 1) + timedelta(minutes=20 * int(i)) for i in rng.permutation(rows)
            ],
            "x": pl.Series(x.round(2)).scatter([5, 400], None),
            "n": n.astype(np.int64),
        }
    )


def check_clean(run, rule, action, more="", ending="parquet"):
    frame = sensors(BATCHES if more else 900)
    Path("in").mkdir()
    for number, part in enumerate(frame.iter_slices(frame.height * 2 // 5)):
        groups = {"row_group_size": 5000} if ending == "parquet" else {}
        getattr(part, f"write_{ending}")(f"in/{number}.{ending}", **groups)
    words = f"clean in --columns x,n --by key --order-by time --rule {rule} --action {action}"
    found = run(f"{words} -o out/ --changes c.parquet --json {more} --keep", "n = max(n)").json

    options = {"by": "key", "order_by": "time", "rule": RULES[rule]}
    keep = pl.col("n") == pl.col("n").max()
    cleaned, record = po.read_table("out"), pl.read_parquet("c.parquet")
    assert_frame_equal(cleaned, po.clean(frame, ["x", "n"], action=action, keep=keep, **options))
    assert found["summary"] == po.summary(frame, ["x", "n"], **options).to_dicts()
    assert 0 < found["changed_rows"] == record["row"].n_unique() < found["outlier_rows"]
    assert record["row"].is_sorted()
    assert_frame_equal(record.select(frame.columns), frame[record["row"]])
    for (name,), own in record.group_by("column"):
        new = [None] * own.height if action == "drop" else cleaned[name][own["row"]].to_list()
        assert own["new_value"].to_list() == new


@pytest.mark.parametrize(("rule", "action"), CASES)
def test_rows_that_are_held(run, rule, action):
    check_clean(run, rule, action)


@pytest.mark.parametrize(
    ("rule", "action", "ending"),
    [*((*case, "parquet") for case in CASES), *((*case, "csv") for case in CASES[:2])],
)
def test_rows_in_batches(run, rule, action, ending):
    check_clean(run, rule, action, "--memory 1MiB", ending)


def test_a_group_beyond_the_budget_is_named(run):
    sensors(BATCHES).with_columns(key=pl.lit("all")).write_parquet("t.parquet")
    words = "clean t.parquet --columns x --by key --action previous -o o.csv --memory 1MiB"
    assert "the group all has 36,000 rows" in run(words, status=2).err


def test_a_total_is_seen_across_batches(run):
    pl.DataFrame({"x": [*range(BATCHES), sum(range(BATCHES))]}).write_parquet("t.parquet")
    assert run("check t.parquet --memory 1 --json").json["worst"][0]["hint"] == "total"


@pytest.mark.parametrize("output", ["out/", "out.parquet"])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Int8])
def test_types_that_drift(run, dtype, output):
    pl.DataFrame({"k": 1.0, "x": [0.0, 0.1, 5.0]}).write_parquet("1.parquet")
    pl.DataFrame({"k": 1, "x": [0.0, 0.1, 5.0]}).cast({"x": dtype}).write_parquet("2.parquet")
    words = "clean ?.parquet --by k --rule x=range:upper=0.1 --changes c.csv --json --force"
    found = run(f"{words} --action drop -o {output}").json
    assert found["changed_rows"] == pl.read_csv("c.csv").height == 6 - po.read_table(output).height
    run(f"{words} --action cap -o {output}")
    record = pl.read_csv("c.csv")
    assert po.read_table(output)["x"].gather(record["row"]).equals(record["new_value"])
    assert record["new_value"].max() <= 0.1


@pytest.mark.parametrize("memory", ["", "--memory 16MiB"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_missing_codes_are_written_back(run, ending, memory):
    x = [10.0, 11.0, 12.0, 13.0, 50.0, -999.0]
    frame = pl.DataFrame({"x": x, "y": x[::-1]})
    getattr(frame, f"write_{ending}")(f"t.{ending}")
    words = f"clean t.{ending} --columns x,y --missing -999 --action cap -o o.{ending} {memory}"
    assert [column["missing"] for column in run(f"{words} --json").json["columns"]] == [1, 1]
    assert po.read_table(f"o.{ending}").equals(frame.select(pl.all().replace(50, 16)))


def test_a_model_cleans_only_columns_that_were_named(run, sales):
    run("fit sales.csv -o m.parquet")
    Path("t.csv").write_text("id,shop,price\n201,a,99\n")
    words = "clean t.csv --model m.parquet --action cap -o o.csv"
    assert "--columns" in run(words, status=2).err
    assert "the model" in run(f"{words} --columns shop", status=2).err
    run(f"{words} --columns PRICE")
    assert Path("o.csv").read_text() == "id,shop,price\n201,a,16\n"


@pytest.mark.skipif(os.name != "posix", reason="needs a pipe that breaks")
@pytest.mark.parametrize(("more", "status"), [("", 0), ("--json", 0), ("--max-outliers 0", 1)])
def test_a_closed_pipe_changes_no_status(sales, more, status):
    reader, writer = os.pipe()
    os.close(reader)
    words = f"-m polars_outliers.cli clean sales.csv --columns price --action drop -o o.csv {more}"
    done = subprocess.run([sys.executable, *words.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr.count(b"\n")) == (status, status)
    assert Path("o.csv").exists() == (status == 0)


@pytest.mark.parametrize("more", ["", "--memory 16MiB"])
@pytest.mark.parametrize(
    "names", [("*", "^x$", ""), ("keys", "value", "file"), ("share", "row", "new")]
)
def test_any_names_and_types(run, names, more):
    key, judged, other = names
    days = pl.Series([10, 11, 50, 12, 13] * 2)
    frame = pl.DataFrame(
        {
            key: pl.Series(["a"] * 5 + [None] * 5, dtype=pl.Categorical),
            judged: days.cast(pl.Date),
            other: [[1]] * 10,
            "cost": days.cast(pl.Decimal(9, 2)),
            "nothing": None,
        }
    )
    for number, part in enumerate([frame[:3], frame.clear(), frame[3:]]):
        part.write_parquet(f"{number}.parquet")
    chosen = ["--by", key, "--columns", f"{judged},cost,nothing", "--label", other]
    assert run(f"check ?.parquet {more} --json", *chosen).json["outlier_rows"] == 2
    for action, output in ("previous", "out/"), ("cap", "out.parquet"):
        words = f"clean ?.parquet --action {action} -o {output} --changes {action}.parquet {more}"
        run(words, *chosen)
        expected = po.clean(frame, [judged, "cost"], by=key, action=action)
        assert po.read_table(output).rows() == expected.rows()
        assert pl.read_parquet(f"{action}.parquet").height == 4


def test_a_value_in_a_folders_name_is_only_dropped(run):
    for year in 2024, 9999:
        Path(f"in/year={year}").mkdir(parents=True)
        Path(f"in/year={year}/0.csv").write_text("x\n1\n")
    words = "clean in --rule year=range:upper=2100 -o out/"
    assert "only drop" in run(f"{words} --action cap", status=2).err
    run(f"{words} --action drop")
    assert po.read_table("out").rows() == [(1, 2024)]
