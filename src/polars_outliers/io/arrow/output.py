"""The schema of a patched Parquet or Arrow file: its source's, as far as the edits allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from polars_outliers.io.arrow.scan import TypedTable, mapped
from polars_outliers.io.arrow.schemas import exported, fit_test, joint_metadata, with_type
from polars_outliers.io.segments import VALUE, AllEdits
from polars_outliers.io.table import Part

_NUMBERS = {pa.int32(), pa.int64(), pa.float32(), pa.float64()}
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class OutputSchema:
    """How an output differs from its sources, which all store their columns alike.

    Attributes
    ----------
    arrow
        Its schema, with its metadata.
    widened
        The columns whose new values don't fit their type, with the one that they get.
    made_nullable
        The columns that get their first null.
    added
        The columns that the sources don't store: a pandas index, and the keys in folders' names.
    """

    raw_tables: list[TypedTable]
    partitions: list[dict[str, str | None]]
    arrow: Any
    widened: dict[str, pl.DataType]
    made_nullable: set[str]
    added: dict[str, pl.DataType]

    def added_values(self, file: int, first_row: int, rows: int) -> list[Any]:
        """Give the added columns for some consecutive rows of a file, as Arrow arrays."""
        index, columns = self.raw_tables[file].index, []
        for name, dtype in self.added.items():
            if index and name == index["name"]:
                numbers = pl.int_range(first_row, first_row + rows, eager=True)
                columns.append(numbers * index["step"] + index["start"])
            else:
                text = pl.Series([self.partitions[file].get(name)], dtype=pl.String)
                value = text.str.to_date("%F") if dtype == pl.Date else text.cast(dtype)
                columns.append(value.new_from_index(0, rows))
        return [column.to_arrow() for column in columns]


def plan_output(parts: Sequence[Part], format: str, edits: AllEdits) -> OutputSchema | None:
    """Plan one output of this format, or give None if the files must be converted to make it."""
    raw_tables = [part.raw for part in parts if isinstance(part.raw, TypedTable)]
    if len(raw_tables) < len(parts):
        return None
    first, judged = raw_tables[0], parts[0].schema
    if {(one.format, one.layout, *one.names) for one in raw_tables} != {
        (format, first.layout, *first.names)
    } or (first.layout is None and len(raw_tables) > 1):
        return None
    own = first.schema
    if any(dtype == pl.String and judged.get(name, dtype) != dtype for name, dtype in own.items()):
        return None  # Text that was judged as numbers is written as numbers.

    fields, widened, made_nullable = dict(first.fields), {}, set()
    for name, new in edits.new_values.items():
        if (field := fields.get(name)) is None:
            return None
        tests = {} if field.nullable else {"is_full": ~pl.col(VALUE).has_nulls()}
        if (fits := fit_test(VALUE, judged[name], own[name], field.type)) is not None:
            tests["fits"] = fits
        found = new().select(**tests).collect().row(0, named=True) if tests else {}
        if not found.get("fits", True):
            widened[name] = judged[name]
            fields[name] = with_type(field, exported(((name, judged[name]),))[0])
        if not found.get("is_full", True):
            made_nullable.add(name)
            fields[name] = fields[name].with_nullable(True)

    added: dict[str, pl.DataType] = {}
    if first.index and (edits.drops_rows or len(raw_tables) > 1):
        added[first.index["name"]] = pl.Int64()
    added |= {key: part.schema[key] for part in parts for key in part.partition}
    arrow = first.arrow
    if widened or made_nullable or added or len(raw_tables) > 1:
        arrow = pa.schema([*fields.values(), *exported(tuple(added.items()))])
        kept = {field.name for name, field in fields.items() if name not in widened}
        arrow = arrow.with_metadata(joint_metadata(raw_tables, arrow, kept))
    partitions = [part.partition for part in parts]
    return OutputSchema(raw_tables, partitions, arrow, widened, made_nullable, added)


def series_of(values: Any) -> pl.Series:
    """Wrap an Arrow array. Given it directly, Polars takes 40 ms to load `pyarrow.compute`."""
    way = "__arrow_c_stream__" if isinstance(values, pa.ChunkedArray) else "__arrow_c_array__"
    return pl.Series(SimpleNamespace(**{way: getattr(values, way)}))


def staying(rows: int, dropped: pl.Series) -> pl.Series:
    """Tell for each row that it isn't dropped."""
    stays = np.ones(rows, bool)
    stays[dropped.to_numpy()] = False
    return pl.Series(stays)


def filtered(values: Any, stays: pl.Series) -> Any:
    """Keep some rows of an Arrow array, and no trace of the others but in a dictionary."""
    if values.type in _NUMBERS:  # Polars is four times as fast.
        return series_of(values).filter(stays).to_arrow()
    # Views of text would keep the dropped text in their buffers.
    if (plain := mapped(values.type, lambda type: _VIEWS.get(type, type))) != values.type:
        return values.cast(plain).filter(stays.to_arrow()).cast(values.type)
    return values.filter(stays.to_arrow())
