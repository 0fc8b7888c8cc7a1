"""Judge skewed amounts by their logarithms, where a wrong unit is as plain at any size."""

from pathlib import Path

import polars as pl

import polars_outliers as po

flights = pl.read_parquet(Path(__file__).with_name("flights.parquet"))
row = pl.int_range(pl.len())
in_seconds, tenth, coded = (row % 300 == start for start in (0, 100, 200))
errors = pl.when(in_seconds).then(pl.col("air_time") * 60).when(tenth).then(pl.col("air_time") / 10)
faulty = flights.with_columns(air_time=errors.when(coded).then(-999).otherwise("air_time"))

rules = {
    "plain fences": po.IQR(),
    "fences of the logarithm": po.IQR(log=True),
    "a log-log line": po.RobustFit("distance", cutoff=6, log=["air_time", "distance"]),
}
wrong = in_seconds | tenth | coded
print(faulty.select(wrong.sum()).item(), "errors")
for name, rule in rules.items():
    flag = pl.col("air_time_outlier")
    flagged = po.flag(faulty, "air_time", rule=rule)
    found, false = flagged.select(found=(flag & wrong).sum(), false=(flag & ~wrong).sum()).row(0)
    print(f"{name}: finds {found}, and flags {false} real flights")
