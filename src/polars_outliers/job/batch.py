"""Some of a job's rows, in memory."""

from typing import NamedTuple

import polars as pl

from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.sheet import FILE

# True for the rows that are to be left alone.
KEPT = "<polars-outliers kept>"


def judged_name(name: str) -> str:
    """Name a task's column in a batch. It has null where the stored one has a `--missing` code."""
    return f"<polars-outliers judged {name}>"


class Batch(NamedTuple):
    """Rows with the columns that are judged, and any `LINE`, `KEPT` or stored columns.

    Rows of several files have `FILE`. They are numbered through all files: from `first`, or by
    `ROW` if they don't follow each other.
    """

    rows: pl.DataFrame
    first: int = 0

    def numbers(self, at: pl.Series) -> pl.Series:
        """Give the `ROW` of the rows at some positions."""
        numbers = self.rows[ROW][at] if ROW in self.rows else at.cast(pl.Int64) + self.first
        return numbers.alias(ROW)

    def numbered(self) -> pl.DataFrame:
        """Give the rows with their `ROW`, so that they can be split."""
        return self.rows.hstack([self.numbers(pl.int_range(self.rows.height, eager=True))])

    def heights(self) -> dict[int, int]:
        """Count the rows of each file."""
        if FILE not in self.rows:
            return {0: self.rows.height}
        runs = self.rows[FILE].rle().struct
        return dict(zip(runs["value"], runs["len"], strict=True))
