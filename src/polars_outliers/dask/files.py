"""Parquet files as the workers see them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from polars_outliers.base.columns import col, family
from polars_outliers.base.errors import OutlierError
from polars_outliers.files.paths import find_sources


@dataclass(frozen=True)
class File:
    """A file, and the plan that gives its rows."""

    path: Path
    rows: pl.LazyFrame

    def describe(self) -> tuple[pl.Schema, int]:
        """Give the schema and the number of rows."""
        with self.named():
            return self.rows.collect_schema(), self.rows.select(pl.len()).collect().item()

    @contextmanager
    def named(self) -> Iterator[None]:
        """Name this file in whatever goes wrong with it."""
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise OutlierError(f"{self.path}: {str(error).splitlines()[0]}") from None
        except OutlierError as error:
            raise OutlierError(f"{self.path}: {error}") from None


def find_files(paths: Sequence[str]) -> list[File]:
    """Expand folders and globs. Below a named folder, `key=value` folders are columns too."""
    folders = set(named_folders(paths))
    files = []
    for source in find_sources(paths, "parquet"):
        path = Path(os.path.abspath(source.path))
        hive = not folders.isdisjoint(path.parents)
        files.append(File(path, pl.scan_parquet(source.path, glob=False, hive_partitioning=hive)))
    return files


def named_folders(paths: Sequence[str]) -> list[Path]:
    """Give those of the paths that are folders, in full."""
    return [Path(os.path.abspath(p)) for p in map(os.path.expanduser, paths) if os.path.isdir(p)]


def common_schema(schemas: Sequence[pl.Schema]) -> pl.Schema:
    """Give each column a type that holds its values from every file."""
    dtypes: dict[str, dict[pl.DataType, None]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            dtypes.setdefault(name, {})[dtype] = None
    return pl.Schema({name: _widest(list(found)) for name, found in dtypes.items()})


def _widest(dtypes: list[pl.DataType]) -> pl.DataType:
    known = [dtype for dtype in dtypes if dtype != pl.Null] or dtypes
    if len(known) == 1 or len(set(map(family, known))) > 1:
        return known[0]
    if family(known[0]) == "text":
        return pl.String()
    empty = [pl.DataFrame(schema={"": dtype}) for dtype in known]
    return pl.concat(empty, how="vertical_relaxed").dtypes[0]


@dataclass(frozen=True)
class Part:
    """Some rows of a file, in the types that all files share. `first` counts across the files."""

    file: File
    offset: int
    rows: int
    first: int
    dtypes: dict[str, pl.DataType]

    def scan(self) -> pl.LazyFrame:
        columns = (col(name).cast(dtype) for name, dtype in self.dtypes.items())
        return self.file.rows.slice(self.offset, self.rows).select(columns)
