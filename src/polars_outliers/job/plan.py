"""The first step of a job: its files as a table, and the columns that it will look at."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import polars as pl

from polars_outliers.base import memory
from polars_outliers.base.columns import family, is_measurable
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task
from polars_outliers.engine.task import resolve as resolve_task
from polars_outliers.engine.views.cleaning import NEEDS_NEIGHBOURS
from polars_outliers.io.assembly import assemble, names_in
from polars_outliers.io.buckets import Place
from polars_outliers.io.names import resolve, resolve_all
from polars_outliers.io.opening import open_sheets
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import check_unchanged, format_of
from polars_outliers.io.sheet import Needs, Sheet, doubting_encoding
from polars_outliers.io.table import Table
from polars_outliers.job.spec import Cleaning, JobSpec


@dataclass(frozen=True)
class Plan:
    """An open table, and what is to be judged in it.

    Attributes
    ----------
    saved
        The parameters to judge by, unless they are to be learned.
    inputs
        The columns that judging reads, labels included: the task's name for each, and the files'.
        A saved model may spell them otherwise.
    labels
        The columns that name a row, by their names in `inputs`.
    kept_by
        The columns that the condition to keep rows reads: its name for each, and the files'.
    left_out
        The columns that look like numbers but are not judged, each with the reason.
    """

    spec: JobSpec
    cleaning: Cleaning | None
    scratch: Path
    table: Table
    task: Task
    saved: Parameters | None
    inputs: dict[str, str]
    labels: list[str]
    kept_by: dict[str, str]
    left_out: dict[str, str]

    @cached_property
    def starts(self) -> list[int]:
        """The number of each file's first row, and then the count of all rows."""
        return list(accumulate(self.table.heights(), initial=0))

    @property
    def rows(self) -> int:
        """The table's height."""
        return self.starts[-1]

    @property
    def needs_whole_groups(self) -> bool:
        """Whether a verdict or a new value depends on the rows around it."""
        action = self.cleaning and self.cleaning.action
        return self.task.needs_neighbours or action in NEEDS_NEIGHBOURS

    def show_rows(self, doing: str, done: int) -> None:
        """Tell whoever watches how many of the rows are done."""
        self.spec.progress(f"{doing} {done:,} of {self.rows:,} rows", done / max(self.rows, 1))


@contextmanager
def open_plan(spec: JobSpec, cleaning: Cleaning | None = None) -> Iterator[Plan]:
    """Read the files' layout and types. Temporary files last as long as the block."""
    with tempfile.TemporaryDirectory(prefix="polars-outliers-") as scratch:
        try:
            options = _options(spec)
            sheets = _open_sheets(spec, options, Path(scratch))
            with doubting_encoding(sheets):
                plan = _plan(spec, cleaning, Path(scratch), sheets, options)
            with plan.table.naming_unreadable():
                yield plan
        except (Exception, pl.exceptions.PanicException):
            # A file that is being written fails in many ways, and this is the cause of them all.
            check_unchanged(spec.sources)
            raise


def schema_of(spec: JobSpec) -> pl.Schema:
    """Give the columns of typed files, which need no temporary ones to be read."""
    sheets = _open_sheets(spec, spec.reading, Path())
    return assemble(sheets, spec.sources, spec.reading, Needs()).schema


def _options(spec: JobSpec) -> ReadOptions:
    """Read a key as the model has it, whatever today's few values look like."""
    if spec.model is None:
        return spec.reading
    task = spec.model.parameters.task
    text = [key for key in task.by if family(task.dtypes[key]) == "text"]
    return replace(spec.reading, text=(*spec.reading.text, *text))


def _open_sheets(spec: JobSpec, options: ReadOptions, scratch: Path) -> list[Sheet]:
    sheets: list[Sheet] = []
    sizes = list(accumulate(source.size for source in spec.sources))
    spec.progress("Opening", None)
    for sheet, done in zip(
        open_sheets(spec.sources, options, scratch, hold=False), sizes, strict=True
    ):
        if spec.cluster and sheet.format != "parquet":
            raise OutlierError(f"a cluster reads only Parquet, and {sheet.path} is not")
        sheets.append(sheet)
        spec.progress(f"Opening {done / 1e6:,.0f} of {sizes[-1] / 1e6:,.0f} MB", done / sizes[-1])
    return sheets


def _plan(
    spec: JobSpec,
    cleaning: Cleaning | None,
    scratch: Path,
    sheets: list[Sheet],
    options: ReadOptions,
) -> Plan:
    names = names_in(sheets, spec.sources)
    labels = resolve_all(spec.labels, names)
    read_by_keep = [] if spec.keep is None else spec.keep.meta.root_names()
    kept_by = {name: resolve(name, names) for name in read_by_keep}
    spared = [*labels, *kept_by.values()]
    # Other columns need types only if they are written as values, and not copied as text.
    copies = cleaning is None or _is_copied(cleaning, sheets)
    to_workbook = cleaning is not None and cleaning.format in (None, "xlsx")

    def typed(values: Sequence[str], keys: Sequence[str], every_number: bool = False) -> Table:
        needs = Needs(values, spared=[*keys, *spared], every_number=every_number)
        needs = replace(needs, only_named=copies and not every_number, to_workbook=to_workbook)
        needs = replace(needs, max_held_bytes=_max_held_bytes(spec, sheets))
        return assemble(sheets, spec.sources, options, needs)

    left_out: dict[str, str] = {}
    if saved := _saved(spec, cleaning):
        task, inputs = saved.task, _find(saved.task.reads, names)
        kinds = {inputs[name]: task.dtypes[name] for name in task.reads}
        values = [
            name for name, dtype in kinds.items() if is_measurable(dtype) and dtype != pl.Null
        ]
        table = typed(values, [name for name in kinds if name not in values])
    else:
        assert spec.fit_spec is not None
        fit_spec = spec.fit_spec(names)
        rules = fit_spec.rules
        if cleaning and not rules:
            raise OutlierError(
                "name the columns to clean with --columns, since IDs are numbers too"
            )
        every = [rule for own in (fit_spec.shared, *rules.values()) for rule in own]
        values = [*rules, *(name for rule in every for name in rule.predictors)]
        keys = [*fit_spec.by, *filter(None, [fit_spec.order_by])]
        if fit_spec.order_by and not all(sheet.is_typed for sheet in sheets):
            values.append(fit_spec.order_by)  # Dates that stayed text would sort by their day.
        table = typed(values, keys, every_number=not rules)
        if not rules:
            taken = {*values, *keys, *spared}
            rules = dict.fromkeys(_numeric(table, taken), fit_spec.shared)
            left_out = {name: why for name, why in table.left_out.items() if name not in taken}
        schema = table.stacked(list(dict.fromkeys([*rules, *values, *keys]))).collect_schema()
        task = resolve_task(schema, None, fit_spec.by, rules, fit_spec.fallback, fit_spec.order_by)
        task, inputs = (
            replace(task, named=bool(fit_spec.rules)),
            {name: name for name in task.reads},
        )

    if cleaning and cleaning.action != "drop":
        in_folders = {key for part in table.parts for key in part.partition}
        for name in {inputs[name] for name in task.columns} & in_folders:
            raise OutlierError(f"{name!r} comes from the folders' names, so only drop can clean it")
    own_names = {theirs: ours for ours, theirs in inputs.items()}
    inputs |= {name: name for name in labels if name not in own_names}
    labels = [own_names.get(name, name) for name in labels]
    return Plan(spec, cleaning, scratch, table, task, saved, inputs, labels, kept_by, left_out)


def _is_copied(cleaning: Cleaning, sheets: Sequence[Sheet]) -> bool:
    if cleaning.record and not quotes_old_rows(cleaning.record, sheets):
        return False
    return cleaning.format is None or [sheet.format for sheet in sheets] == [cleaning.format]


def quotes_old_rows(record: Place, sheets: Sequence[Sheet]) -> bool:
    """Tell whether a record of changes shows the old cells as typed, and not as values."""
    return format_of(record) in ("csv", "tsv") and all(sheet.dialect for sheet in sheets)


def _max_held_bytes(spec: JobSpec, sheets: Sequence[Sheet]) -> int:
    """Give the memory that the parsed columns of text files may take."""
    if spec.memory or not any(sheet.dialect for sheet in sheets):
        return 0
    # Judging needs room for copies. A model looks at each row once, so it holds only a few.
    return (memory.MIN_DEFAULT_BYTES if spec.model else memory.available_bytes()) // 4


def _saved(spec: JobSpec, cleaning: Cleaning | None) -> Parameters | None:
    """Give the model's parameters for the columns that were asked for."""
    if (model := spec.model) is None:
        for name in {"absent", "drift"}.intersection(spec.guards.limits):
            raise OutlierError(f"--max-{name} compares the batch with a model: add --model")
        return None
    if spec.columns:
        try:
            return model.parameters.only(resolve_all(spec.columns, model.columns))
        except OutlierError as error:
            raise OutlierError(f"in the model, {error}") from None
    if cleaning and not model.parameters.task.named:
        raise OutlierError(
            "the model was fitted on every number, and IDs are numbers too: name the ones to clean "
            f"in {'--' * spec.reading.from_command}columns, from {list(model.columns)}"
        )
    return model.parameters


def _find(wanted: Sequence[str], names: list[str]) -> dict[str, str]:
    try:
        return {name: resolve(name, names) for name in wanted}
    except OutlierError as error:
        raise OutlierError(f"the files don't suit the model: {error}") from None


def _numeric(table: Table, taken: set[str]) -> list[str]:
    schema = table.schema
    if found := [name for name in schema if schema[name].is_numeric() and name not in taken]:
        return found
    if not any(table.heights()):
        raise OutlierError(f"{table.parts[0].sheet.path} has no rows")
    aside = "".join(f"; {name!r} holds {why}" for name, why in table.left_out.items())
    raise OutlierError(
        f"there is no column of numbers to judge among {list(schema)[:12]} (read as "
        f"{', '.join(table.notes)}){aside}: name one with --columns"
    )
