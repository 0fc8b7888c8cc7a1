"""What every command begins with: files read as the options ask, and a model to judge them by."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polars_outliers import verbs
from polars_outliers.base.columns import col, family
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.sizes import parse_size
from polars_outliers.cli import budget, findings
from polars_outliers.cli.options import Choice, FileOptions, Resources, RuleOptions
from polars_outliers.cli.rules import build_rules
from polars_outliers.cli.terminal import FITTING, JUDGING, Progress, progress_bar
from polars_outliers.files.names import resolve, resolve_all
from polars_outliers.files.paths import Source, check_unchanged
from polars_outliers.files.readings import Needs
from polars_outliers.files.table import Table, assemble, names_in, open_sheets
from polars_outliers.model import Model, load
from polars_outliers.rules import IQR, Rule

if TYPE_CHECKING:
    from polars_outliers.cli.cluster import Cluster


@dataclass(frozen=True)
class Request:
    """The options that say what to read and how to judge it."""

    sources: Sequence[Source]
    choice: Choice
    rules: RuleOptions
    files: FileOptions
    resources: Resources
    model: Path | None = None
    also_reads: Sequence[str] = ()  # Columns, as typed, that the command itself looks at.
    alters: bool = False  # Then the columns must be named, since IDs are numbers too.


@dataclass(frozen=True)
class Task:
    """A request in the table's own column names."""

    rules: dict[str | None, list[Rule]]
    columns: list[str]
    by: list[str]
    predictors: list[str]
    # Where a saved model spells a column otherwise than the files do: theirs to the model's.
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclass
class Job:
    """An open table, with the model for it."""

    request: Request
    table: Table
    task: Task
    labels: list[str]
    saved: Model | None
    scratch: Path
    progress: Progress
    cluster: "Cluster | None" = None

    @cached_property
    def heights(self) -> list[int]:
        """The number of rows in each file."""
        return [findings.count_rows(part.rows) for part in self.table.parts]

    @cached_property
    def memory(self) -> int | None:
        """The budget of the bounded path, or None if the columns are held whole."""
        if self.request.resources.memory is not None:
            return parse_size(self.request.resources.memory)
        return None if budget.columns_fit(self._scan, sum(self.heights)) else budget.automatic()

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """The columns that are `used`, by the model's names."""
        streams = self.cluster is not None or self.memory is not None
        return self._scan if streams else self._scan.collect().lazy()

    @property
    def used(self) -> list[str]:
        """The columns that the model and the labels need, by the files' names."""
        task = self.task
        return list(dict.fromkeys([*task.by, *task.columns, *task.predictors, *self.labels]))

    @cached_property
    def _scan(self) -> pl.LazyFrame:
        return self.select_used(self.table.frame)

    def select_used(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Take the columns that are `used` from some of the table's rows, by the model's names."""
        return rows.select(map(col, self.used)).rename(self.task.aliases)

    @property
    def shown_labels(self) -> list[str]:
        """The labels, as `rows` names them."""
        return [self.task.aliases.get(name, name) for name in self.labels]

    @cached_property
    def model(self) -> Model:
        """The saved model, or else one fitted to the table."""
        if self.saved is not None:
            return self.saved
        self.progress("Learning fences", FITTING)
        task, fallback = self.task, self.request.choice.fallback
        shared = task.rules.get(None, [])
        rule = {name: [*task.rules.get(name, []), *shared] or [IQR()] for name in task.columns}
        if self.cluster is not None:
            return self.cluster.fit(task.by, rule, fallback)
        rows = self.rows if self.memory else self.rows.collect()
        return verbs.fit(rows, by=task.by, rule=rule, fallback=fallback, memory=self.memory)

    def find(self, top: int) -> findings.Findings:
        """Judge the table, and list its `top` worst values."""
        model = self.model
        self.progress("Judging rows", JUDGING)
        if self.cluster is not None:
            return self.cluster.find(model, self.shown_labels, top)
        return findings.find(model, self.rows, self.shown_labels, top)

    def check_unchanged(self) -> None:
        """Refuse results that passes over different data would have given."""
        check_unchanged(self.request.sources)


@contextmanager
def open_job(request: Request) -> Iterator[Job]:
    """Read the files' layout and types. Temporary files last as long as the block."""
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar())
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="polars-outliers-")))
        try:
            job = _open(request, scratch, progress)
            if request.resources.scheduler is not None:
                from polars_outliers.cli.cluster import connect

                job.cluster = stack.enter_context(connect(request.resources.scheduler, job))
            with job.table.naming_unreadable():
                yield job
        except (Exception, pl.exceptions.PanicException):
            # A file that is being written fails in many ways, and this is the cause of them all.
            check_unchanged(request.sources)
            raise


def _open(request: Request, scratch: Path, progress: Progress) -> Job:
    options = request.files.for_reader()
    if request.resources.memory is not None:
        parse_size(request.resources.memory)
    saved = _saved_model(request)
    # A key must be read as the model has it, whatever today's few values look like.
    keys = {name: saved.fences.schema[name] for name in saved.by} if saved else {}
    text = [name for name, dtype in keys.items() if family(dtype) == "text"]
    options = dataclasses.replace(options, text=(*options.text, *text))
    hold = request.resources.memory is None and budget.text_fits(request.sources)
    files = request.sources
    progress("Reading", 0)
    sheets = []
    for sheet in open_sheets(files, options, scratch, hold=hold):
        sheets.append(sheet)
        progress("Reading", FITTING * len(sheets) / (len(files) + 1))

    names = names_in(sheets, files)
    task = _task_of_model(saved, names) if saved else _task_of_options(request, names)
    labels = resolve_all(request.choice.label, names)
    values = [*task.columns, *task.predictors]
    values += [resolve(n, names) for n, dtype in keys.items() if n not in text and dtype != pl.Null]
    spared = [*task.by, *labels, *(resolve(name, names) for name in request.also_reads)]
    table = assemble(
        sheets, files, options, Needs(values, spared=spared, every_number=not task.columns)
    )
    if not task.columns:
        task = dataclasses.replace(task, columns=_numeric(table, {*spared, *task.predictors}))
    return Job(request, table, task, labels, saved, scratch, progress)


def _saved_model(request: Request) -> Model | None:
    if request.model is None:
        return None
    for name, value in (vars(request.choice) | vars(request.rules)).items():
        if value is not None and name != "label":
            flag = "--" + name.replace("_", "-")
            raise OutlierError(f"--model brings its own columns and rules: give {flag} to 'fit'")
    return load(request.model)


def _task_of_model(model: Model, names: list[str]) -> Task:
    try:
        found = {
            each: resolve(each, names) for each in (*model.columns, *model.by, *model.predictors)
        }
    except OutlierError as error:
        raise OutlierError(f"the files don't suit the model: {error}") from None
    columns, by, predictors = (
        [found[name] for name in own] for own in (model.columns, model.by, model.predictors)
    )
    aliases = {theirs: ours for ours, theirs in found.items() if theirs != ours}
    return Task({}, columns, by, predictors, aliases)


def _task_of_options(request: Request, names: list[str]) -> Task:
    rules = build_rules(request.rules, names)
    columns = [*resolve_all(request.choice.columns, names), *filter(None, rules)]
    if request.alters and not columns:
        raise OutlierError("name the columns to clean with --columns, since IDs are numbers too")
    every = [rule for own in rules.values() for rule in own]
    predictors = [name for rule in every for name in getattr(rule, "predictors", ())]
    by = resolve_all(request.choice.by, names)
    return Task(rules, list(dict.fromkeys(columns)), by, list(dict.fromkeys(predictors)))


def _numeric(table: Table, taken: set[str]) -> list[str]:
    schema = table.frame.collect_schema()
    if found := [name for name in schema if schema[name].is_numeric() and name not in taken]:
        return found
    if not findings.count_rows(table.frame):
        raise OutlierError(f"{table.parts[0].sheet.path} has no rows")
    aside = "".join(f"; {name!r} holds {why}" for name, why in table.left_out.items())
    raise OutlierError(
        f"there is no column of numbers to judge among {list(schema)[:12]} (read as "
        f"{', '.join(table.notes)}){aside}: name one with --columns"
    )
