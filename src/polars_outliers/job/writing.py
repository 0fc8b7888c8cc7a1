"""Writing the cleaned table and the record of changes, from a job's edits.

An output is patched from its own files if their format can do that, and else converted: decoded,
edited and encoded again. Either way it streams.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import polars as pl

from polars_outliers.base.batches import Piece
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.executor import Local
from polars_outliers.base.spill import Spill
from polars_outliers.base.streams import Pushdown, scan_batches
from polars_outliers.engine.verdicts import ROW
from polars_outliers.engine.views.naming import free_names
from polars_outliers.io.atomic import local_file, open_draft, syncing
from polars_outliers.io.buckets import Place
from polars_outliers.io.raw import FILE, LINE
from polars_outliers.io.segments import AllEdits, Edits, Patcher
from polars_outliers.io.table import Part, Table, naming
from polars_outliers.io.text import patch as text
from polars_outliers.io.text.records import TextBlock
from polars_outliers.io.write import output_format, write_table
from polars_outliers.job.edits import EditLog
from polars_outliers.job.plan import Plan, quotes_old_rows
from polars_outliers.job.reading import pieces

# A record beyond this waits on disk until it is whole.
_HELD_RECORD_BYTES = 2**25
# A thread takes small files in runs of about so many rows. One at a time took a sixth longer.
_TASK_ROWS = 2**17


def write_merged(plan: Plan, edits: EditLog, named: Place, draft: Place, format: str) -> None:
    """Write all rows as one file."""
    with syncing(draft):
        output = _Output(plan.table, plan.starts, format, named, draft)
        output.write(edits, pl.thread_pool_size(), partial(plan.show_rows, "Writing"))


def write_each(plan: Plan, edits: EditLog, drafts: Mapping[Place, Place]) -> None:
    """Write each file in its own format. Its partition stays in the folder's name."""
    outputs = [
        _Output(Table([part.alone()], {}), span, part.raw.format, named, draft)
        for part, span, (named, draft) in zip(
            plan.table.parts, pairwise(plan.starts), drafts.items(), strict=True
        )
    ]
    threads, show = pl.thread_pool_size(), partial(plan.show_rows, "Writing")
    if cluster := plan.spec.cluster:
        orders = (
            partial(_write_apart, each.apart(), edits.between(*each.starts)) for each in outputs
        )
        done = cluster.map(operator.call, orders)
    elif len(outputs) >= 2 * threads and plan.spec.max_bytes is None:
        step = max(len(outputs) // max(plan.rows // _TASK_ROWS, 2 * threads), 1)
        runs = (outputs[start : start + step] for start in range(0, len(outputs), step))
        write = partial(_Output.write, edits=edits)
        done = chain.from_iterable(Local(threads).map(lambda run: list(map(write, run)), runs))
    else:
        done = Local().map(lambda output: output.write(edits, threads, show), outputs)
    for stop, _ in zip(plan.starts[1:], done, strict=True):
        show(stop)


@dataclass(frozen=True)
class _Output:
    """A file to write, from a table whose files begin and end at `starts` among the job's rows."""

    table: Table
    starts: Sequence[int]
    format: str
    named: Place
    draft: Place

    def write(
        self, edits: EditLog, threads: int = 1, show: Callable[[int], None] = lambda row: None
    ) -> None:
        """Write the draft, and `show` the row that it has got to."""
        with local_file(self.draft) as path:
            summary = edits.summary(self.starts[0], self.starts[-1])
            if patcher := _patcher(self.table.parts, self.named, self.format, summary):
                self._patch(patcher, edits, path, threads, show)
            else:
                self._convert(edits, path, show)

    def apart(self) -> "_Output":
        """Give the output of one file to a worker, which has its own folder and its own edits."""
        [part], (start, stop) = self.table.parts, self.starts
        part = replace(part, raw=replace(part.raw, path=part.raw.path.absolute()))
        return replace(self, table=Table([part], {}), starts=[0, stop - start])

    def _patch(
        self,
        patcher: Patcher[Any, Any],
        edits: EditLog,
        path: Path,
        threads: int,
        show: Callable[[int], None],
    ) -> None:
        def segments() -> Iterator[tuple[Any, int]]:
            for file, (row, stop) in enumerate(pairwise(self.starts)):
                for segment in patcher.segments(file):
                    yield segment, row
                    row += segment.rows
                if row != stop:
                    raise miscounted(Table([self.table.parts[file]], {}))

        def patch(placed: tuple[Any, int]) -> tuple[Any, int]:
            segment, start = placed
            stop = start + segment.rows
            return patcher.patch(segment, edits.between(start, stop)), stop

        def patches() -> Iterator[Any]:
            for patched, stop in Local(threads).map(patch, segments()):
                yield patched
                show(stop)

        with open_draft(path) as file:
            patcher.write(patches(), file)

    def _convert(self, edits: EditLog, path: Path, show: Callable[[int], None]) -> None:
        table = self.table

        def edited(wanted: Pushdown) -> Iterator[pl.DataFrame]:
            stop = self.starts[0]
            for batch in table.stream(wanted.names):
                start, stop = stop, stop + batch.rows.height
                yield edits.between(start, stop).apply(batch.rows)
                show(stop)
            if stop != self.starts[-1]:
                raise miscounted(table)

        table.check_decodable(table.schema)
        schema = pl.Schema({name: table.agreed(name) for name in table.schema})
        write_table(scan_batches(edited, schema), path, self.format, self.named, like=table.parts)


def miscounted(table: Table) -> OutlierError:
    """Give the error for rows that were counted otherwise than they were read."""
    files = table.parts[0].raw.path if len(table.parts) == 1 else "one of the files"
    return OutlierError(f"{files} can't be read: two readings gave different numbers of rows")


def _patcher(
    parts: Sequence[Part], named: Place, format: str, edits: AllEdits
) -> Patcher[Any, Any] | None:
    """Ask the output's format for a patcher. Each loads libraries that the others don't need."""
    if format == "parquet":
        from polars_outliers.io.parquet import patch as parquet

        return parquet.patcher(parts, named, format, edits)
    if format == "ipc":
        from polars_outliers.io.arrow import patch as arrow

        return arrow.patcher(parts, named, format, edits)
    return text.patcher(parts, named, format, edits)


def _write_apart(output: _Output, own: Edits) -> None:
    edits = EditLog(None)
    edits.add(own)
    with naming(output.table.parts[0].raw.path):
        output.write(edits)


def write_record(plan: Plan, edits: EditLog, named: Place, draft: Place) -> None:
    """Write a row for each value that was altered, or that its row was dropped for."""
    assert plan.cleaning is not None
    # A name on disk may hold bytes that are no text.
    paths = (str(part.raw.path).encode(errors="backslashreplace") for part in plan.table.parts)
    files = pl.Series([path.decode() for path in paths])
    record = Spill[pl.DataFrame](_HELD_RECORD_BYTES)
    is_quoted = quotes_old_rows(named, [part.raw for part in plan.table.parts])
    for changes, old in (_with_typed_rows if is_quoted else _with_old_rows)(plan, edits):
        ours = changes.select(
            row=ROW,
            file=files[old[FILE]],
            line=old[LINE] if LINE in old else pl.lit(None, pl.Int64),
            action=pl.lit(plan.cleaning.action),
            column=pl.col("column").replace(plan.inputs),
        ).hstack(changes.drop(ROW, "column"))
        theirs = old.drop(FILE, LINE, strict=False)
        rows = ours.rename(free_names(ours.columns, theirs.columns)).hstack(theirs.get_columns())
        record.append(rows, rows.estimated_size())
    with local_file(draft) as path:
        write_table(record.scan(), path, output_format(named), named, formula_safe=True)


def _with_typed_rows(plan: Plan, edits: EditLog) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Give the changes in order, a segment at a time, and for each its row as it was typed."""
    parts, names = plan.table.parts, [*plan.table.schema]

    def quoted(placed: tuple[int, TextBlock, int]) -> tuple[pl.DataFrame, pl.DataFrame]:
        file, block, start = placed
        changes = edits.record.between(start, start + block.rows)
        old = text.typed_rows(parts[file], block, changes[ROW] - start, names)
        return changes, old.hstack([pl.Series(FILE, [file] * old.height, pl.UInt32)])

    placed = [
        (file, block, start)
        for file, part in enumerate(parts)
        for starts in [
            accumulate((each.rows for each in part.raw.blocks), initial=plan.starts[file])
        ]
        for block, start in zip(part.raw.blocks, starts, strict=False)
    ]
    changed = [each for each in placed if edits.record.any(each[2], each[2] + each[1].rows)]
    for changes, old in Local(pl.thread_pool_size()).map(quoted, changed or placed[:1]):
        yield changes, old
        plan.show_rows("Recording", changes[ROW][-1] + 1 if changes.height else plan.rows)


def _with_old_rows(plan: Plan, edits: EditLog) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Give the changes in order, a batch at a time, and for each its row as the file has it."""

    def scan(files: Sequence[int] | None) -> pl.LazyFrame:
        return plan.table.stacked(files=files, stored=True, or_text=True)

    if cluster := plan.spec.cluster:
        cut = pieces(plan, scan, plan.spec.max_bytes or cluster.budget())
        stops = [*(piece.first_row for piece in cut[1:]), plan.rows]
        orders = (
            partial(_read_old_rows, piece, edits.record.between(piece.first_row, stop))
            for piece, stop in zip(cut, stops, strict=True)
        )
        yield from cluster.map(operator.call, orders)
        return
    if not edits.record.any(0, plan.rows):
        yield edits.record.between(0, 0), pl.DataFrame(schema=scan(None).collect_schema())
        return
    for rows, start, _ in plan.table.stream(plan.table.schema, or_text=True):
        changes = edits.record.between(start, start + rows.height)
        yield changes, rows[changes[ROW] - start]
        plan.show_rows("Recording", start + rows.height)
        del rows  # Else they would stay while the next are read.


def _read_old_rows(piece: Piece, changes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    with piece.reading():
        rows = (piece.rows if changes.height else piece.rows.clear()).collect()
    return changes, rows[changes[ROW] - piece.first_row]
