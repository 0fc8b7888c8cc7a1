"""The verbs on a cluster: the command's jobs, driven from a worker."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar, get_args

import polars as pl
from distributed import Client

from polars_outliers.base import arguments
from polars_outliers.base.arguments import Names
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.executor import Executor
from polars_outliers.base.memory import parse_size
from polars_outliers.dask.cluster import cluster_of
from polars_outliers.engine.task import Fallback, Rules, resolve_task
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.engine.views.notices import moved_warning, warn
from polars_outliers.io.buckets import place
from polars_outliers.io.paths import find_sources
from polars_outliers.job import run
from polars_outliers.job.guards import Guards
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.plan import schema_of
from polars_outliers.job.spec import Cleaning, FitSpec, JobSpec
from polars_outliers.model import Model
from polars_outliers.rules import IQR

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

_DEFAULT = IQR()


def fit(
    client: Client,
    paths: Paths,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    fallback: Fallback = None,
    order_by: str | None = None,
    memory: str | int | None = None,
) -> Model:
    """Learn the same Model as `po.fit`, from Parquet files that the workers read.

    Parameters
    ----------
    client
        Your `distributed.Client`. Only schemas and the model pass through it.
    paths
        Files, globs or folders, as the workers see them.
    memory
        The budget of one task. The default is a quarter of a worker's limit for each of its
        threads. See `po.fit` for the other arguments.

    Examples
    --------
    >>> from distributed import Client
    >>> path = getfixture("tmp_path") / "a.parquet"
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).write_parquet(path)
    >>> local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    >>> with Client(dashboard_address=None, **local) as client:
    ...     model = po.dask.fit(client, path, "x")
    ...     po.dask.summary(client, path, model)["above"].item()
    ...     po.dask.drift(client, path, model)["ratio"].item()
    ...     po.dask.clean(client, path, model, path.parent / "out", action="drop")["rows"].item()
    1
    1.0
    5
    """

    def job(spec: JobSpec) -> Model:
        task = resolve_task(schema_of(spec), columns, by, rule, fallback, order_by)
        shared = task.rules[task.columns[0]]
        fit_spec = FitSpec(
            task.rules if task.named else {}, shared, task.by, task.order_by, fallback
        )
        model = run.fit(replace(spec, fit_spec=lambda _: fit_spec)).model
        assert model is not None
        return model

    return _run(client, paths, memory, job)


def summary(
    client: Client, paths: Paths, model: Model, *, memory: str | int | None = None
) -> pl.DataFrame:
    """Give `model.summary` of all the files together. See `fit` for an example."""
    return _run(client, paths, memory, lambda spec: _summary(run.check(replace(spec, model=model))))


def drift(
    client: Client, paths: Paths, model: Model, *, memory: str | int | None = None
) -> pl.DataFrame:
    """Give `model.drift` of all the files together. See `fit` for an example."""

    def job(spec: JobSpec) -> pl.DataFrame:
        found = run.check(replace(spec, model=model, drift=True)).drift
        assert found is not None
        return found.table

    return _run(client, paths, memory, job)


def clean(
    client: Client,
    paths: Paths,
    model: Model,
    out_dir: PathLike,
    *,
    action: Action,
    columns: Names | None = None,
    keep: pl.Expr | None = None,
    overwrite: bool = False,
    max_outliers: float | None = None,
    memory: str | int | None = None,
) -> pl.DataFrame:
    """Write a cleaned file for each input, and return the summary of the inputs.

    Each file appears whole or not at all, under its path from the inputs' common folder. An input
    is never overwritten, and another file only with `overwrite`. `action`, `columns` and `keep`
    are as for `Model.clean`. See `fit` for an example.

    If more than the share `max_outliers` of the rows hold an outlier, it raises an `OutlierError`
    and writes nothing. By default that is half of 20 rows or more, under learned fences.
    """
    arguments.one_of("action", action, get_args(Action))
    model = model if columns is None else model.only(columns)
    cleaning = Cleaning(action, place(os.fspath(out_dir), Path.cwd()))

    limits = {}
    if max_outliers is not None:
        limits["outliers"] = arguments.number("max_outliers", max_outliers, 0, 1)
    guards = Guards(limits, defaults=["outliers"], from_command=False)

    def job(spec: JobSpec) -> tuple[pl.DataFrame, Warning | None]:
        spec = replace(spec, model=model, keep=keep, guards=guards, force=overwrite)
        outcome = run.clean(spec, cleaning)
        if outcome.stopped:
            raise OutlierError(f"{'; '.join(outcome.stopped)}. Nothing was written.")
        found = outcome.tally
        assert found is not None
        return found.summary, moved_warning(found.counts, found.outlier_rows, found.task)

    table, warning = _run(client, paths, memory, job)
    warn(warning)
    return table


def _summary(outcome: Outcome) -> pl.DataFrame:
    assert outcome.tally is not None
    return outcome.tally.summary


def _run(client: Client, paths: Paths, memory: str | int | None, job: Callable[[JobSpec], T]) -> T:
    """Run a job on a worker, since the caller may not see the files, nor have room for its work."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    max_bytes = None if memory is None else parse_size(memory)
    return cluster_of(client).drive(partial(_drive, listed, Path.cwd(), max_bytes, job))


def _drive(
    paths: Sequence[PathLike],
    base: Path,
    max_bytes: int | None,
    job: Callable[[JobSpec], T],
    cluster: Executor,
) -> T:
    sources = find_sources(paths, "parquet", base)
    return job(JobSpec(sources=sources, max_bytes=max_bytes, cluster=cluster))
