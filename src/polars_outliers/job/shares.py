"""Splitting rows by group into shares that each fit in memory, for windows and fills."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.job.batch import Batch
from polars_outliers.job.wording import group_name

_SHARE, _SIZE = "share", "size"


def group_sizes(rows: pl.LazyFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Count the rows of each group."""
    size = pl.len().cast(pl.Int64).alias(_SIZE)
    return (rows.group_by(keys).agg(size) if keys else rows.select(size)).collect()


@dataclass(frozen=True)
class Shares:
    """Sends each group to one of `count` shares."""

    share_of: pl.DataFrame
    count: int

    @classmethod
    def plan(cls, sizes: pl.DataFrame, room: int) -> "Shares":
        """Fill shares of up to `room` rows, given the stacked `group_sizes` of a table's parts."""
        keys = sizes.drop(_SIZE).columns
        sizes = sizes.group_by(keys).sum() if keys else sizes.sum()
        for giant in sizes.filter(pl.col(_SIZE) > room).top_k(1, by=_SIZE).iter_rows(named=True):
            size = giant.pop(_SIZE)
            raise OutlierError(
                f"{f'the group {group_name(giant)}' if keys else 'the table'} has {size:,} rows, "
                f"and the memory budget holds {room:,}. Windows and fills need a whole group at "
                "once: raise the budget, or add a key that makes the groups smaller"
            )
        share, filled, shares = 0, 0, []
        for size in sizes[_SIZE]:
            share, filled = (share + 1, size) if filled + size > room else (share, filled + size)
            shares.append(share)
        return cls(sizes.with_columns(pl.Series(_SHARE, shares)).drop(_SIZE), share + 1)

    def split(self, batch: Batch) -> list[pl.DataFrame]:
        """Give the rows of each share, in their order."""
        rows = batch.numbered()
        if self.count == 1:
            return [rows]
        keys = self.share_of.drop(_SHARE).columns
        found = rows[keys].join(
            self.share_of, keys, "left", nulls_equal=True, maintain_order="left"
        )
        grouped = found.with_row_index().group_by(_SHARE).agg("index")
        members = dict(zip(grouped[_SHARE], grouped["index"], strict=True))
        return [rows[members.get(share, slice(0))] for share in range(self.count)]
