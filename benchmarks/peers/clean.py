"""The short script that the `clean` command must beat: clean.py INPUT OUTPUT ACTION COLUMN..."""

import sys

import polars as pl


def clean(source, target, action, *columns):
    is_csv = source.endswith(".csv")
    rows = pl.read_csv(source) if is_csv else pl.read_parquet(source)

    quartiles = [pl.col(columns).quantile(q / 4, "linear").name.suffix(f"{q}") for q in (1, 3)]
    fences = rows.group_by("shop").agg(quartiles)
    for name in columns:
        q1, q3 = pl.col(f"{name}1"), pl.col(f"{name}3")
        fences = fences.with_columns(q1 - 1.5 * (q3 - q1), q3 + (q3 - q1) * 1.5)
    joined = rows.lazy().join(fences.lazy(), on="shop", maintain_order="left")

    limits = {name: (pl.col(f"{name}1"), pl.col(f"{name}3")) for name in columns}
    # A rounded value can lie on a fence.
    inside = {n: pl.col(n).is_between(low - 1e-9, high + 1e-9) for n, (low, high) in limits.items()}
    if action == "drop":
        cleaned = joined.filter(inside.values())
    elif action == "cap":
        cleaned = joined.with_columns(pl.col(name).clip(*limits[name]) for name in columns)
    else:
        cleaned = joined.with_columns(pl.when(inside[name]).then(name) for name in columns)
    cleaned = cleaned.select(rows.columns)
    (cleaned.sink_csv if is_csv else cleaned.sink_parquet)(target)


if __name__ == "__main__":
    clean(*sys.argv[1:])
