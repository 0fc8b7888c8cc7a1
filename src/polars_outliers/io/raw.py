"""One file's table, as found and before its text is read as numbers or dates."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Place
from polars_outliers.io.text.decoding import Text
from polars_outliers.io.text.records import TextBlock

# Hidden columns that tie a row to its origin: the file's position, and the line in that file.
FILE = "<polars-outliers file>"
LINE = "<polars-outliers line>"

# Is told the fraction of some work that is done.
Progress = Callable[[float], None]


def unwatched(done: float) -> None:
    """Show no progress."""


@dataclass(frozen=True)
class Needs:
    """What a job asks of the columns, by their exact names."""

    values: Collection[str] = ()  # These must be numbers or dates.
    text: Collection[str] = ()  # These must stay text.
    keys: Collection[str] = ()  # Keys and labels, which serve as text if they won't read.
    every_number: bool = False  # Any other column that is all numbers is wanted too.
    only_named: bool = False  # A text file's other columns are only copied, and need no types.
    merges: bool = False  # But dates that files spell differently can't be copied into one.
    to_workbook: bool = False  # A workbook's other columns are written back as they are stored.
    max_held_bytes: int | None = None  # What columns may take in memory, to be parsed only once.
    progress: Progress = unwatched


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is laid out."""

    separator: str
    headings: list[str]  # One for each cell of a record, empty columns included.
    body: range  # The bytes between the header and the footnotes.


@dataclass(frozen=True)
class RawTable:
    """The rows of one file. Where it has lines, `cells` ends with the `LINE` column."""

    path: Place
    format: str
    cells: pl.LazyFrame
    notes: tuple[str, ...] = ()
    text: Text | None = None
    dialect: Dialect | None = None
    blocks: Sequence[TextBlock] = ()  # All of the text, in order.
    header: range = range(1, 1)  # The lines of the column names.
    footnotes: int = 0  # Rows at the end that were left out, blank ones aside.
    units: Mapping[str, Sequence[object]] = field(default_factory=dict)  # Cells below the names.
    is_respelled: bool = False  # Some names are spelled as another file has them.
    # A workbook's columns that store some text, each with its other values by their spelling.
    mixed: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)  # Errors for whoever needs a column.
    height: int | None = None  # The number of rows, where it is known without counting them.
    row_groups: Sequence[int] = ()  # The rows in each, where a slice of `cells` reads only those.
    # The keys in the footer of a Parquet file whose schema only Polars reads.
    metadata: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """The file's own columns."""
        return [name for name in self.cells.collect_schema() if name != LINE]

    @property
    def is_typed(self) -> bool:
        """Whether the file states its columns' types, so that text in it is meant as text."""
        return self.format in ("parquet", "ipc")


@contextmanager
def doubting_encoding(raw_tables: Sequence[RawTable]) -> Iterator[None]:
    """Add to an error that may quote garbled text how a file's encoding was guessed."""
    try:
        yield
    except OutlierError as error:
        for raw in raw_tables:
            if raw.text and raw.text.guess and raw.text.guess not in str(error):
                said = str(error) + "." * (not str(error).endswith("?"))
                raise OutlierError(f"{said} {raw.path} was read as {raw.text.guess}") from None
        raise
