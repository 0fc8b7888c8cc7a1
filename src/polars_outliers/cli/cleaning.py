"""Writing the cleaned table, and the record of what was changed in it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import accumulate, chain
from pathlib import Path

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.cli.findings import count_rows, with_outliers
from polars_outliers.cli.job import Job
from polars_outliers.cli.terminal import WRITING, harmless
from polars_outliers.files.names import resolve, unused
from polars_outliers.files.rewrite import Edits, can_rewrite, rewrite
from polars_outliers.files.sheet import FILE, LINE
from polars_outliers.files.text import scratch_file
from polars_outliers.files.write import write_table
from polars_outliers.model import Model
from polars_outliers.plans.act import Action

_ROW = "<polars-outliers row>"
_KEPT = "<polars-outliers kept>"
_LISTED = ("column", "value", "lower", "upper", "score", "hint")


def parse_keep(condition: str | None) -> pl.Expr:
    """Read `--keep`, a SQL condition."""
    try:
        return pl.lit(False) if condition is None else pl.sql_expr(condition)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise OutlierError(f'--keep takes a SQL condition, such as "id = 7": {cause}') from None


class Cleaner:
    """Cleans a job's files one by one, so that the output and its record always agree."""

    def __init__(self, job: Job, action: Action, keep: pl.Expr) -> None:
        self._job, self._model, self._action, self._keep = job, job.model, action, keep
        self._parts = job.table.parts
        self._own_names = {ours: theirs for theirs, ours in job.task.aliases.items()}
        self._spools: dict[int, Path] = {}

    def count_touched(self) -> int:
        """Count the rows that are dropped or altered."""
        return sum(count_rows(self._touched(index)) for index in range(len(self._parts)))

    def write_merged(self, draft: Path, named: Path, format: str) -> None:
        """Write all rows as one file."""
        indices = range(len(self._parts))
        if can_rewrite(self._parts, format):
            rewrite(self._parts, [self._edits(index) for index in indices], draft, named)
        else:
            rows = pl.concat((self._plan(index)() for index in indices), how="diagonal_relaxed")
            write_table(rows, draft, format, named, self._parts)

    def write_each(self, drafts: dict[Path, Path]) -> None:
        """Write each file in its own format. Its partition stays in the folder's name."""
        if self._job.cluster is not None:
            plans = [self._plan(index, part.partition) for index, part in enumerate(self._parts)]
            self._job.cluster.write(plans, list(drafts.values()))
            return
        for index, (named, draft) in enumerate(drafts.items()):
            self._job.progress(f"Writing {named}", WRITING + (1 - WRITING) * index / len(drafts))
            self._write_one(index, draft, named)

    def _write_one(self, index: int, draft: Path, named: Path) -> None:
        part = self._parts[index]
        if part.sheet.text is not None:
            rewrite([dataclasses.replace(part, partition={})], [self._edits(index)], draft, named)
        else:
            write_table(
                self._plan(index, part.partition)(), draft, part.sheet.format, named, [part]
            )

    def write_changes(self, draft: Path, named: Path, format: str) -> None:
        """Write a row for each value that was altered, or that its row was dropped for."""
        pieces = []
        for index in range(len(self._parts)):
            # An empty batch gives the file its columns when nothing changed.
            empty = [] if index else [self._touched(0).clear().collect()]
            for batch in chain(empty, self._batches(index)):
                piece = scratch_file(self._job.scratch)
                self._changes(index, batch).write_parquet(piece)
                pieces.append(pl.scan_parquet(piece, glob=False))
        write_table(pl.concat(pieces, how="diagonal_relaxed"), draft, format, named, (), True)

    def _rows(self, index: int) -> pl.LazyFrame:
        """One file's rows by the model's names, marked where `--keep` spares them."""
        rows = self._parts[index].rows
        names = rows.collect_schema().names()
        typed = {name: col(resolve(name, names)) for name in self._keep.meta.root_names()}
        extra = [name for name in typed if name not in names]
        rows = rows.with_columns(typed[name].alias(name) for name in extra)
        if (dtype := rows.select(self._keep).collect_schema().dtypes()[0]) != pl.Boolean:
            raise OutlierError(
                f"--keep must be true or false for each row, and this one is {dtype}"
            )
        marked = rows.with_columns(self._keep.fill_null(False).alias(_KEPT))
        return marked.drop(pl.selectors.by_name(extra)).rename(self._job.task.aliases)

    def _plan(self, index: int, without: Iterable[str] = ()) -> Callable[[], pl.LazyFrame]:
        """Give the way to one file's cleaned rows, in a form that can travel to a worker."""
        rows = self._rows(index)
        return partial(_cleaned, self._model, self._action, rows, self._own_names, list(without))

    def _touched(self, index: int) -> pl.LazyFrame:
        if index in self._spools:
            return pl.scan_parquet(self._spools[index], glob=False)
        rows = with_outliers(self._model, self._rows(index).with_row_index(_ROW))
        return rows.filter(~pl.col(_KEPT)).drop(_KEPT, FILE)

    def _batches(self, index: int) -> Iterator[pl.DataFrame]:
        """Give the touched rows in order, from disk, since they may be most of the table."""
        if index not in self._spools:
            spool = scratch_file(self._job.scratch)
            self._touched(index).sink_parquet(spool)
            self._spools[index] = spool
        yield from self._touched(index).collect_batches()

    def _listing(self, batch: pl.DataFrame) -> pl.DataFrame:
        """List a batch's outliers in row order, under names that no key has displaced."""
        listing = self._model.outliers(batch.lazy()).collect()
        ours = listing[:, [0, *range(listing.width - len(_LISTED), listing.width)]]
        ours.columns = ["at", *_LISTED]
        position = pl.col("column").cast(pl.String).cast(pl.Enum(self._model.columns))
        return ours.with_columns(pl.col("column").cast(pl.String)).sort("at", position)

    def _new_values(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = self._model.clean(batch.lazy(), action="cap" if self._action == "cap" else "null")
        return rows.select(map(col, self._model.columns)).collect()

    def _edits(self, index: int) -> Iterator[Edits]:
        for batch in self._batches(index):
            if self._action == "drop":
                yield Edits(batch[LINE], {})
                continue
            new = self._new_values(batch)
            listed = self._listing(batch).partition_by("column", as_dict=True)
            replaced = {
                self._own_names.get(name, name): batch.select(LINE, value=new[name])[own["at"]]
                for (name,), own in listed.items()
            }
            yield Edits(batch[LINE].clear(), replaced)

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(self._job.heights)]

    def _changes(self, index: int, batch: pl.DataFrame) -> pl.DataFrame:
        listing = self._listing(batch)
        old = batch[listing["at"]]
        new = self._new_values(batch)[listing["at"]]
        if listing.schema["value"] == pl.String:
            new = new.with_columns(pl.selectors.duration().dt.to_string("iso"))
        as_listed = new.cast(listing.schema["value"])
        candidates = (pl.when(listing["column"] == each.name).then(each) for each in as_listed)
        ours = {
            "row": old[_ROW].cast(pl.Int64) + self._offsets[index],
            "file": pl.lit(harmless(self._parts[index].sheet.path)),
            "line": old[LINE] if LINE in old else pl.lit(None, pl.Int64),
            "action": pl.lit(self._action),
            "column": pl.col("column").replace(self._own_names),
            "value": pl.col("value"),
            "new_value": pl.coalesce(candidates),
            **{name: pl.col(name) for name in ("lower", "upper", "score")},
        }
        taken = self._job.table.frame.collect_schema()
        ours = {unused(name, taken): field for name, field in ours.items()}
        theirs = old.drop(_ROW, LINE, strict=False).rename(self._own_names)
        return listing.select(**ours).hstack(theirs)


def _cleaned(
    model: Model, action: Action, rows: pl.LazyFrame, own_names: dict[str, str], without: list[str]
) -> pl.LazyFrame:
    cleaned = model.clean(rows, action=action, keep=pl.col(_KEPT)).rename(own_names)
    return cleaned.drop(pl.selectors.by_name(_KEPT, FILE, LINE, *without, require_all=False))
