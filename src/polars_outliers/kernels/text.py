"""Editing the bytes of a large text, a cell at a time, while other threads do the same."""

from polars_outliers.kernels.jit import Bytes, Ints, helper, kernel

_QUOTE = ord('"')


@kernel
def narrow_to_cells(
    codes: Bytes, separator: int, positions: Ints, starts: Ints, stops: Ints
) -> None:
    """Narrow ranges of bytes, each a record with no stray quote, to the cells at `positions`."""
    for index in range(len(positions)):
        record = codes[starts[index] : stops[index]]
        left = _past_separators(record, separator, positions[index])
        size = _past_separators(record[left:], separator, 1)
        starts[index] += min(left, len(record))
        stops[index] = starts[index] + size - 1


@helper
def _past_separators(codes: Bytes, separator: int, count: int) -> int:
    """Give the offset after so many separators outside quotes. The end counts as one."""
    is_outside = True
    for at in range(len(codes)):
        if count == 0:
            return at
        is_outside ^= codes[at] == _QUOTE
        count -= is_outside & (codes[at] == separator)
    return len(codes) + (count > 0)


@kernel
def splice(codes: Bytes, starts: Ints, stops: Ints, new: Bytes, sizes: Ints, out: Bytes) -> None:
    """Copy bytes, with the first `sizes` of each row of `new` in the place of a range."""
    read = written = 0
    for index in range(len(starts)):
        written += _copy(codes[read : starts[index]], out[written:])
        written += _copy(new[index, : sizes[index]], out[written:])
        read = stops[index]
    _copy(codes[read:], out[written:])


@helper
def _copy(source: Bytes, target: Bytes) -> int:
    count = min(len(source), len(target))
    for at in range(count):
        target[at] = source[at]
    return count
