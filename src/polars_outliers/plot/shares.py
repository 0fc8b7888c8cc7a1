"""A scan in shares of whole groups, for the rules that can't judge it batch by batch."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.unstable import collect_batches

# About this many rows are held at once, or one group if that is larger.
SHARE_ROWS = 1 << 19
# Small, since reading a share decodes every row group that it overlaps.
_ROW_GROUP = 1 << 12
_SHARE = f"{PREFIX}share"


class Shares:
    """Holds a small table in memory, and a large one in a folder that goes when this does."""

    def __init__(self, rows: pl.LazyFrame, keys: Sequence[str]) -> None:
        self._count = rows.select(pl.len()).collect().item() // SHARE_ROWS + 1 if keys else 1
        if self._count == 1:
            self._rows = rows.collect().lazy()
            return
        self._folder, self._numbers = TemporaryDirectory(), count()
        share = (pl.struct(map(col, keys)).hash() % self._count).alias(_SHARE)
        batches = collect_batches(rows.with_columns(share), SHARE_ROWS)
        self._rows = pl.concat(self._stored(b.sort(_SHARE, maintain_order=True)) for b in batches)

    def map(self, step: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.LazyFrame:
        """Run a step on each share, whose rows are in their order, and give all the results."""
        if self._count == 1:
            return step(self._rows.collect()).lazy()
        shares = (self._rows.filter(pl.col(_SHARE) == i).collect() for i in range(self._count))
        return pl.concat(self._stored(step(share)) for share in shares)

    def _stored(self, rows: pl.DataFrame) -> pl.LazyFrame:
        path = Path(self._folder.name, str(next(self._numbers)))
        rows.write_parquet(path, compression="lz4", row_group_size=_ROW_GROUP)
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)
