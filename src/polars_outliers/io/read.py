"""The command's reader, for library users."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from polars_outliers.io.assembly import open_table
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import check_unchanged, find_sources
from polars_outliers.io.raw import Needs


def read_table(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    header: int | str | None = None,
    footer: int | None = None,
    sheet: str | None = None,
    missing: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
) -> pl.DataFrame:
    """Read files into one table, however they were saved.

    Every option is worked out from the file unless it is given. Dates that could have the day or
    the month first stay text until `dates` says which.

    Parameters
    ----------
    path
        A file, a glob or a folder, or several; Parquet may be in a bucket. `key=value` folders
        become columns.
    format
        `"parquet"`, `"ipc"`, `"csv"`, `"tsv"`, `"jsonl"` or `"xlsx"`.
    encoding
        Any that Python knows. Unless it is UTF-8 or marked, it is guessed, with a warning.
    separator
        The character between cells.
    decimal
        The decimal mark, `"."` or `","`.
    dates
        `"day-first"`, `"month-first"`, `"year-first"`, or a format such as `"%Y%m%d"`.
    header
        The line of the column names, from 1; lines such as `"3-4"`; `"1+2"` for names on line 1
        and two more lines to skip; or 0 if there is none.
    footer
        How many rows at the end, blank ones aside, are not data.
    sheet
        The name of a workbook's sheet.
    missing
        More words that stand for a missing number or date.
    text
        Columns to keep as text.

    Raises
    ------
    OutlierError
        If a column of numbers is ambiguous, or files give a column types that can't hold each
        other's values. The message names the column, the place and what to change.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import polars_outliers as po
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "rents.csv")
    ...     _ = file.write_text("Rents\\n\\nzip;rent\\n01067;1.250,5\\n20095;n/a\\n")
    ...     po.read_table(file).rows()
    [('01067', 1250.5), ('20095', None)]
    """
    options = ReadOptions(
        format=format,
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        dates=dates,
        header=header,
        footer=footer,
        sheet=sheet,
        missing=(missing,) if isinstance(missing, str) else tuple(missing),
        text=(text,) if isinstance(text, str) else tuple(text),
    )
    sources = find_sources([path] if isinstance(path, str | os.PathLike) else path)
    with tempfile.TemporaryDirectory(prefix="polars-outliers-") as scratch:
        table = open_table(sources, options, Path(scratch), Needs(every_number=True))
        table.check_decodable(table.schema)
        with table.naming_unreadable():
            frame = table.frame.collect()
    check_unchanged(sources)
    raw_tables = [part.raw for part in table.parts]
    guesses = [(one.path, one.text.guess) for one in raw_tables if one.text and one.text.guess]
    for file, guess in guesses[:1]:
        warnings.warn(f"{file} was read as {guess}", UnicodeWarning, stacklevel=2)
    return frame
