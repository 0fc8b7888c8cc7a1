"""One file's table, as found and before its text is read as numbers or dates."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from polars_outliers.files.text import Text

# Hidden columns that tie a row to its origin: the file's position, and the line in that file.
FILE = "<polars-outliers file>"
LINE = "<polars-outliers line>"


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is laid out."""

    separator: str
    headings: list[str]  # One for each cell of a record, empty columns included.
    first_line: int
    footer_line: int | None


@dataclass(frozen=True)
class Sheet:
    """The rows of one file. Where it has lines, `cells` ends with the `LINE` column."""

    path: Path
    format: str
    cells: pl.LazyFrame
    notes: tuple[str, ...] = ()
    text: Text | None = None
    dialect: Dialect | None = None

    @cached_property
    def names(self) -> list[str]:
        """The file's own columns."""
        return [name for name in self.cells.collect_schema() if name != LINE]

    @property
    def is_typed(self) -> bool:
        """Whether the file states its columns' types, so that text in it is meant as text."""
        return self.format in ("parquet", "ipc")
