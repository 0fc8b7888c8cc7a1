"""Answering jobs of windows on a frame in memory."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from polars_outliers.base.columns import tick
from polars_outliers.base.statistics import WindowJob
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import floats
from polars_outliers.sources.grouping import Groups
from polars_outliers.windows.moving import Reach
from polars_outliers.windows.order import Order, find_order
from polars_outliers.windows.track import Track

# Beside its fields, an answer holds the windows themselves, for judging the same rows.
TRACK = "track"


def order_of(frame: pl.DataFrame, groups: Groups, order_by: str | None) -> Order:
    """Put a frame's rows in order."""
    times = None if order_by is None else frame.get_column(order_by)
    return find_order(frame.height, groups.codes, len(groups.sizes), times)


def track_of(values: pl.Series, frame: pl.DataFrame, order: Order, job: WindowJob) -> Track:
    """Slide a job's window along some values of a frame."""
    step = tick(frame.schema[job.order_by]) if job.in_time and job.order_by is not None else 1
    reach = Reach(job.back // step, job.ahead // step, job.in_time)
    return Track.of(floats(values, slice(0, len(values))), order, reach, job.min_rows)


def measure_windows(
    frame: pl.DataFrame, groups: Groups, jobs: Iterable[WindowJob]
) -> dict[WindowJob, dict[str, Any]]:
    """Give each job's fields, with a value for each group."""
    listed = list(jobs)
    orders = {name: order_of(frame, groups, name) for name in {job.order_by for job in listed}}

    def measure(job: WindowJob) -> dict[str, Any]:
        track = track_of(frame.get_column(job.column), frame, orders[job.order_by], job)
        noise = track.noise(job.rounding, job.logged)._asdict() if job.noise else {}
        return {"n": track.counts, **noise, TRACK: track}

    return dict(zip(listed, pool.run_outer(measure, listed), strict=True))
