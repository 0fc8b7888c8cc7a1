"""Many files as one table."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby

import polars as pl

from polars_outliers.base import memory
from polars_outliers.base.batches import MAX_BATCH_ROWS, Batch, batches
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io import agreement
from polars_outliers.io.arrow.scan import TypedTable
from polars_outliers.io.buckets import Place, cause_of
from polars_outliers.io.parquet.scan import scan_together
from polars_outliers.io.raw import FILE, LINE, RawTable
from polars_outliers.io.text.columns import ParsedTable, held_column, scan_columns
from polars_outliers.io.text.inference import ColumnParser

_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
# The budget for a batch of whole rows. Larger ones were no faster.
_STREAM_BYTES = 2**27


@dataclass(frozen=True)
class Part:
    """One file's share of a table."""

    raw: RawTable
    parsers: dict[str, ColumnParser]
    partition: dict[str, str | None]
    cells: pl.LazyFrame  # Ready for the parsers, with the partition's columns and `FILE`.
    schema: pl.Schema  # Of `rows`.
    casts: Sequence[pl.Expr] = ()  # To the types that all files agree on.

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """The values to judge, with the partition's columns, `FILE` and any `LINE`."""
        return self._read({name: one.values for name, one in self.parsers.items()})

    @cached_property
    def stored(self) -> pl.LazyFrame:
        """The values to write: `rows`, with those that stand for missing ones."""
        own = self.parsers.items()
        return self._read({n: one.values if one.stored is None else one.stored for n, one in own})

    def alone(self) -> "Part":
        """Give the file's own columns, without those of its folders."""
        if not self.partition:
            return self
        own = {name: dtype for name, dtype in self.schema.items() if name not in self.partition}
        return dataclasses.replace(self, partition={}, schema=pl.Schema(own))

    def spans(self, max_rows: int) -> Iterator[tuple[int, int]]:
        """Give the first row and the height of runs of whole row groups, or of one larger one."""
        start = rows = 0
        for more in self.raw.row_groups:
            if rows and rows + more > max_rows:
                yield start, rows
                start, rows = start + rows, 0
            rows += more
        yield start, rows

    def _read(self, values: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        rows = self.cells
        read = [each.alias(name) for name, each in values.items() if name in self.schema]
        for columns in filter(None, (read, self.casts)):
            rows = rows.with_columns(columns)
        return rows


@dataclass(frozen=True)
class Table:
    """The typed rows of some files, in order, and how they were read."""

    parts: list[Part]
    keys: dict[str, pl.Series]  # For each partition key, every file's value.
    _agreed: dict[str, pl.DataType] = field(default_factory=dict)

    @cached_property
    def schema(self) -> pl.Schema:
        """The user's columns. Where files differ, their values may yet call for another type."""
        names = (name for name in self._holders if name not in (FILE, LINE))
        return pl.Schema({name: agreement.candidates([*self._holders[name]])[0] for name in names})

    @property
    def frame(self) -> pl.LazyFrame:
        """The user's columns alone."""
        return self.stacked().drop(FILE, LINE, strict=False)

    def stacked(
        self,
        names: Iterable[str] | None = None,
        *,
        files: Iterable[int] | None = None,
        stored: bool = False,
        or_text: bool = False,
    ) -> pl.LazyFrame:
        """Give columns, then `FILE` and any `LINE`, each in a type that holds all files' values.

        A column with no such type is an error, or with `or_text` becomes text.
        """
        wanted: dict[str, pl.DataType | None] = {}
        for name in [*(self.schema if names is None else names), FILE, *{LINE} & {*self._holders}]:
            try:
                wanted[name] = self.agreed(name)
            except OutlierError:
                if not or_text:
                    raise
                wanted[name] = None
        selections: dict[int, list[pl.Expr]] = {}
        frames = []
        for part in self._runs if files is None else (self.parts[index] for index in files):
            # Like files share one schema, which spares a thousand of them most of the work.
            if (own := id(part.schema)) not in selections:
                selections[own] = [
                    agreement.conform(name, part.schema.get(name), dtype)
                    for name, dtype in wanted.items()
                ]
            frames.append((part.stored if stored else part.rows).select(selections[own]))
        return pl.concat(frames)

    def held(self, name: str, *, coded: bool) -> pl.Series | None:
        """Give a column of delimited text without a query, if its values are in memory already.

        With `coded`, text comes as categories.
        """
        files = []
        for part in self.parts:
            parser = part.parsers.get(name)
            is_final = not part.casts and (parser is None or parser.values.meta.eq(col(name)))
            if not (is_final and isinstance(part.raw, ParsedTable)):
                return None
            files.append(part.raw.columns)
        return held_column(files, name, coded)

    def stream(self, names: Iterable[str], *, or_text: bool = False) -> Iterator[Batch]:
        """Give the values to write, as `stacked` does, holding about one row group at a time."""
        scan = partial(self.stacked, list(names), stored=True, or_text=or_text)
        max_rows = min(memory.rows_within(_STREAM_BYTES, scan(files=[0])), MAX_BATCH_ROWS)
        groups = (part.raw.row_groups for part in self.parts)
        if all(len(each) <= 1 or sum(each) <= max_rows for each in groups):
            yield from batches(scan(), max_rows)
            return
        # Left to itself, Polars decodes many row groups ahead, however wide they are.
        first_row = 0
        for index, part in enumerate(self.parts):
            rows = scan(files=[index])
            if part.raw.row_groups:
                frames = (rows.slice(*span).collect() for span in part.spans(max_rows))
            else:
                frames = (batch.rows for batch in batches(rows, max_rows))
            for frame in frames:
                yield Batch(frame, first_row)
                first_row += frame.height
                del frame  # Else it would stay while the next is read.

    @cached_property
    def _runs(self) -> list[Part]:
        """The parts, with like Parquet or CSV files as one: Polars is slow to stream many scans."""
        runs: list[Part] = []
        for _, alike in groupby(enumerate(self.parts), lambda pair: _run_key(*pair)):
            indices, parts = zip(*alike, strict=True)
            if len(parts) > 1:
                added = {key: self.keys[key].gather(list(indices)) for key in parts[0].partition}
                added[FILE] = pl.Series(indices, dtype=pl.UInt32)
                raw_tables = [part.raw for part in parts]
                texts = [raw.columns for raw in raw_tables if isinstance(raw, ParsedTable)]
                cells = scan_columns(texts, added) if texts else scan_together(raw_tables, added)
                runs.append(dataclasses.replace(parts[0], cells=cells))
            else:
                runs += parts
        return runs

    def agreed(self, name: str) -> pl.DataType:
        """Give the type that holds every file's values of a column."""
        if name not in self._agreed:
            holders = self._holders[name]
            if len(holders) == 1:
                return next(iter(holders))
            files = {t: {p.raw.path: p.stored for p in parts} for t, parts in holders.items()}
            with self.naming_unreadable():
                self._agreed[name] = agreement.agree(name, files)
        return self._agreed[name]

    @cached_property
    def _holders(self) -> dict[str, dict[pl.DataType, list[Part]]]:
        """For each column, the parts that give it each type."""
        alike: dict[int, list[Part]] = defaultdict(list)
        for part in self.parts:
            alike[id(part.schema)].append(part)
        holders: dict[str, dict[pl.DataType, list[Part]]] = {}
        for parts in alike.values():
            for name, dtype in parts[0].schema.items():
                holders.setdefault(name, {}).setdefault(dtype, []).extend(parts)
        return holders

    def heights(self) -> list[int]:
        """Give the number of rows in each file. Where opening it didn't tell, that takes a pass."""
        known = [part.raw.height for part in self.parts]
        unknown = (part for part, height in zip(self.parts, known, strict=True) if height is None)
        with self.naming_unreadable():
            counts = iter(pl.collect_all(part.raw.cells.select(pl.len()) for part in unknown))
        return [next(counts).item() if height is None else height for height in known]

    def check_decodable(self, names: Collection[str]) -> None:
        """Refuse to write the values of a column that has none, but for its stored bytes."""
        for part in self.parts:
            for name, fault in part.raw.faults.items():
                if name in names:
                    raise OutlierError(fault)

    @property
    def notes(self) -> list[str]:
        """How the files were read, each fact once."""
        notes: list[str | None] = []
        for part in self.parts:
            notes += part.raw.format, *part.raw.notes
            notes += (parser.note for parser in part.parsers.values())
        return [note for note in dict.fromkeys(notes) if note]

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that look like numbers but stay text, each with the reason."""
        parsers = (item for part in self.parts for item in part.parsers.items())
        return {name: parser.left_out for name, parser in parsers if parser.left_out}

    @contextmanager
    def naming_unreadable(self) -> Iterator[None]:
        """If a query over the table fails, find the file that is at fault."""
        try:
            yield
        except _UNREADABLE as error:
            if isinstance(error, OSError) and error.errno:
                raise  # Not Polars', so it names its own file.
            for part in self.parts:
                with naming(part.raw.path):
                    part.rows.select(pl.all().hash().max()).collect()
            if "://" in str(error):
                raise OutlierError(cause_of(error)) from None
            raise


def _run_key(index: int, part: Part) -> object:
    is_direct = isinstance(part.raw, TypedTable) and part.raw.is_direct
    return id(part.schema), is_direct or isinstance(part.raw, ParsedTable) or str(index)


@contextmanager
def naming(path: Place) -> Iterator[None]:
    """Say which file Polars failed on, and leave out its advice on arguments of its own."""
    try:
        yield
    except _UNREADABLE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise OutlierError(f"{path} can't be read: {cause_of(error)}") from None
