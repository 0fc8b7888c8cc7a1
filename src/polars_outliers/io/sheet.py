"""One file's table, as found and before its text is read as numbers or dates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Place
from polars_outliers.io.text.decoding import Text

# Hidden columns that tie a row to its origin: the file's position, and the line in that file.
FILE = "<polars-outliers file>"
LINE = "<polars-outliers line>"


def line_numbers(first: int, skipped: Sequence[int]) -> pl.Expr:
    """Turn a row index in `LINE` into lines, given those from `first` on that start no row."""
    row = pl.col(LINE).cast(pl.Int64)
    if not skipped:
        return row + first
    rows_above = pl.Series(skipped) - first - pl.int_range(len(skipped), eager=True)
    return row + first + pl.lit(rows_above).search_sorted(row, side="right")


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is laid out."""

    separator: str
    headings: list[str]  # One for each cell of a record, empty columns included.
    first_line: int
    footer_line: int | None = None
    mark: str = "."  # The decimal mark of the columns that arrive as floats.


@dataclass(frozen=True)
class Sheet:
    """The rows of one file. Where it has lines, `cells` ends with the `LINE` column."""

    path: Place
    format: str
    cells: pl.LazyFrame
    notes: tuple[str, ...] = ()
    text: Text | None = None
    dialect: Dialect | None = None
    reread: Callable[[], pl.LazyFrame] | None = None  # Gives the cells again, all as text.
    header: range = range(1, 1)  # The lines of the column names.
    footnotes: int = 0  # Rows at the end that were left out, blank ones aside.
    units: Mapping[str, Sequence[object]] = field(default_factory=dict)  # Cells below the names.
    is_respelled: bool = False  # Some names are spelled as another file has them.
    # A workbook's columns that store some text, each with its other values by their spelling.
    mixed: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)  # Errors for whoever needs a column.
    height: int | None = None  # The number of rows, where it is known without counting them.

    @cached_property
    def names(self) -> list[str]:
        """The file's own columns."""
        return [name for name in self.cells.collect_schema() if name != LINE]

    @cached_property
    def marks(self) -> dict[str, str]:
        """The columns of a delimited file that are floats already, with their decimal mark."""
        if self.dialect is None:
            return {}
        floats = self.cells.select(pl.selectors.float()).collect_schema()
        return dict.fromkeys(floats, self.dialect.mark)

    def as_text(self) -> "Sheet":
        """Give the cells as they were typed, which numbers forget: 1.10 is not 1.1."""
        if self.reread is None:
            return self
        cells = self.reread()
        spelled = dict(zip(cells.collect_schema(), self.cells.collect_schema(), strict=True))
        return replace(self, cells=cells.rename(spelled))

    @property
    def is_typed(self) -> bool:
        """Whether the file states its columns' types, so that text in it is meant as text."""
        return self.format in ("parquet", "ipc")


@contextmanager
def doubting_encoding(sheets: Sequence[Sheet]) -> Iterator[None]:
    """Add to an error that may quote garbled text how a file's encoding was guessed."""
    try:
        yield
    except OutlierError as error:
        for sheet in sheets:
            if sheet.text and sheet.text.guess and sheet.text.guess not in str(error):
                said = str(error) + "." * (not str(error).endswith("?"))
                raise OutlierError(f"{said} {sheet.path} was read as {sheet.text.guess}") from None
        raise
