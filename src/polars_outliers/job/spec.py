"""What a job is asked to do, and where it may run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from polars_outliers.base.executor import Executor
from polars_outliers.engine.task import Fallback
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io.buckets import Place
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import InputFile
from polars_outliers.job.guards import Guards
from polars_outliers.model import Model
from polars_outliers.rules import Rule

# Told what is being done, and the fraction of that which is finished, if it is known.
Progress = Callable[[str, float | None], None]


@dataclass(frozen=True)
class FitSpec:
    """What to learn, by the files' own names.

    `rules` has each column that was named. With none, `shared` judges every number.
    """

    rules: Mapping[str, Sequence[Rule]]
    shared: Sequence[Rule] = ()
    by: Sequence[str] = ()
    order_by: str | None = None
    fallback: Fallback = None


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """What to read, and how to judge it: by a saved `model`, or by the fences of a `fit_spec`."""

    sources: Sequence[InputFile]
    reading: ReadOptions = field(default_factory=ReadOptions)
    fit_spec: Callable[[list[str]], FitSpec] | None = None  # Told the names of the files' columns.
    model: Model | None = None
    model_path: Place | None = None
    columns: Sequence[str] = ()  # Those of the model to judge, as typed. By default, all.
    labels: Sequence[str] = ()  # As typed.
    keep: pl.Expr | None = None  # True for the rows to leave alone.
    accepted: Sequence[InputFile] = ()  # Files of values that are no outliers.
    findings: Place | None = None  # Where to write each distinct outlying value.
    guards: Guards = field(default_factory=Guards)
    top: int | None = None  # How many of the worst values to list, with the other details.
    drift: bool = False  # Whether to measure it, if neither a guard nor a report needs it.
    force: bool = False
    max_bytes: int | None = None  # The memory budget. Without it, one is chosen when needed.
    cluster: Executor | None = None
    progress: Progress = lambda doing, done: None


@dataclass(frozen=True)
class Cleaning:
    """What to do about the outliers. Without a `format`, `output` is a folder."""

    action: Action
    output: Place
    format: str | None = None
    record: Place | None = None
