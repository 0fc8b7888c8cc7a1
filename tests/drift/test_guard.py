"""`--max-drift` from end to end, on the weather and the flights."""

from pathlib import Path

import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.cli.conftest import run  # noqa: F401

# ruff: noqa: F811
EXAMPLES = Path(__file__).parents[2] / "examples"
GUARDS = "--max-drift 2 --max-missing 20% --max-absent 0 --max-fallback 10%"
CLEAN = "clean today.parquet --model m.parquet --action null -o o.parquet"


def split(run, table, options):
    """Fit on the days that aren't a multiple of 7, and give the others."""
    rows = pl.read_parquet(EXAMPLES / f"{table}.parquet")
    is_new = pl.col("time_hour").dt.day() % 7 == 0
    rows.filter(~is_new).write_parquet("history.parquet")
    run(f"fit history.parquet -o m.parquet {options}")
    return rows.filter(is_new)


def at_jfk(column, new):
    return lambda rows: rows.with_columns(
        pl.when(origin="JFK").then(new).otherwise(column).alias(column)
    )


BAD = {
    "nulls": (lambda rows: rows.with_columns(temp=None), "--max-missing"),
    "header": (lambda rows: rows.clear(), "no rows"),
    "airport": (lambda rows: rows.filter(pl.col("origin") != "LGA"), "--max-absent"),
    "case": (lambda rows: rows.with_columns(pl.col("origin").str.to_lowercase()), "--max-fallback"),
    "stuck": (at_jfk("temp", 55.04), "'temp' has drifted in JFK (0 times the spread), and --max"),
    "m/s": (
        lambda rows: rows.with_columns(pl.col("wind_speed") * 0.44704),
        "'wind_speed' has drifted in",
    ),
}


@pytest.mark.parametrize("fault", [None, *BAD])
def test_the_weather(run, fault):
    batch = split(run, "weather", "--columns temp,wind_speed --by origin --fallback overall")
    spoil, message = BAD.get(fault, (lambda rows: rows, ""))
    spoil(batch).write_parquet("today.parquet")
    assert message in run(f"{CLEAN} {GUARDS}", status=int(fault is not None)).err
    assert Path("o.parquet").exists() == (fault is None)


@pytest.mark.parametrize("memory", ["", "--memory 1MiB"])
@pytest.mark.parametrize(
    "rule", ["iqr", "zscore", "hampel --order-by time_hour", "robust-fit --on dewp", "mcd"]
)
def test_a_stuck_sensor_under_every_kind_of_rule(run, rule, memory):
    columns = "temp,dewp" if rule == "mcd" else "temp"
    batch = split(run, "weather", f"--columns {columns} --by origin --rule {rule} {memory}")
    check = f"check today.parquet --model m.parquet --max-drift 2 {memory}"
    batch.write_parquet("today.parquet")
    run(check)
    at_jfk("temp", 55.04)(batch).write_parquet("today.parquet")
    assert "has drifted in JFK (" in run(check, status=1).err


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("rule", ["iqr", "robust-fit --on dewp"])
def test_a_budget_gives_the_same_table(run, rule, format):
    batch = split(run, "weather", f"--columns temp --by origin --rule {rule}")
    getattr(pl.concat([batch] * 12), f"write_{format}")(f"today.{format}")
    check = f"check today.{format} --model m.parquet --max-drift 2 --json"
    held, streamed = (run(f"{check} {more}").json["drift"] for more in ("", "--memory 1MiB"))
    assert held == streamed
    assert len(held) == 3


def test_one_day_of_a_stuck_sensor(run):
    batch = split(run, "weather", "--columns wind_speed --by origin").filter(month=5, day=14)
    at_jfk("wind_speed", 10.357)(batch).write_parquet("today.parquet")
    assert "JFK (0 times" in run(f"{CLEAN} --max-drift 2", status=1).err


@pytest.mark.parametrize("rule", ["iqr", "iqr --log", "robust-fit --on distance"])
def test_the_flights_divided_by_100(run, rule):
    by = "carrier" if "--on" in rule else "carrier,dest"
    batch = split(run, "flights", f"--columns air_time --by {by} --rule {rule}")
    check = "check today.parquet --model m.parquet --max-drift 2"
    batch.write_parquet("today.parquet")
    run(check)
    batch.with_columns(pl.col("air_time") / 100).write_parquet("today.parquet")
    assert "spreads down" in run(check, status=1).err


def test_fares_divided_by_100(run, shared):
    trips = pl.read_parquet(shared / "real" / "taxis.parquet")
    trips[::2].write_parquet("history.parquet")
    run("fit history.parquet -o m.parquet --columns fare --by pickup_zone")
    trips[1::2].write_parquet("today.parquet")
    run(f"{CLEAN} --max-drift 2")
    trips[1::2].with_columns(pl.col("fare") / 100).write_parquet("today.parquet")
    assert "'fare' has drifted in" in run(f"{CLEAN} --max-drift 2 --force", status=1).err


def test_a_batch_without_rows_or_keys(run):
    batch = split(run, "weather", "--columns temp")
    batch.clear().write_parquet("today.parquet")
    assert "no rows" in run(f"{CLEAN} --max-drift 2", status=1).err
    batch.with_columns(pl.col("temp") * 3).write_parquet("today.parquet")
    assert "in the table (" in run(f"{CLEAN} --max-drift 2", status=1).err


def test_misuse(run):
    split(run, "weather", "--columns temp --rule range:lower=0").write_parquet("today.parquet")
    assert "a learned rule" in run(f"{CLEAN} --max-drift 2", status=2).err
    assert "--model" in run("check today.parquet --max-drift 2", status=2).err
    for limit in ("1", "0.5", "nan", "inf", "200%"):
        assert "a factor above 1" in run(f"{CLEAN} --max-drift {limit}", status=2).err


def test_a_cluster_gives_the_same(tmp_path):
    rows = pl.read_parquet(EXAMPLES / "weather.parquet")
    for name, part in zip("ab", rows.iter_slices(15_000), strict=True):
        part.write_parquet(tmp_path / f"{name}.parquet")
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", **local) as client:
        for rule in (po.ZScore(), po.RobustFit("dewp"), po.Hampel()):
            options = {"by": "origin", "rule": rule, "order_by": "time_hour"}
            model = po.fit(rows.filter(pl.col("month") < 7), "temp", **options)
            assert_frame_equal(po.dask.drift(client, tmp_path, model), model.drift(rows))
            theirs = po.dask.fit(client, tmp_path, "temp", **options)
            assert_frame_equal(theirs.drift(rows), po.fit(rows, "temp", **options).drift(rows))


@pytest.mark.parametrize("memory", ["", "--memory 1MiB"])
@pytest.mark.parametrize(
    ("rule", "column", "value"),
    [
        ("iqr --log", "temp", 0.0),
        ("zscore", "temp", float("inf")),
        ("hampel --log", "temp", -1.0),
        ("robust-fit --on dewp", "temp", float("-inf")),
        ("robust-fit --on dewp", "dewp", None),
    ],
)
def test_a_batch_that_has_collapsed_has_drifted(run, rule, column, value, memory):
    batch = split(run, "weather", f"--columns temp --by origin --rule {rule} {memory}")
    for one_in, status in [(0, 1), (4, 1), (1, 0)]:
        kept = pl.int_range(pl.len()) % one_in == 0 if one_in else False
        spoil = at_jfk(column, pl.when(kept).then(column).otherwise(value))
        spoil(batch).write_parquet("today.parquet")
        stop = run(f"check today.parquet --model m.parquet --max-drift 2 {memory}", status=status)
        assert ("in JFK (" in stop.err and "can't be measured" in stop.err) == bool(status)


@pytest.mark.parametrize("memory", ["", "--memory 1MiB"])
def test_a_batch_that_is_all_outage_has_drifted(run, memory):
    batch = split(run, "weather", "--columns temp --by origin --rule hampel")
    at_jfk("temp", pl.lit(-9999.0))(batch).write_parquet("today.parquet")
    stop = run(f"check today.parquet --model m.parquet --max-drift 2 {memory}", status=1)
    assert "in JFK (" in stop.err
    assert "can't be measured" in stop.err


@pytest.mark.parametrize("options", ["--columns wind_gust", "--columns temp --on wind_gust"])
def test_what_was_mostly_missing_may_be_so_again(run, options):
    split(run, "weather", f"{options} --by origin").write_parquet("today.parquet")
    assert run("check today.parquet --model m.parquet --max-drift 2 --json").json["stopped"] == []


def test_a_dry_spell_is_no_collapse(run):
    batch = split(run, "weather", "--columns precip --by origin --log")
    for value, status in [(0.0, 0), (float("inf"), 1)]:
        batch.head(168).with_columns(precip=value).write_parquet("today.parquet")
        run("check today.parquet --model m.parquet --max-drift 2", status=status)


@pytest.mark.parametrize("factor", [25.4, 1 / 25.4])
@pytest.mark.parametrize(
    "options", ["", "--by origin --memory 1MiB", "--by origin --fallback overall", "--rule zscore"]
)
def test_rain_in_another_unit(run, options, factor):
    batch = split(run, "weather", f"--columns precip {options}")
    check = "check today.parquet --model m.parquet --max-drift 2 " + "--memory 1MiB" * (factor > 1)
    for good in (batch, batch.filter(precip=0)):
        good.write_parquet("today.parquet")
        run(check)
    batch = batch.with_columns(pl.col("precip") * factor)
    batch.write_parquet("today.parquet")
    assert "times the spread" in run(check, status=1).err
    ratios = po.load("m.parquet").drift(batch)["ratio"] / factor
    assert ratios.is_between(0.5, 2).all()
