"""Parquet files as the workers see them."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from polars_outliers.columns import col, family
from polars_outliers.errors import OutlierError


@dataclass(frozen=True)
class File:
    """A file. If it was found in a folder, `key=value` folders above it are its columns too."""

    path: str
    hive: bool

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=self.hive)

    def describe(self) -> tuple[pl.Schema, int]:
        """Give the schema and the number of rows."""
        with self.named():
            return self.scan().collect_schema(), self.scan().select(pl.len()).collect().item()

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
    """Expand folders and globs. A file counts once, however often it is named."""
    files: dict[Path, File] = {}
    for given in paths:
        path = Path(given)
        if path.is_dir():
            found = sorted(path.rglob("*.parquet"))
            hidden = (".", "_")
            found = [
                p for p in found if not any(s.startswith(hidden) for s in p.relative_to(path).parts)
            ]
        else:
            found = [path] if path.exists() else sorted(map(Path, glob.glob(given, recursive=True)))
        if not found:
            raise OutlierError(f"the workers find no Parquet file at {given}")
        for each in found:
            files.setdefault(each.resolve(), File(str(each), path.is_dir()))
    if not files:
        raise OutlierError("paths is empty: name at least one Parquet file")
    return list(files.values())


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
        return self.file.scan().slice(self.offset, self.rows).select(columns)
