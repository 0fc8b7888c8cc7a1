"""The flights' job in hand-written Polars: flights_polars.py INPUT OUTPUT ACTION CODEC"""

import sys

import polars as pl

COLUMNS, KEYS = ["air_time", "dep_delay"], ["origin", "dest"]


def fences_of(name, action):
    values = pl.col(name)
    q1, q3 = values.quantile(0.25, "linear"), values.quantile(0.75, "linear")
    reach = pl.when(q3 > q1).then(1.5 * (q3 - q1))
    yield (q1 - reach).ceil().cast(pl.Int64).alias(f"{name} lower")
    yield (q3 + reach).floor().cast(pl.Int64).alias(f"{name} upper")
    if action == "expected":
        yield values.median().round().cast(pl.Int64).alias(f"{name} median")


def clean(source, target, action, codec):
    rows = pl.scan_csv(source) if source.endswith(".csv") else pl.scan_parquet(source)
    fences = rows.group_by(KEYS).agg(each for name in COLUMNS for each in fences_of(name, action))
    joined = rows.join(fences.collect().lazy(), on=KEYS, how="left", maintain_order="left")
    limits = {name: (pl.col(f"{name} lower"), pl.col(f"{name} upper")) for name in COLUMNS}
    is_out = {name: ~pl.col(name).is_between(*limits[name]).fill_null(True) for name in COLUMNS}
    if action == "check":
        return print(*joined.select(each.sum() for each in is_out.values()).collect().row(0))
    if action == "drop":
        cleaned = joined.filter(~pl.any_horizontal(is_out.values()))
    elif action == "cap":
        cleaned = joined.with_columns(pl.col(name).clip(*limits[name]) for name in COLUMNS)
    else:
        new = {name: f"{name} median" if action == "expected" else None for name in COLUMNS}
        cleaned = joined.with_columns(pl.when(~is_out[n]).then(n).otherwise(new[n]) for n in new)
    cleaned = cleaned.select(rows.collect_schema().names())
    if target.endswith(".csv"):
        return cleaned.sink_csv(target)
    return cleaned.sink_parquet(target, compression=codec)


if __name__ == "__main__":
    clean(*sys.argv[1:])
