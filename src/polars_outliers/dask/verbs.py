"""The verbs on a cluster."""

import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

import polars as pl
from distributed import Client, WorkerPlugin, get_worker, worker_client

from polars_outliers import arguments
from polars_outliers.atomic import replacing
from polars_outliers.columns import col
from polars_outliers.dask.files import File, Part, common_schema, find_files
from polars_outliers.dask.store import ClusterStore, run_all
from polars_outliers.errors import OutlierError
from polars_outliers.fitting.blocks import spans
from polars_outliers.model import Model
from polars_outliers.plans.act import Action
from polars_outliers.plans.bounded import store_measurer
from polars_outliers.plans.learn import learn_model
from polars_outliers.plans.task import Fallback, Names, Rules, Task, resolve
from polars_outliers.rules import IQR
from polars_outliers.sizes import parse_size

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

_DEFAULT = IQR()
# Files are read in parts of up to this many values, 128 MiB, so one file can fill a cluster.
_PART_VALUES = 1 << 24
# The budget of a task where workers have no memory limit.
_MEMORY = 1 << 30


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
    _limit_threads(client)
    files = _on_worker(client, find_files, _listed(paths))
    described = run_all(client, File.describe, files)
    task = resolve(common_schema([schema for schema, _ in described]), columns, by, rule, fallback)
    parts, first = [], 0
    for file, (schema, rows) in zip(files, described, strict=True):
        with file.named():
            task.check_frame(schema)
        count = -(-rows * len(task.dtypes) // _PART_VALUES)
        for span in spans(rows, -(-rows // count)) if rows else [slice(0, 0)]:
            size = span.stop - span.start
            parts.append(Part(file, span.start, size, first + span.start, dict(task.dtypes)))
        first += rows
    return _on_worker(client, partial(_learn, task, budget), parts)


def _learn(task: Task, memory: int | None, parts: list[Part]) -> Model:
    """Drive the passes from a worker, so that samples and candidates never reach the caller."""
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    memory = memory or (limit // (4 * worker.state.nthreads) if limit else _MEMORY)
    with worker_client() as client:
        return Model(learn_model(task, store_measurer(ClusterStore(client, parts), task, memory)))


def summary(client: Client, paths: Paths, model: Model) -> pl.DataFrame:
    """Give `model.summary` of all the files together. See `fit` for an example."""
    _limit_threads(client)
    files = _on_worker(client, find_files, _listed(paths))
    return _total(run_all(client, partial(_summarise, model), files), model)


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
    out = os.fspath(out_dir)
    staging = Path(out, f".{uuid.uuid4().hex}.partial")
    _limit_threads(client)
    pairs = _on_worker(client, partial(_targets, out, overwrite), _listed(paths))
    # A file that can't be read or doesn't fit the model stops the job before any is written.
    counts = _total(run_all(client, partial(_summarise, model), [f for f, _ in pairs]), model)
    try:
        run_all(client, partial(_clean, model, action, keep, staging), pairs)
    finally:
        _on_worker(client, partial(shutil.rmtree, ignore_errors=True), staging)
    return counts


def _targets(out_dir: str, overwrite: bool, paths: list[str]) -> list[tuple[File, Path]]:
    files = find_files(paths)
    folders = [os.path.abspath(path) for path in paths if os.path.isdir(path)]
    root = os.path.commonpath(
        [*folders, *(os.path.dirname(os.path.abspath(f.path)) for f in files)]
    )
    targets = [Path(out_dir, os.path.relpath(file.path, root)) for file in files]
    inputs = {Path(file.path).resolve() for file in files}
    for target in targets:
        if target.resolve() in inputs:
            raise OutlierError(f"{target} is an input, which is never overwritten: change out_dir")
        if target.exists() and not overwrite:
            raise OutlierError(f"{target} exists: remove it, or allow overwriting")
    return list(zip(files, targets, strict=True))


def _summarise(model: Model, file: File) -> pl.DataFrame:
    with file.named():
        return model.summary(file.scan()).collect(engine="streaming")


def _clean(
    model: Model, action: Action, keep: pl.Expr | None, staging: Path, pair: tuple[File, Path]
) -> None:
    file, target = pair
    with file.named():
        stored = pl.read_parquet_schema(file.path)
        cleaned = model.clean(file.scan(), action=action, keep=keep).select(map(col, stored))
        for folder in (staging, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with replacing(target, staging) as temporary:
            cleaned.sink_parquet(temporary)


def _total(summaries: list[pl.DataFrame], model: Model) -> pl.DataFrame:
    schema = common_schema([table.schema for table in summaries])
    filled = [table for table in summaries if table.select(pl.nth(-5).sum()).item()]
    tables = [
        table.select(col(n).cast(t) for n, t in schema.items()) for table in filled or summaries
    ]
    keys = [col(name) for name in model.by]
    column, status, *counts = map(col, schema.names()[len(keys) :])
    total = (
        pl.concat(tables).group_by(*keys, column).agg(status.first(), *(c.sum() for c in counts))
    )
    return total.sort(*keys, column.cast(pl.Enum(model.columns)), nulls_last=True)


def _listed(paths: Paths) -> list[str]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in listed]


def _on_worker(client: Client, task: Callable[[Any], T], argument: object) -> T:
    return run_all(client, partial(_call, task, argument), [None])[0]


def _call(task: Callable[[Any], T], argument: object, _: None) -> T:
    return task(argument)


class _ThreadLimit(WorkerPlugin):
    """Sizes Polars' own pool like its worker, where no query has started that pool yet."""

    idempotent = True

    def __init__(self) -> None:
        self._caller = os.getpid()

    def setup(self, worker: Any) -> None:
        if os.getpid() != self._caller:
            os.environ.setdefault("POLARS_MAX_THREADS", str(worker.state.nthreads))
            pl.Config.reload_env_vars()


def _limit_threads(client: Client) -> None:
    client.register_plugin(_ThreadLimit(), name="polars-outliers-threads")
