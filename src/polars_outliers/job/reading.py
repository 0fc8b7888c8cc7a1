"""Reading the columns that are judged, and no others: held if that pays, or else in batches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

from polars_outliers.base import memory
from polars_outliers.base.batches import MAX_BATCH_ROWS, Batches, Piece, batches
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.kernel_cache import are_on_disk
from polars_outliers.base.spill import Spill
from polars_outliers.base.unstable import is_row_separable
from polars_outliers.engine.judging import REPAYS_LOADING, judge
from polars_outliers.engine.task import resolve_task
from polars_outliers.io.table import naming
from polars_outliers.job.plan import Plan
from polars_outliers.rules import IQR

# True for the rows that are to be left alone.
KEPT = f"{PREFIX}kept"
# Parsed text lies on disk in frames of this height, since a query holds a dozen of them ahead.
_SPILLED_ROWS = 2**16

# Gives a query over the files at some positions, or over all.
Scan = Callable[[Sequence[int] | None], pl.LazyFrame]


def judged_columns(plan: Plan) -> Batches:
    """Give the job's `inputs` by the task's names, and `KEPT` if it has a condition for that."""
    spec, scan = plan.spec, _with_kept(plan)
    if cluster := spec.cluster:
        task_bytes = spec.max_bytes or cluster.budget()
        return Batches(pieces(plan, scan, task_bytes), task_bytes, cluster)
    rows = scan(None)
    max_bytes = spec.max_bytes or _budget(plan, rows)
    if max_bytes is None:
        with ThreadPoolExecutor(1) as thread:
            # Loading the kernels keeps to one core, and Polars can read on the others meanwhile.
            if plan.rows * len(plan.task.columns) >= REPAYS_LOADING and are_on_disk():
                thread.submit(_load_kernels)
            held = _already_held(plan)
            return Batches.of(pl.concat(_read(plan, rows, None)) if held is None else held)
    if plan.saved and not plan.needs_whole_groups:
        return Batches(_to_read_once(plan, scan, max_bytes), max_bytes)
    if not any(part.raw.text for part in plan.table.parts):
        return Batches.of(rows, max_bytes)
    # Parsing text anew for every pass would take several times as long as reading it from here.
    parsed = Spill[pl.DataFrame]()
    for batch in _read(plan, rows, min(memory.rows_within(max_bytes, rows), _SPILLED_ROWS)):
        parsed.append(batch)
    return Batches.of(parsed.scan(), max_bytes)


def _load_kernels() -> None:
    frame = pl.DataFrame({"key": [0, 0], "x": [0.0, 1.0]})
    judge(frame, resolve_task(frame.schema, "x", "key", IQR()), "numba").flag("x")


def _already_held(plan: Plan) -> pl.DataFrame | None:
    """Give the rows, if parsing their text has left all of them in memory."""
    if plan.spec.keep is not None:
        return None
    columns = {}
    for ours, theirs in plan.inputs.items():
        if (values := plan.table.held(theirs, coded=ours in plan.task.by)) is None:
            return None
        columns[ours] = values
    return pl.DataFrame(columns)


def _to_read_once(plan: Plan, scan: Scan, max_bytes: int) -> list[Piece]:
    """Cut large files into runs of row groups, since a query holds dozens of those ahead."""
    parts, rows = plan.table.parts, scan(None)
    max_rows = min(memory.rows_within(max_bytes, rows), MAX_BATCH_ROWS)
    if plan.rows < max_rows * len(parts) or not all(part.raw.row_groups for part in parts):
        return [Piece(_coded(plan, rows))]
    return [
        Piece(own.slice(first, height), plan.starts[index] + first)
        for index, part in enumerate(parts)
        for own in [_coded(plan, scan([index]))]
        for first, height in part.spans(max_rows)
    ]


def _coded(plan: Plan, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Give text keys as codes, which take a quarter the room."""
    text = [name for name in plan.task.by if rows.collect_schema()[name] == pl.String]
    return rows.with_columns(col(name).cast(pl.Categorical) for name in text)


def _read(plan: Plan, rows: pl.LazyFrame, max_rows: int | None) -> Iterator[pl.DataFrame]:
    """Stream rows that are to be kept."""
    for batch in batches(_coded(plan, rows), max_rows):
        yield batch.rows
        plan.show_rows("Reading", batch.first_row + batch.rows.height)


def pieces(plan: Plan, scan: Scan, max_bytes: int) -> list[Piece]:
    """Cut the files into pieces for a cluster's workers: whole row groups, where those fit."""
    with naming(plan.table.parts[0].raw.path):
        max_rows = min(memory.rows_within(max_bytes, scan([0])), 4 * MAX_BATCH_ROWS)
    found: list[Piece] = []
    for index, part in enumerate(plan.table.parts):
        rows, (start, stop) = scan([index]), plan.starts[index : index + 2]
        spans = part.spans(max_rows) if part.raw.row_groups else [(0, stop - start)]
        reading = partial(naming, part.raw.path)
        found += (
            Piece(rows.slice(at, min(max_rows, first + height - at)), start + at, reading)
            for first, height in spans
            for at in range(first, first + max(height, 1), max_rows)
        )
    return found


def _budget(plan: Plan, rows: pl.LazyFrame) -> int | None:
    """Choose a budget for rows that came without one, or give None to hold them."""
    if plan.rows <= memory.MIN_ROWS:
        return None
    needed_bytes = plan.rows * memory.row_bytes(rows)
    if needed_bytes <= memory.MIN_DEFAULT_BYTES:
        return None
    # A model looks at each row once, so it gains nothing from holding them.
    if plan.saved and not plan.needs_whole_groups:
        return memory.MIN_DEFAULT_BYTES
    return None if needed_bytes < memory.available_bytes() else memory.default_budget()


def _with_kept(plan: Plan) -> Scan:
    """Give the scan of the judged columns, and of `KEPT` if there is a condition."""
    table, keep = plan.table, plan.spec.keep
    inputs = [col(theirs).alias(ours) for ours, theirs in plan.inputs.items()]
    names = list(dict.fromkeys([*plan.inputs.values(), *plan.kept_by.values()]))

    def scan(files: Sequence[int] | None) -> pl.LazyFrame:
        return table.stacked(names, files=files).select(inputs)

    if keep is None:
        return scan

    def marked(files: Sequence[int] | None) -> pl.LazyFrame:
        rows = table.stacked(names, files=files)
        rows = rows.with_columns(col(own).alias(typed) for typed, own in plan.kept_by.items())
        if (dtypes := rows.select(keep).collect_schema().dtypes()) != [pl.Boolean]:
            raise OutlierError(f"keep must be true or false for each row, not {dtypes[0]}")
        return rows.with_columns(keep.fill_null(False).alias(KEPT)).select(*inputs, KEPT)

    if is_row_separable(keep):
        return marked
    # A condition that aggregates must see all files at once. Its answer is a bit for each row.
    kept = marked(None).select(KEPT).collect()

    def beside(files: Sequence[int] | None) -> pl.LazyFrame:
        own = kept if files is None else kept[plan.starts[files[0]] : plan.starts[files[-1] + 1]]
        return pl.concat([scan(files), own.lazy()], how="horizontal")

    return beside
