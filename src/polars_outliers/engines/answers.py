"""The table in which measurements come back."""

from collections.abc import Mapping

import polars as pl

from polars_outliers.base.statistics import Job

_TYPES: dict[str, pl.DataType] = {"n": pl.Int64(), "status": pl.UInt8()}


def answer_fields(job: Job) -> dict[str, pl.DataType]:
    """Give the type of each field that answers a job."""
    return {field: _TYPES.get(field, pl.Float64()) for field in job.fields}


def answer_schema(jobs: Mapping[str, Job]) -> dict[str, pl.DataType]:
    """Give the struct that answers each job."""
    return {name: pl.Struct(answer_fields(job)) for name, job in jobs.items()}
