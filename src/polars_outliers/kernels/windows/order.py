"""Rows in order: group after group, and by time within each. Ties keep the order of the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.kernels.jit import Indices, Ints, Mask
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import offsets, read_only, spans
from polars_outliers.kernels.windows import sorting
from polars_outliers.kernels.windows.sorting import Times

_Array = TypeVar("_Array", bound=NDArray[Any])


@dataclass(frozen=True)
class Order:
    """The row at each place, and the place at which each group `starts`.

    `rows` is None if they were in order already. Rows without a time come after the last group.
    """

    size: int
    starts: Ints
    rows: Indices | None = None
    row_times: Times | None = None

    @cached_property
    def times(self) -> Times:
        """The time at each place."""
        assert self.row_times is not None
        return self.arrange(self.row_times)

    def arrange(self, values: _Array) -> _Array:
        """Give the value at each place."""
        return values if self.rows is None else _gather(values, self.rows)

    def without(self, marked: Mask, counts: Ints) -> "Order":
        """Move the marked places, of which each group has `counts`, behind all the others."""
        places = np.concatenate([np.flatnonzero(~marked), np.flatnonzero(marked)])
        return Order(self.size, self.starts - offsets(counts), self.rows_at(places), self.row_times)

    def groups_in(self, places: slice) -> slice:
        """Give the groups that some consecutive places belong to."""
        first, last = np.searchsorted(self.starts, [places.start, places.stop - 1], side="right")
        return slice(first - 1, last)

    def rows_at(self, places: NDArray[np.integer]) -> Indices:
        """Give the rows at some places."""
        return places.astype(np.uint32) if self.rows is None else self.rows[places]

    def placed_rows(self) -> Indices:
        """Give the rows that have a time, in order."""
        placed = self.starts[-1]
        return np.arange(placed, dtype=np.uint32) if self.rows is None else self.rows[:placed]

    def places_of(self, rows: NDArray[np.integer]) -> NDArray[np.integer]:
        """Give the places of some rows."""
        return rows if self.rows is None else self._places[rows]

    @cached_property
    def _places(self) -> Indices:
        assert self.rows is not None
        rows, places = self.rows, np.empty_like(self.rows)
        pool.run(lambda span: sorting.invert(rows[span], span.start, places), spans(self.size))
        return places


def find_order(size: int, codes: Indices, slots: int, order_by: pl.Series | None = None) -> Order:
    """Order `size` rows, whose group `codes` are below `slots`. One group needs no codes."""
    times, timeless = (None, None) if order_by is None else _times(order_by.alias("time"))
    if timeless is not None:
        codes = np.where(timeless, np.uint32(slots), codes if len(codes) else np.uint32(0))
    if not len(codes):
        starts = np.array([0, *[size] * slots], np.int64)
        rows = None if times is None or _rises(times) else _sort(times, codes)
        return Order(size, starts, rows, times)
    codes = read_only(codes)
    if together := _rises(codes):
        starts = np.searchsorted(codes, np.arange(slots + 1, dtype=np.uint32))
    else:
        sizes = np.zeros(slots + 1, np.int64)
        sorting.count(codes, sizes)
        starts = offsets(sizes[:slots])
    latest = np.full(slots + 1, np.iinfo(np.int64).min)
    if times is not None and not sorting.rise_in_groups(times, codes, latest):
        return Order(size, starts, _sort(times, codes), times)
    if together:
        return Order(size, starts, None, times)
    rows = np.empty(size, np.uint32)
    sorting.list_by_group(codes, starts.copy(), rows)
    return Order(size, starts, rows, times)


def _times(column: pl.Series) -> tuple[Times, Mask | None]:
    """Give integers that sort as the column does, and which rows lack a value, if any do."""
    dtype = column.dtype
    if dtype.is_float():
        column = column.fill_nan(None)
        # Adding zero turns -0.0 into 0.0. The bits of negative floats sort backwards.
        bits = (column.cast(pl.Float64).fill_null(0).to_numpy() + 0.0).view(np.int64)
        times = np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
    else:
        fits = dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128)
        numbers = column.to_physical() if fits or dtype.is_temporal() else column.rank("dense")
        times = numbers.cast(pl.Int64).fill_null(0).to_numpy()
    return read_only(times), column.is_null().to_numpy() if column.has_nulls() else None


def _rises(values: NDArray[np.integer]) -> bool:
    parts = (values[span.start : span.stop + 1] for span in spans(len(values)))
    return all((part[:-1] <= part[1:]).all() for part in parts)


def _sort(times: Times, codes: Indices) -> Indices:
    """Pack each row's group, time and number into one integer, as those sort far the fastest."""
    size, earliest = len(times), int(times.min())
    row_bits = size.bit_length()
    time_bits = min(64 - row_bits - int(codes.max(initial=0)).bit_length(), 63 - row_bits)
    lost_bits = max((int(times.max()) - earliest).bit_length() - time_bits, 0)
    keys, rows = np.empty(size, np.uint64), np.empty(size, np.uint32)
    layout = sorting.Packing(earliest, lost_bits, time_bits, row_bits)
    pool.run(lambda s: sorting.pack(times[s], codes[s], s.start, layout, keys[s]), spans(size))
    _sort_on_threads(keys)
    tied = np.zeros(size, np.bool_)
    sorting.unpack(keys, row_bits, rows, tied)
    if lost_bits:
        # Only the bits that had no room can tell these rows apart.
        unsure = rows[tied]
        rows[tied] = unsure[np.lexsort((times[unsure], keys[tied] >> np.uint64(row_bits)))]
    return rows


def _sort_on_threads(keys: NDArray[np.uint64]) -> None:
    def halve(part: NDArray[np.uint64]) -> list[NDArray[np.uint64]]:
        part.partition(len(part) // 2)
        return np.split(part, [len(part) // 2])

    parts = [keys]
    while len(parts) < min(pool.size(), len(spans(len(keys)))):
        parts = [half for halves in pool.run(halve, parts) for half in halves]
    pool.run(np.ndarray.sort, parts)


def _gather(values: _Array, rows: Indices) -> _Array:
    out = np.empty_like(values)
    pool.run(lambda span: sorting.gather(values, rows[span], out[span]), spans(len(rows)))
    return read_only(out)  # type: ignore[return-value]
