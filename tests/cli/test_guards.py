"""Each bad batch is stopped by its guard, which names the groups, and a good one passes."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client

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
    listed = run("check today.csv --model m.parquet").out.split("Most affected groups")[1]
    assert listed.splitlines()[2].split() == ["JFK", "temp", "671", "671", "100%"]
    run(f"{CLEAN} --max-group-outliers 100%")


@pytest.mark.parametrize(("rows", "status"), [(19, 0), (20, 1)])
def test_a_small_group_has_not_moved(run, february, rows, status):
    february.head(rows).with_columns(temp=200).write_csv("today.csv")
    assert ("20 of 20" in run(CLEAN, status=status).err) == bool(status)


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
    marks = ["JFK (671 of 671)", "<h2>Worst", "<h2>Plots", "<h2>Most affected", "<h2>Drift"]
    assert sorted(marks, key=page.index) == marks
    assert not Path("o.csv").exists()


@pytest.fixture
def seconds(run):
    """A model of many small groups, and one day of them in another unit."""
    flights = pl.read_parquet(Path(__file__).parents[2] / "examples" / "flights.parquet")

    po.fit(flights, "air_time", by=["dest", "carrier"]).save("m.parquet")
    day = flights.filter(pl.col("time_hour").dt.day() == 3)
    day = day.filter(pl.int_range(pl.len()).over("dest", "carrier") < 19)
    day.with_columns(pl.col("air_time") * 60).write_parquet("today.parquet")
    return pl.read_parquet("today.parquet")


def advice(message):
    """Give the options with which a message says to go on."""
    return " ".join(re.findall(r"go on with (--\S+ \d+%)", message))


@pytest.mark.parametrize("more", ["", "--memory 1MiB"])
def test_no_batch_vanishes_however_small_its_groups(run, seconds, more):
    clean = f"clean today.parquet --model m.parquet --action drop -o o.parquet {more}"
    stop = run(clean, status=1).err
    assert "--max-outliers is 50% by default" in stop
    assert not Path("o.parquet").exists()
    run(f"{clean} {advice(stop)}")
    assert pl.read_parquet("o.parquet").height < seconds.height / 10


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_a_model_warns_of_the_same(seconds):
    with pytest.warns(po.MovedWarning, match=f"Most of the batch .* of {seconds.height:,} rows"):
        po.load("m.parquet").clean(seconds, action="cap")


def test_a_cluster_stops_too(seconds):
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", **local) as client:
        clean = partial(po.dask.clean, client, "today.parquet", po.load("m.parquet"), "out")
        with pytest.raises(po.OutlierError, match="go on with max_outliers="):
            clean(action="drop")
        assert not Path("out").exists()
        with pytest.warns(po.MovedWarning):
            clean(action="drop", max_outliers=1)
    assert pl.read_parquet("out/today.parquet").height < seconds.height / 10


@pytest.mark.parametrize(
    ("columns", "rows", "options", "limit"),
    [
        (6, 200, "", "10%"),
        (6, 199, "", None),
        (6, 200, "--rule iqr", None),
        (20, 200, "--rule iqr", "50%"),
        (20, 200, "--rule iqr --rule range:lower=0.2", "50%"),
        (20, 200, "--rule iqr:k=99 --rule range:lower=0.2", None),
        (20, 100, "", "50%"),
        (20, 19, "--rule iqr", None),
    ],
)
def test_long_tails_in_many_columns_add_up(run, columns, rows, options, limit):
    table = pl.DataFrame(np.random.default_rng(0).lognormal(size=(rows, columns)))
    table.write_csv("t.csv")
    clean = f"clean t.csv --columns {','.join(table.columns)} --action drop -o o.csv {options}"
    stop = run(clean, status=int(bool(limit))).err
    if limit:
        assert f"--max-outliers is {limit} by default" in stop
        run(f"{clean} {advice(stop)}")
    assert 0 < pl.read_csv("o.csv").height < 0.9 * rows


@pytest.mark.parametrize("more", ["", "--memory 64MiB"])
@pytest.mark.parametrize("rule", ["zscore", "esd"])
@pytest.mark.parametrize("huge", [1e200, 1.797e308])
def test_a_value_that_overflows_the_sums_passes_no_guard_on_unjudged_values(run, huge, rule, more):
    pl.DataFrame({"x": [*np.random.default_rng(0).normal(size=100), 1000, huge]}).write_ipc(
        "t.arrow"
    )
    assert (
        "--max-unjudged"
        in run(f"check t.arrow --rule {rule} --max-unjudged 0 {more}", status=1).err
    )
