"""Each bad batch is stopped by its guard, which names the groups, and a good one passes."""

from pathlib import Path

import polars as pl
import pytest

import polars_outliers as po

GUARDS = "--max-outliers 10% --max-missing 20% --max-absent 0 --max-fallback 10%"
CLEAN = "clean today.csv --model m.parquet --action drop -o o.csv --changes c.csv"


@pytest.fixture
def february(run, weather):
    rows = pl.read_parquet(weather).select("origin", "month", "temp", "wind_speed")
    rows.filter(month=1).write_parquet("january.parquet")
    run("fit january.parquet --columns temp,wind_speed --by origin --fallback overall -o m.parquet")
    return rows.filter(month=2)


def at_jfk(new):
    return pl.when(origin="JFK").then(new).otherwise("temp").alias("temp")


BAD = {
    "--max-missing": (
        lambda rows: rows.with_columns(temp=None),
        "'temp' are missing (100%, most in",
    ),
    "no rows": (lambda rows: rows.clear(), "the batch has no rows"),
    "--max-absent": (lambda rows: rows.filter(pl.col("origin") != "LGA"), "3 groups (33.3%): LGA"),
    "--max-fallback": (
        lambda rows: rows.with_columns(pl.col("origin").str.to_lowercase()),
        "all rows' fences (100%, most in",
    ),
    "--max-group-outliers": (
        lambda rows: rows.with_columns(at_jfk(pl.col("temp") + 100)),
        "'temp' are outliers in JFK (671 of 671)",
    ),
}


def test_a_good_batch_passes(run, february):
    february.write_csv("today.csv")
    found = run(f"{CLEAN} {GUARDS} --max-drift 2 --json").json
    assert found["drift"] == po.load("m.parquet").drift(february).to_dicts()
    assert (found["stopped"], found["written"]) == ([], ["o.csv", "c.csv"])
    assert found["changed_rows"] == february.height - pl.read_csv("o.csv").height > 0


@pytest.mark.parametrize("guard", BAD)
def test_a_bad_batch_is_stopped(run, february, guard):
    spoil, message = BAD[guard]
    spoil(february).write_csv("today.csv")
    done = run(f"{CLEAN} {GUARDS} --json", status=1)
    assert any(guard in each and message in each for each in done.json["stopped"])
    assert message in done.err
    assert (done.json["written"], done.json["changed_rows"]) == ([], 0)
    assert not list(Path().glob("[oc].csv"))


def test_clean_stops_at_a_moved_group_by_default(run, february):
    february.with_columns(at_jfk(pl.col("temp") + 100)).write_csv("today.csv")
    assert "JFK (671 of 671), and --max-group-outliers is 50%" in run(CLEAN, status=1).err
    listed = run("check today.csv --model m.parquet").out.split("Most affected groups\n")[1]
    assert listed.splitlines()[1].split() == ["JFK", "temp", "671", "671", "100"]
    run(f"{CLEAN} --max-group-outliers 100%")


@pytest.mark.parametrize(("rows", "status"), [(19, 0), (20, 1)])
def test_a_small_group_has_not_moved(run, february, rows, status):
    february.head(rows).with_columns(temp=200).write_csv("today.csv")
    run(CLEAN, status=status)


@pytest.mark.parametrize("rules", ["range:upper=3", "range:upper=3 --rule iqr"])
def test_fences_that_were_given_move_nothing(run, rules):
    pl.DataFrame({"x": range(30)}).write_csv("t.csv")
    run(f"clean t.csv --columns x --action drop -o o.csv --rule {rules}")
    assert pl.read_csv("o.csv").height == 4


def test_absence_needs_a_model(run, sales):
    assert "--model" in run("check sales.csv --by shop --max-absent 0", status=2).err


def test_the_report_is_written_and_opens_with_the_reason(run, february):
    february.with_columns(at_jfk(pl.col("temp") + 100)).write_csv("today.csv")
    assert "Only r.html was written" in run(f"{CLEAN} --report r.html", status=1).err
    page = Path("r.html").read_text(encoding="utf-8")
    marks = ["JFK (671 of 671)", "<h2>Most affected groups", "<h2>Drift", "<h2>Summary"]
    assert sorted(marks, key=page.index) == marks
    assert not Path("o.csv").exists()
