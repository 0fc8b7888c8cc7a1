"""The verbs on a cluster."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import polars as pl
from distributed import Client

from polars_outliers.base import arguments
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.sizes import parse_size
from polars_outliers.dask import jobs
from polars_outliers.dask.files import File, find_files, named_folders
from polars_outliers.dask.store import limit_threads, run_one
from polars_outliers.model import Model
from polars_outliers.plans.act import Action
from polars_outliers.plans.task import Fallback, Names, Rules, resolve
from polars_outliers.rules import IQR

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
    ...     po.dask.clean(client, path, model, path.parent / "out", action="drop")["rows"].item()
    1
    5
    """
    budget = None if memory is None else parse_size(memory)
    task = partial(resolve, columns=columns, by=by, rule=rule, fallback=fallback)
    limit_threads(client)
    return jobs.fit(client, run_one(client, find_files, _listed(paths)), task, budget)


def summary(client: Client, paths: Paths, model: Model) -> pl.DataFrame:
    """Give `model.summary` of all the files together. See `fit` for an example."""
    limit_threads(client)
    return jobs.summary(client, run_one(client, find_files, _listed(paths)), model)


def clean(
    client: Client,
    paths: Paths,
    model: Model,
    out_dir: PathLike,
    *,
    action: Action,
    keep: pl.Expr | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write a cleaned file for each input, and return the summary of the inputs.

    Each file appears whole or not at all, under its path from the inputs' common folder. An input
    is never overwritten, and another file only with `overwrite`. `action` and `keep` are as for
    `po.clean`. See `fit` for an example.
    """
    arguments.one_of("action", action, get_args(Action))
    limit_threads(client)
    pairs = run_one(client, partial(_targets, Path(out_dir), overwrite), _listed(paths))
    # A file that can't be read or doesn't fit the model stops the job before any is written.
    counts = jobs.summary(client, [file for file, _ in pairs], model)
    outputs = [
        jobs.Output(file, partial(_cleaned, model, action, keep, file), target)
        for file, target in pairs
    ]
    jobs.write(client, outputs, Path(out_dir))
    return counts


def _targets(out_dir: Path, overwrite: bool, paths: list[str]) -> list[tuple[File, Path]]:
    files = find_files(paths)
    root = os.path.commonpath([*named_folders(paths), *(file.path.parent for file in files)])
    targets = [out_dir / file.path.relative_to(root) for file in files]
    inputs = {file.path.resolve() for file in files}
    for target in targets:
        if target.resolve() in inputs:
            raise OutlierError(f"{target} is an input, which is never overwritten: change out_dir")
        if target.exists() and not overwrite:
            raise OutlierError(f"{target} exists: remove it, or allow overwriting")
    return list(zip(files, targets, strict=True))


def _cleaned(model: Model, action: Action, keep: pl.Expr | None, file: File) -> pl.LazyFrame:
    stored = pl.scan_parquet(file.path, glob=False, hive_partitioning=False).collect_schema()
    return model.clean(file.rows, action=action, keep=keep).select(map(col, stored))


def _listed(paths: Paths) -> list[str]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in listed]
