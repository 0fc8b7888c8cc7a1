"""Patching Arrow files a record batch at a time. Columns without edits pass through as they are."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.arrow.output import OutputSchema, filtered, plan_output, staying
from polars_outliers.io.arrow.scan import open_arrow, record_batches
from polars_outliers.io.buckets import Place
from polars_outliers.io.segments import VALUE, AllEdits, Edits
from polars_outliers.io.table import Part


class RecordBatch(NamedTuple):
    """A segment of an Arrow file, with the columns that its output adds."""

    columns: list[Any]
    rows: int


def patcher(
    parts: Sequence[Part], named: Place, format: str, edits: AllEdits
) -> "ArrowPatcher | None":
    """Give what writes these files as one Arrow file, unless their schemas differ."""
    if format != "ipc" or (output := plan_output(parts, format, edits)) is None:
        return None
    first = output.raw_tables[0]
    is_stream = first.is_stream and named.name == first.path.name
    # A file has one dictionary for a column, where several files or a stream may have many.
    has_many = len(parts) > 1 or first.is_stream
    if has_many and not is_stream and "dictionary<" in str(first.arrow.types):
        return None
    return ArrowPatcher(output, is_stream)


class ArrowPatcher:
    """The `Patcher` of Arrow files and streams."""

    def __init__(self, output: OutputSchema, is_stream: bool) -> None:
        self._output, self._is_stream = output, is_stream
        self._positions = {name: at for at, name in enumerate(output.raw_tables[0].names)}

    def segments(self, file: int) -> Iterator[RecordBatch]:
        path, first_row = self._output.raw_tables[file].path, 0
        assert isinstance(path, Path)
        try:
            for batch in record_batches(open_arrow(path)):
                batch.validate()
                added = self._output.added_values(file, first_row, batch.num_rows)
                yield RecordBatch([*batch.columns, *added], batch.num_rows)
                first_row += batch.num_rows
        except (pa.ArrowException, OSError) as error:
            raise OutlierError(f"{path} can't be read: {error}") from None

    def patch(self, segment: RecordBatch, edits: Edits) -> Any:
        output, columns = self._output, list(segment.columns)
        for name, dtype in output.widened.items():
            at = self._positions[name]
            columns[at] = pl.Series(columns[at]).cast(dtype).to_arrow()
        for name, new in edits.values.items():
            at = self._positions[name]
            dtype = output.widened.get(name, output.raw_tables[0].schema[name])
            columns[at] = _edited(columns[at], new[ROW], new[VALUE].cast(dtype))
        if not edits.dropped.is_empty():
            stays = staying(segment.rows, edits.dropped)
            columns = [filtered(values, stays) for values in columns]
        return pa.RecordBatch.from_arrays(columns, schema=output.arrow)

    def write(self, patches: Iterator[Any], out: BinaryIO) -> None:
        new = pa.ipc.new_stream if self._is_stream else pa.ipc.new_file
        with new(out, self._output.arrow) as writer:
            for batch in patches:
                writer.write_batch(batch)


def _edited(old: Any, rows: pl.Series, new: pl.Series) -> Any:
    """Gather the values afresh, since one that was only masked as null would stay in the file."""
    at, is_null = np.arange(len(old)), np.zeros(len(old), bool)
    at[rows.to_numpy()] = len(old) + np.arange(len(new))
    is_null[rows.to_numpy()] = new.is_null().to_numpy()
    positions = pl.Series(at).scatter(np.flatnonzero(is_null), None).to_arrow()
    return pa.concat_arrays([old, new.to_arrow().cast(old.type)]).take(positions)
