"""Rows in order: group after group, and by time within each. Ties keep the order of the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Indices, Ints, Mask, helper, kernel
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import Column, offsets, ranges, sort_keys, spans
from polars_outliers.kernels.sources.values import ROWS_AHEAD, read_only

_Array = TypeVar("_Array", bound=NDArray[Any])

Times = NDArray[np.int64]
Keys = NDArray[np.uint64]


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
        pool.run(lambda span: _invert(rows[span], span.start, places), spans(self.size))
        return places


def find_order(
    size: int, codes: Indices, group_count: int, order_by: Column | None = None
) -> Order:
    """Order `size` rows, whose group `codes` are below `group_count`. One group needs no codes."""
    times, timeless = (None, None) if order_by is None else sort_keys(order_by)
    if timeless is not None:
        codes = np.where(timeless, np.uint32(group_count), codes if len(codes) else np.uint32(0))
    if not len(codes):
        starts = np.array([0, *[size] * group_count], np.int64)
        rows = None if times is None or _rises(times) else _sort(times, codes)
        return Order(size, starts, rows, times)
    codes = read_only(codes)
    if together := _rises(codes):
        starts = np.searchsorted(codes, np.arange(group_count + 1, dtype=np.uint32))
    else:
        sizes = np.zeros(group_count + 1, np.int64)
        _count(codes, sizes)
        starts = offsets(sizes[:group_count])
    latest = np.full(group_count + 1, np.iinfo(np.int64).min)
    if times is not None and not _rise_in_groups(times, codes, latest):
        return Order(size, starts, _sort(times, codes), times)
    if together:
        return Order(size, starts, None, times)
    rows = np.empty(size, np.uint32)
    _list_by_group(codes, starts.copy(), rows)
    return Order(size, starts, rows, times)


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
    layout = Packing(earliest, lost_bits, time_bits, row_bits)
    pool.run(lambda s: _pack(times[s], codes[s], s.start, layout, keys[s]), spans(size))
    _sort_on_threads(keys)
    inexact = times if lost_bits else times[:0]

    def unpack(span: slice) -> Keys:
        own, falls = keys[max(span.start - 1, 0) : span.stop], np.zeros(len(rows[span]), np.bool_)
        _unpack(own, row_bits, inexact, rows[span], falls)
        return keys[span][falls] >> np.uint64(row_bits) << np.uint64(row_bits)

    # Rows whose keys differ only in their numbers need the lost bits, where their times fall.
    ties = np.unique(np.concatenate(pool.run(unpack, spans(size))))
    firsts = np.searchsorted(keys, ties)
    counts = np.searchsorted(keys, ties | np.uint64(2**row_bits - 1), side="right") - firsts
    unsure = rows[places := ranges(firsts, counts)]
    rows[places] = unsure[np.lexsort((times[unsure], np.repeat(ties, counts)))]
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
    pool.run(lambda span: _gather_part(values, rows[span], out[span]), spans(len(rows)))
    return read_only(out)  # type: ignore[return-value]


@helper
def time_between(earlier: int, later: int) -> np.uint64:
    """Subtract two times, which may lie further apart than a signed integer holds."""
    return np.uint64(later) - np.uint64(earlier)


class Packing(NamedTuple):
    """A key holds the group, then the time since `earliest` less its last bits, then the row."""

    earliest: int
    lost_bits: int
    time_bits: int
    row_bits: int


@kernel
def _pack(times: Times, codes: Indices, first: int, packing: Packing, keys: Keys) -> None:
    """Give the rows from `first` on their keys."""
    for i in range(len(times)):
        key = time_between(packing.earliest, times[i]) >> np.uint64(packing.lost_bits)
        if len(codes):
            key |= np.uint64(codes[i]) << np.uint64(packing.time_bits)
        keys[i] = key << np.uint64(packing.row_bits) | np.uint64(first + i)


@kernel
def _unpack(keys: Keys, row_bits: int, times: Times, rows: Indices, falls: Mask) -> None:
    """Read rows from sorted keys, before which one more may stand. Mark where any `times` fall."""
    most, extra = np.uint64((1 << row_bits) - 1), len(keys) - len(rows)
    for i in range(len(rows)):
        rows[i] = keys[np.uintp(i + extra)] & most
    for i in range(1, len(keys) if len(times) else 0):
        ahead = min(i + ROWS_AHEAD, len(keys) - 1)
        if keys[ahead] ^ keys[ahead - 1] <= most:
            prefetch(times, np.int64(keys[ahead] & most))
            prefetch(times, np.int64(keys[ahead - 1] & most))
        if keys[i] ^ keys[i - 1] <= most:
            falls[i - extra] = times[keys[i] & most] < times[keys[i - 1] & most]


@kernel
def _count(codes: Indices, sizes: Ints) -> None:
    """Count the rows of each group."""
    for i in range(len(codes)):
        sizes[codes[i]] += 1


@kernel
def _invert(rows: Indices, first: int, places: Indices) -> None:
    """Note the places of the rows that lie from place `first` on."""
    for i in range(len(rows)):
        places[rows[i]] = first + i


@kernel
def _rise_in_groups(times: Times, codes: Indices, latest: Times) -> bool:
    """Tell whether time never falls within a group. `latest` starts as the earliest time."""
    for i in range(len(times)):
        if times[i] < latest[codes[i]]:
            return False
        latest[codes[i]] = times[i]
    return True


@kernel
def _list_by_group(codes: Indices, cursors: Ints, rows: Indices) -> None:
    """List the rows group after group, given where each group starts. Rows keep their order."""
    for i in range(len(codes)):
        rows[np.uintp(cursors[codes[i]])] = i
        cursors[codes[i]] += 1


@kernel
def _gather_part(values: NDArray[Any], rows: Indices, out: NDArray[Any]) -> None:
    """Fetch the values of some rows."""
    last = len(rows) - 1
    for i in range(len(rows)):
        prefetch(values, rows[np.uintp(min(i + ROWS_AHEAD, last))])
        out[i] = values[rows[i]]
