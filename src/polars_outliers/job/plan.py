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
from polars_outliers.engine.task import Task, resolve_task
from polars_outliers.engine.views.cleaning import NEEDS_NEIGHBOURS
from polars_outliers.io.assembly import assemble, names_in
from polars_outliers.io.buckets import Place
from polars_outliers.io.names import resolve, resolve_all
from polars_outliers.io.opening import open_tables
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import check_unchanged, format_of
from polars_outliers.io.raw import Needs, Progress, RawTable, doubting_encoding
from polars_outliers.io.table import Table
from polars_outliers.io.text.patch import can_copy
from polars_outliers.job.spec import Cleaning, FitSpec, JobSpec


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
    # Windows removes no file that a failed query still has mapped, which must not hide the failure.
    with tempfile.TemporaryDirectory(
        prefix="polars-outliers-", ignore_cleanup_errors=True
    ) as scratch:
        try:
            options = _options(spec)
            raw_tables = _open_tables(spec, options, Path(scratch))
            with doubting_encoding(raw_tables):
                plan = _plan(spec, cleaning, raw_tables, options)
            with plan.table.naming_unreadable():
                yield plan
        except (Exception, pl.exceptions.PanicException):
            # A file that is being written fails in many ways, and this is the cause of them all.
            check_unchanged(spec.sources)
            raise


def schema_of(spec: JobSpec) -> pl.Schema:
    """Give the columns of typed files, which need no temporary ones to be read."""
    raw_tables = _open_tables(spec, spec.reading, Path())
    return assemble(raw_tables, spec.sources, spec.reading, Needs()).schema


def _options(spec: JobSpec) -> ReadOptions:
    """Read a key as the model has it, whatever today's few values look like."""
    if spec.model is None:
        return spec.reading
    task = spec.model.parameters.task
    text = [key for key in task.by if family(task.dtypes[key]) == "text"]
    return replace(spec.reading, text=(*spec.reading.text, *text))


def _open_tables(spec: JobSpec, options: ReadOptions, scratch: Path) -> list[RawTable]:
    raw_tables: list[RawTable] = []
    spec.progress("Opening", None)
    progress = _showing_bytes(spec, "Opening")
    for raw in open_tables(spec.sources, options, scratch, hold=False, progress=progress):
        if spec.cluster and raw.format != "parquet":
            raise OutlierError(f"a cluster reads only Parquet, and {raw.path} is not")
        raw_tables.append(raw)
    return raw_tables


def _showing_bytes(spec: JobSpec, doing: str) -> Progress:
    size = sum(source.size for source in spec.sources) / 1e6
    return lambda done: spec.progress(f"{doing} {done * size:,.0f} of {size:,.0f} MB", done)


def _plan(
    spec: JobSpec, cleaning: Cleaning | None, raw_tables: list[RawTable], options: ReadOptions
) -> Plan:
    names = names_in(raw_tables, spec.sources)
    labels = resolve_all(spec.labels, names)
    read_by_keep = [] if spec.keep is None else spec.keep.meta.root_names()
    kept_by = {name: resolve(name, names) for name in read_by_keep}
    needs = Needs(
        keys=[*labels, *kept_by.values()],
        # Other columns need types only if they are written as values, and not copied as text.
        only_named=cleaning is None or _is_copied(cleaning, raw_tables),
        to_workbook=cleaning is not None and cleaning.format in (None, "xlsx"),
        max_held_bytes=_max_held_bytes(spec, raw_tables),
        merges=cleaning is not None and cleaning.format is not None and len(raw_tables) > 1,
        progress=_showing_bytes(spec, "Reading"),
    )

    def typed(needs: Needs) -> Table:
        table = assemble(raw_tables, spec.sources, options, needs)  # This parses delimited text.
        if needs.merges and needs.only_named and not can_copy(table.parts, raw_tables[0].format):
            return assemble(raw_tables, spec.sources, options, replace(needs, only_named=False))
        return table

    left_out: dict[str, str] = {}
    if saved := _saved(spec, cleaning):
        task, inputs = saved.task, _find(saved.task.reads, names)
        table = typed(_model_needs(task, inputs, needs))
    else:
        assert spec.fit_spec is not None
        fit_spec = spec.fit_spec(names)
        if cleaning and not fit_spec.rules:
            raise OutlierError(
                "name the columns to clean with --columns, since IDs are numbers too"
            )
        needs = _fit_needs(fit_spec, raw_tables, needs)
        table = typed(needs)
        task, left_out = _fit_task(fit_spec, table, needs)
        inputs = {name: name for name in task.reads}
    if cleaning and cleaning.action != "drop":
        in_folders = {key for part in table.parts for key in part.partition}
        for name in {inputs[name] for name in task.columns} & in_folders:
            raise OutlierError(f"{name!r} comes from the folders' names, so only drop can clean it")
    own_names = {theirs: ours for ours, theirs in inputs.items()}
    inputs |= {name: name for name in labels if name not in own_names}
    labels = [own_names.get(name, name) for name in labels]
    return Plan(spec, cleaning, table, task, saved, inputs, labels, kept_by, left_out)


def _model_needs(task: Task, inputs: dict[str, str], needs: Needs) -> Needs:
    """Add the columns that a model reads: as values, if that is what it learned from."""
    kinds = {inputs[name]: task.dtypes[name] for name in task.reads}
    values = [name for name, dtype in kinds.items() if is_measurable(dtype) and dtype != pl.Null]
    keys = [name for name in kinds if name not in values]
    return replace(needs, values=values, keys=[*keys, *needs.keys])


def _fit_needs(fit_spec: FitSpec, raw_tables: Sequence[RawTable], needs: Needs) -> Needs:
    """Add the columns that a fit reads. If it names none to judge, that is every number."""
    rules = [rule for own in (fit_spec.shared, *fit_spec.rules.values()) for rule in own]
    values = [*fit_spec.rules, *(name for rule in rules for name in rule.predictors)]
    order = [fit_spec.order_by] if fit_spec.order_by else []
    if not all(raw.is_typed for raw in raw_tables):
        values += order  # Dates that stayed text would sort by their day.
    needs = replace(needs, values=values, keys=[*fit_spec.by, *order, *needs.keys])
    return needs if fit_spec.rules else replace(needs, every_number=True, only_named=False)


def _fit_task(fit_spec: FitSpec, table: Table, needs: Needs) -> tuple[Task, dict[str, str]]:
    """Give what to learn, and the columns that are left out though they look like numbers."""
    rules, named, left_out = fit_spec.rules, [*needs.values, *needs.keys], {}
    if not rules:
        rules = dict.fromkeys(_numeric(table, set(named)), fit_spec.shared)
        left_out = {name: why for name, why in table.left_out.items() if name not in named}
    schema = pl.Schema({name: table.agreed(name) for name in [*rules, *named]})
    task = resolve_task(schema, None, fit_spec.by, rules, fit_spec.fallback, fit_spec.order_by)
    return replace(task, named=bool(fit_spec.rules)), left_out


def _is_copied(cleaning: Cleaning, raw_tables: Sequence[RawTable]) -> bool:
    if cleaning.record and not quotes_old_rows(cleaning.record, raw_tables):
        return False
    kinds = {(raw.format, raw.dialect and raw.dialect.separator) for raw in raw_tables}
    is_alike = len(raw_tables) == 1 or (len(kinds) == 1 and raw_tables[0].dialect is not None)
    return cleaning.format is None or (is_alike and raw_tables[0].format == cleaning.format)


def quotes_old_rows(record: Place, raw_tables: Sequence[RawTable]) -> bool:
    """Tell whether a record of changes shows the old cells as typed, and not as values."""
    return format_of(record) in ("csv", "tsv") and all(raw.dialect for raw in raw_tables)


def _max_held_bytes(spec: JobSpec, raw_tables: Sequence[RawTable]) -> int:
    """Give the memory that the parsed columns of text files may take."""
    if spec.max_bytes or not any(raw.dialect for raw in raw_tables):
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
        raise OutlierError(f"{table.parts[0].raw.path} has no rows")
    aside = "".join(f"; {name!r} holds {why}" for name, why in table.left_out.items())
    raise OutlierError(
        f"there is no column of numbers to judge among {list(schema)[:12]} (read as "
        f"{', '.join(table.notes)}){aside}: name one with --columns"
    )
