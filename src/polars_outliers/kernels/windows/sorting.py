"""Kernels that put rows in order of group and time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Indices, Ints, Mask, helper, kernel

Times = NDArray[np.int64]
Keys = NDArray[np.uint64]

# How many rows ahead a gather asks for its source: enough to cover a trip to memory.
_AHEAD = 48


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
def pack(times: Times, codes: Indices, first: int, packing: Packing, keys: Keys) -> None:
    """Give the rows from `first` on their keys."""
    for i in range(len(times)):
        key = time_between(packing.earliest, times[i]) >> np.uint64(packing.lost_bits)
        if len(codes):
            key |= np.uint64(codes[i]) << np.uint64(packing.time_bits)
        keys[i] = key << np.uint64(packing.row_bits) | np.uint64(first + i)


@kernel
def unpack(keys: Keys, row_bits: int, rows: Indices, tied: Mask) -> None:
    """Read the rows from sorted keys, and mark those whose keys differ in nothing else."""
    limit = np.uint64(1 << row_bits)
    for i in range(len(keys)):
        rows[i] = keys[i] & (limit - np.uint64(1))
    for i in range(len(keys) - 1):
        if keys[i] ^ keys[i + 1] < limit:
            tied[i] = tied[i + 1] = True


@kernel
def count(codes: Indices, sizes: Ints) -> None:
    """Count the rows of each group."""
    for i in range(len(codes)):
        sizes[codes[i]] += 1


@kernel
def invert(rows: Indices, first: int, places: Indices) -> None:
    """Note the places of the rows that lie from place `first` on."""
    for i in range(len(rows)):
        places[rows[i]] = first + i


@kernel
def rise_in_groups(times: Times, codes: Indices, latest: Times) -> bool:
    """Tell whether time never falls within a group. `latest` starts as the earliest time."""
    for i in range(len(times)):
        if times[i] < latest[codes[i]]:
            return False
        latest[codes[i]] = times[i]
    return True


@kernel
def list_by_group(codes: Indices, cursors: Ints, rows: Indices) -> None:
    """List the rows group after group, given where each group starts. Rows keep their order."""
    for i in range(len(codes)):
        rows[np.uintp(cursors[codes[i]])] = i
        cursors[codes[i]] += 1


@kernel
def gather(values: NDArray[Any], rows: Indices, out: NDArray[Any]) -> None:
    """Fetch the values of some rows."""
    last = len(rows) - 1
    for i in range(len(rows)):
        prefetch(values, rows[np.uintp(min(i + _AHEAD, last))])
        out[i] = values[rows[i]]
