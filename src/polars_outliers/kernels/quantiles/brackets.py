"""Ranks in a single group, from one read and without bins (Floyd and Rivest 1975).

A sample brackets each wanted share. A pass counts what lies below each bracket and keeps what lies
inside, all in vector lanes, since there is no group to look up.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers.base.tolerance import LARGEST
from polars_outliers.kernels.bits import count_bits, first_bits
from polars_outliers.kernels.jit import Floats, Ints, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    SET_FIRST,
    magnitude,
    pack,
    permute,
    read_within,
    write,
    write_within,
)
from polars_outliers.kernels.quantiles.counting import Population
from polars_outliers.kernels.quantiles.passes import Pass, PassPlan, rank_margin
from polars_outliers.kernels.sources.blocks import Block
from polars_outliers.kernels.sources.values import Stored, read_floats

# Where ties put more than this share of the values in the brackets, bins are faster.
_MOST_INSIDE = 0.2


class Sifted(NamedTuple):
    """The finite values inside any bracket. `counts` has those below each, and last all of them."""

    counts: Ints
    pieces: list[Floats]


class Bracketed(NamedTuple):
    """What is left of `n` values, and for each bracket its ranks: among all, and among those."""

    n: int
    values: Floats
    starts: Ints
    stops: Ints
    skipped: Ints

    def ranks(self, wanted: Ints) -> Ints | None:
        """Turn ranks among all values into ranks among those left, unless one was missed."""
        holds = (self.starts <= wanted[:, None]) & (wanted[:, None] < self.stops)
        return wanted - self.skipped[holds.argmax(1)] if holds.any(1).all() else None


def bracket(population: Population, sample: Floats, shares: Floats) -> PassPlan[Bracketed | None]:
    """Keep the values around some shares, unless that would be too many."""
    sample = np.sort(sample[np.isfinite(sample)])
    reach = rank_margin(len(sample), shares)
    places = (len(sample) * shares[:, None] + reach[:, None] * [-1, 1]).astype(np.int64)
    brackets = np.concatenate([[-LARGEST], sample, [LARGEST]]).take(places + 1, mode="clip")
    inside = sample.searchsorted(brackets[:, 1], "right") - sample.searchsorted(brackets[:, 0])
    if not 0 < inside.sum() <= _MOST_INSIDE * len(sample):
        return None
    counts, pieces = yield Pass(population.column, partial(_step, population, brackets), _merge, 0)
    values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    before = np.array([np.count_nonzero(values < low) for low, _ in brackets])
    through = np.array([np.count_nonzero(values <= high) for _, high in brackets])
    skipped = counts[:-1] - before
    return Bracketed(counts[-1], values, counts[:-1], skipped + through, skipped)


def _step(population: Population, brackets: Floats, block: Block) -> Sifted:
    found = Sifted(np.zeros(len(brackets) + 1, np.int64), [])
    for piece in population.stored(population.rows(block)):
        # Pages that stay untouched take no memory.
        out = np.empty(len(piece.values) + 2 * LANES)
        found.pieces.append(out[: sift(piece, brackets, found.counts, out[-LANES:], out)])
    return found


def _merge(parts: list[Sifted]) -> Sifted:
    return Sifted(
        np.sum([part.counts for part in parts], 0), [p for part in parts for p in part.pieces]
    )


@kernel
def sift(column: Stored, brackets: Floats, counts: Ints, scratch: Floats, out: Floats) -> int:
    """Add to the counts of `Sifted`, copy out the values inside, and count those.

    `scratch` holds one set of lanes.
    """
    size, n = 0, 0
    for row in range(0, len(column.values), LANES):
        values, inside = read_floats(column, row), 0
        finite = pack(magnitude(values) < np.inf) & first_bits(len(column.values) - row, LANES)
        n += count_bits(finite)
        for t in range(len(brackets)):
            below = pack(values < brackets[t, 0])
            counts[t] += count_bits(below & finite)
            inside |= pack(values <= brackets[t, 1]) & ~below & finite
        write(values, scratch, 0)
        for half in range(2):
            byte = inside >> 8 * half & 255
            order = read_within(SET_FIRST, 8 * byte, 0, 8)
            write_within(permute(read_within(scratch, 8 * half, 0, 8), order), out, size)
            size += count_bits(byte)
    counts[len(brackets)] += n
    return size
