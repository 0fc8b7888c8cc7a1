"""Verbs by the keys that real tables have, on flights that are resampled and read from Parquet."""

import io
import uuid
from functools import cache, partial

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from benchmarks.data import size
from benchmarks.peers.fences import PEERS, POLARS_PLANS, assert_same_flags
from benchmarks.row import wanted
from benchmarks.table import KEYED, Keyed
from tests.conftest import SHARED, shared  # noqa: F401

pytestmark = [
    pytest.mark.usefixtures("shared"),
    pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning"),
]
COLUMNS = ["air_time", "arr_delay", "dep_delay", "distance"]


@cache
def flights():
    return pl.read_parquet(SHARED / "real" / "flights.parquet")


def keyed(case):
    """Give a case's frame, with the chunks and the views of text that a file leaves."""
    rng, rows, columns = np.random.default_rng(0), size(case.rows, toy=5000), COLUMNS[: case.width]
    frame = flights().select(*columns, *(key for key in case.by if key in flights()))
    frame = frame.sample(rows, with_replacement=True, shuffle=True, seed=0)
    if case.by == ("uuid",):
        ids = pl.Series([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(size(80_000))])
        frame = frame.with_columns(uuid=ids.gather(rng.integers(0, len(ids), rows)))
    if case.by == ("sparse",):
        ids = rng.integers(0, 2**63, size(800_000))
        frame = frame.with_columns(sparse=rng.choice(ids, rows))
    frame.write_parquet(file := io.BytesIO(), compression="uncompressed")
    return pl.read_parquet(file.getvalue()), columns, list(case.by)


@pytest.mark.parametrize("key", KEYED)
def test_flag_keys(row, key):
    frame, columns, by = keyed(KEYED[key])
    # The peers have no check for small groups or for a lack of spread.
    textbook = po.IQR(min_rows=1, min_spread=0)

    def same(ours, theirs):
        assert_same_flags(po.flag(frame, columns, by=by, rule=textbook), theirs)

    row.settle_seconds = 0
    row.race(
        lambda: po.flag(frame, columns, by=by),
        {name: PEERS[name](frame, columns, by) for name in POLARS_PLANS if wanted(name)},
        same=same,
        fewest=2 if len(frame) > 10**6 else 30,
    )
    row.fixed_cost(lambda few: po.flag(few, columns, by=by), frame)


def test_fill_unsorted(row):
    frame, columns, _ = keyed(Keyed("", ("origin", "dest", "time_hour"), 1, 0))
    by = ["origin", "dest"]
    clean = partial(po.clean, frame, columns, by=by, order_by="time_hour")
    # The peer has less to do: it only looks back.
    back = pl.col(columns).forward_fill().over(by, order_by="time_hour")

    def same(ours, theirs):
        flags = po.flag(frame, columns, by=by)[f"{columns[0]}_outlier"]
        assert clean(action="previous").filter(flags)[columns].equals(theirs.filter(flags))
        assert ours.filter(~flags).equals(frame.filter(~flags))

    row.race(
        partial(clean, action="interpolate"),
        {"our null, then Polars": lambda: clean(action="null").select(back)},
        same=same,
    )


def test_mcd_routes(row):
    frame, columns, by = keyed(Keyed("", ("origin", "dest"), 3, 0))
    flagged = row.race(partial(po.flag, frame, columns, by=by, rule=po.MCD()), fewest=2)
    assert 0 < flagged.select(pl.any_horizontal("^.*_outlier$").mean()).item() < 0.02


def test_robust_planes(row):
    frame, _, by = keyed(Keyed("", ("tailnum",), 4, 0))
    rule = po.RobustFit("distance")
    flagged = row.race(partial(po.flag, frame, "air_time", by=by, rule=rule), fewest=2)
    assert 0 < flagged["air_time_outlier"].mean() < 0.02
