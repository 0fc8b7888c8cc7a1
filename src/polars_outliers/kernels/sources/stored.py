"""Columns as they lie in memory, which kernels read as Float64 without a copy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Bytes, inlined
from polars_outliers.kernels.lanes import AHEAD, LANES, Lanes, double, read_within, unpack, where
from polars_outliers.kernels.sources.blocks import (
    Column,
    floats,
    integers,
    is_chunky,
    pieces,
    read_only,
)
from polars_outliers.kernels.sources.buffers import values_of

_TYPES: dict[Any, Any] = {
    pl.Float64: np.float64,
    pl.Float32: np.float32,
    pl.Int64: np.int64,
    pl.Int32: np.int32,
}
_NO_NULLS = read_only(np.empty(0, np.uint8))


class Stored(NamedTuple):
    """Some values in one of `_TYPES`. If any is null, `valid` has Arrow's bit for each."""

    values: NDArray[Any]
    valid: Bytes = _NO_NULLS
    first_bit: int = 0

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Stored":
        return cls(read_only(values))


def stored(column: Column, span: slice) -> Iterator[Stored]:
    """Give some rows of a column, piece after piece. Other types are converted by blocks."""
    if isinstance(column, pl.Series) and column.dtype.is_temporal():
        column = integers(column)
    if isinstance(column, np.ndarray) or column.dtype not in _TYPES:
        yield from (Stored.of(floats(column, piece)) for piece in pieces(column, span))
        return
    for piece in pieces(column, span, whole=is_chunky(column)):
        size = piece.stop - piece.start
        part = column if size == len(column) else column.slice(piece.start, size)
        if not part.has_nulls():
            yield Stored.of(part.to_numpy())
            continue
        array = part.to_arrow()
        valid = read_only(np.frombuffer(array.buffers()[0], np.uint8))
        yield Stored(values_of(array, _TYPES[column.dtype.base_type()]), valid, array.offset)


@inlined
def read_floats(column: Stored, first: int) -> Lanes:
    """Read lanes from row `first` on, with NaN for null. Those beyond the end are 0 or NaN."""
    own, valid, first_bit = column
    prefetch(own, first + AHEAD)
    prefetch(own, first + AHEAD + LANES // 2)
    values = double(read_within(own, first, 0))
    if len(valid):
        bit, bits = first_bit + first, np.int64(0)
        for i in range(3):
            byte = (bit >> 3) + i
            bits |= np.int64(valid[np.uintp(byte)]) << 8 * i if byte < len(valid) else 0
        values = where(unpack(int(bits) >> (bit & 7)), values, np.nan)
    return values
