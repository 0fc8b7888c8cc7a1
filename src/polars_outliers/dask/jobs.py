"""Learning from files, counting in them and writing them, on the workers."""

import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl
from distributed import Client, get_worker, worker_client

from polars_outliers.base.atomic import publish
from polars_outliers.base.columns import col
from polars_outliers.dask.files import File, Part, common_schema
from polars_outliers.dask.store import ClusterStore, run_all, run_one
from polars_outliers.model import Model
from polars_outliers.plans.bounded import store_measurer
from polars_outliers.plans.learn import learn_model
from polars_outliers.plans.task import Schema, Task
from polars_outliers.sources.blocks import spans

# Files are read in parts of up to this many values, 128 MiB, so one file can fill a cluster.
_PART_VALUES = 1 << 24
# The budget of a task where workers have no memory limit.
_MEMORY = 1 << 30


def fit(
    client: Client, files: Sequence[File], resolve: Callable[[Schema], Task], memory: int | None
) -> Model:
    """Learn the task that `resolve` makes of the files' common schema."""
    described = run_all(client, File.describe, files)
    task = resolve(common_schema([schema for schema, _ in described]))
    parts, first = [], 0
    for file, (schema, rows) in zip(files, described, strict=True):
        with file.named():
            task.check_frame(schema)
        count = -(-rows * len(task.dtypes) // _PART_VALUES)
        for span in spans(rows, -(-rows // count)) if rows else [slice(0, 0)]:
            size = span.stop - span.start
            parts.append(Part(file, span.start, size, first + span.start, dict(task.dtypes)))
        first += rows
    return run_one(client, partial(_learn, task, memory), parts)


def _learn(task: Task, memory: int | None, parts: list[Part]) -> Model:
    """Drive the passes from a worker, so that samples and candidates never reach the caller."""
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    memory = memory or (limit // (4 * worker.state.nthreads) if limit else _MEMORY)
    with worker_client() as client:
        return Model(learn_model(task, store_measurer(ClusterStore(client, parts), task, memory)))


def summary(client: Client, files: Sequence[File], model: Model) -> pl.DataFrame:
    """Give `model.summary` of all the files together."""
    return _total(run_all(client, partial(_summarise, model), files), model)


def _summarise(model: Model, file: File) -> pl.DataFrame:
    with file.named():
        return model.summary(file.rows).collect(engine="streaming")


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


@dataclass(frozen=True)
class Output:
    """A file to write. Its `plan` is built on the worker, so that outputs share one model."""

    source: File
    plan: Callable[[], pl.LazyFrame]
    target: Path


def write(client: Client, outputs: Sequence[Output], folder: Path) -> None:
    """Write each output whole or not at all, from drafts in `folder`."""
    # A lost worker can't remove its own draft, so all drafts share a folder that goes at the end.
    staging = folder / f".{uuid.uuid4().hex}.partial"
    try:
        run_all(client, partial(_write, staging), outputs)
    finally:
        run_one(client, partial(shutil.rmtree, ignore_errors=True), staging)


def _write(staging: Path, output: Output) -> None:
    with output.source.named():
        for folder in (staging, output.target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        output.plan().sink_parquet(draft := staging / uuid.uuid4().hex)
        publish(draft, output.target)
