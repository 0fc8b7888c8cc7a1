"""Rows in groups, found once for all columns."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.sources import group, pool
from polars_outliers.kernels.sources.blocks import (
    BLOCK_ROWS,
    NO_CODES,
    Column,
    floats,
    offsets,
    pieces,
    shares,
)
from polars_outliers.kernels.sources.keys import Digits, Hashes, agree
from polars_outliers.kernels.sources.text import number_text

# Rows in memory are numbered in 32 bits.
MOST_ROWS = 2**32 - 1


@dataclass(frozen=True)
class Groups:
    """Each row's group, each group's size, and one row of each. Without keys there are no codes."""

    codes: Indices
    sizes: Ints
    examples: Indices

    @classmethod
    def of_codes(cls, codes: Indices, slots: int) -> "Groups":
        """Count codes below `slots`. Some groups may be empty."""
        total, *others = _tallies(codes, slots)
        sizes, examples = total[:, 0].astype(np.int64), total[:, 1].copy()
        for tally in others:
            sizes += tally[:, 0]
            np.maximum(examples, tally[:, 1], out=examples)
        return cls(codes, sizes, examples)

    @classmethod
    def single(cls, rows: int) -> "Groups":
        return cls(NO_CODES, np.array([rows]), np.zeros(1, np.uint32))

    @cached_property
    def starts(self) -> Ints:
        return offsets(self.sizes)

    @cached_property
    def places(self) -> Indices:
        """Where each row goes when the groups lie one after another."""
        if not len(self.codes):
            return np.arange(self.starts[-1], dtype=np.uint32)
        places = np.empty_like(self.codes)
        cuts, cursors = _cuts(self.codes, len(self.sizes)), [self.starts[:-1].astype(np.uint32)]
        if len(cuts) > 1:
            for tally in _tallies(self.codes, len(self.sizes))[:-1]:
                cursors.append(cursors[-1] + tally[:, 0])
        pool.run(
            lambda i: group.place(self.codes[cuts[i]], cursors[i], places[cuts[i]]),
            range(len(cuts)),
        )
        return places

    def arrange(self, column: Column, out: Floats) -> None:
        """Lay a column out group after group."""
        parts = pieces(column, slice(0, int(self.starts[-1])))
        if not len(self.codes):
            pool.run(lambda s: np.copyto(out[s], floats(column, s)), parts)
            return
        places = self.places
        pool.run(lambda s: group.scatter(floats(column, s), places[s], out), parts)


def _cuts(codes: Indices, slots: int) -> list[slice]:
    """Share rows among as many threads as repay a table of their own."""
    return shares(len(codes), max(4 * slots, BLOCK_ROWS // 2))


def _tallies(codes: Indices, slots: int) -> list[Indices]:
    def count_span(span: slice) -> Indices:
        tally = np.zeros((slots, 2), np.uint32)
        group.count_codes(codes[span], span.start, tally)
        return tally

    return pool.run(count_span, _cuts(codes, slots))


def find_groups(keys: list[pl.Series], rows: int) -> Groups:
    """Number the distinct keys. Null is a key like any other."""
    if rows > MOST_ROWS:
        raise OutlierError(
            f"a table in memory may have {MOST_ROWS:,} rows, and this has {rows:,}: "
            "fit a scan with `memory=`, and apply the model to the scan"
        )
    if not keys:
        return Groups.single(rows)
    numbered = [number_text(key, lambda few: _hashed([few]).codes) for key in keys]
    if len(keys) == 1 and (codes := numbered[0]) is not None:
        return Groups.of_codes(codes, int(codes.max()) + 1)
    keys = [key if own is None else pl.Series(own) for key, own in zip(keys, numbered, strict=True)]
    if not (digits := Digits.of(keys)):
        return _hashed(keys)
    found = Groups.of_codes(digits.encode(keys), digits.slots)
    if found.sizes.all():
        return found
    used = found.sizes > 0
    numbers: Indices = (np.cumsum(used) - used).astype(np.uint32)
    pool.run(lambda span: group.renumber(found.codes[span], numbers), shares(rows))
    return Groups(found.codes, found.sizes[used], found.examples[used])


def _hashed(keys: list[pl.Series]) -> Groups:
    """Group by hashes, with another seed if two keys shared one."""
    for seed in count():
        hashes = Hashes(seed)
        found = Groups.of_codes(hashes.add(keys), hashes.count)
        if agree([key[found.examples].rechunk() for key in keys], found.codes, keys):
            return found
    raise AssertionError("unreachable")
