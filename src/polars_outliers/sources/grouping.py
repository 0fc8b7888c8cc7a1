"""Keys to group numbers, once for all columns."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl

from polars_outliers.base.jit import Floats, Indices, Ints
from polars_outliers.sources import group, pool
from polars_outliers.sources.blocks import NO_CODES, Column, floats, offsets, read_only, spans

# Keys index a table directly if it has no more slots than this, or than there are rows.
_DIRECT_SLOTS = 1 << 16


@dataclass(frozen=True)
class Groups:
    """Each row's group, each group's size, and one row of each. Without keys there are no codes."""

    codes: Indices
    sizes: Ints
    examples: Indices

    @classmethod
    def of_codes(cls, codes: Indices, slots: int) -> "Groups":
        """Count codes below `slots`. Some groups may be empty."""
        sizes, examples = np.zeros(slots, np.uint32), np.zeros(slots, np.uint32)
        group.count_codes(codes, sizes, examples)
        return cls(codes, sizes.astype(np.int64), examples)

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
        group.place(self.codes, self.starts.astype(np.uint32), places)
        return places

    def arrange(self, column: Column, out: Floats) -> None:
        """Lay a column out group after group."""
        places = self.places
        pool.run(lambda s: group.scatter(floats(column, s), places[s], out), spans(len(places)))


def find_groups(keys: list[pl.Series], rows: int) -> Groups:
    """Number the distinct keys. Null is a key like any other."""
    if not keys:
        return Groups.single(rows)
    found = _direct(keys, rows)
    if found is None:
        return _hashed(pl.DataFrame(keys))
    if found.sizes.all():
        return found
    used = found.sizes > 0
    numbers: Indices = (np.cumsum(used) - used).astype(np.uint32)
    pool.run(lambda span: group.renumber(found.codes[span], numbers), spans(rows))
    return Groups(found.codes, found.sizes[used], found.examples[used])


def _direct(keys: list[pl.Series], rows: int) -> Groups | None:
    """Use keys that are integers underneath, in a narrow range, as the digits of a code."""
    digits, slots = [], 1
    for key in keys:
        numbers = key.cast(pl.UInt8) if key.dtype == pl.Boolean else key.to_physical()
        if not numbers.dtype.is_integer():
            return None
        lowest, highest = (int(end or 0) for end in (numbers.min(), numbers.max()))  # type: ignore[arg-type]
        base = highest - lowest + 1 + numbers.has_nulls()
        slots *= base
        if slots > max(rows, _DIRECT_SLOTS) or max(-lowest, highest) >= 2**62:
            return None
        digits.append((numbers, lowest, base))
    codes = np.zeros(rows, np.uint32)

    def encode(span: slice) -> None:
        for numbers, lowest, base in digits:
            part = numbers[span].cast(pl.Int64)
            part = part.fill_null(lowest + base - 1) if part.has_nulls() else part
            group.add_digit(read_only(part.to_numpy()), lowest, base, codes[span])

    pool.run(encode, spans(rows))
    return Groups.of_codes(codes, slots)


def _hashed(keys: pl.DataFrame) -> Groups:
    """Group by 64-bit hashes, and prove that no two keys shared one."""
    for seed in count():
        found = _number(keys.hash_rows(seed).to_numpy().view(np.int64))
        if all(_agrees(key, found) for key in keys):
            return found
    raise AssertionError("unreachable")


def _number(hashes: Ints) -> Groups:
    codes, table = np.empty(len(hashes), np.uint32), np.zeros((1 << 12, 2), np.int64)
    done = found = 0
    while True:
        done, found = group.number_hashes(read_only(hashes), done, table, found, codes)
        if done == len(hashes):
            return Groups.of_codes(codes, found)
        old, table = table, np.zeros((4 * len(table), 2), np.int64)
        group.move_hashes(old, table)


def _agrees(key: pl.Series, found: Groups) -> bool:
    examples = key.gather(found.examples).rechunk()

    def agrees(span: slice) -> bool:
        return examples[found.codes[span]].equals(key[span])

    return all(pool.run(agrees, spans(len(key))))
