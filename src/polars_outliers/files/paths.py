"""From what the user typed to files: globs, folders, formats and Hive partitions."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from polars_outliers.base.errors import OutlierError

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc",
    ".feather": "ipc",
    ".ipc": "ipc",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
_PARTITION = re.compile(r"([^=]+)=(.*)")


@dataclass(frozen=True)
class Source:
    """An input file, and how it stood when the run began."""

    path: Path
    size: int
    modified: int

    @classmethod
    def at(cls, path: Path) -> "Source":
        """Take note of a file as it is now."""
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)

    def check_unchanged(self) -> None:
        """Refuse to go on if passes over the file may have seen different rows."""
        if not self.path.exists() or Source.at(self.path) != self:
            raise OutlierError(f"{self.path} changed during the run: try again once it is complete")


def is_gzipped(path: Path) -> bool:
    """Tell whether the name ends in `.gz`."""
    return path.suffix.lower() == ".gz"


def format_of(path: Path) -> str | None:
    """Return the format that a file's name stands for."""
    return FORMATS.get(Path(path.stem if is_gzipped(path) else path.name).suffix.lower())


def find_sources(
    patterns: Iterable[str | os.PathLike[str]], format: str | None = None
) -> list[Source]:
    """Expand files, folders and globs, in order. A file reached twice counts once.

    With a `format`, folders give only their files of that format.
    """
    found: dict[Path, Source] = {}
    for pattern in map(os.path.expanduser, patterns):
        # A name that exists is literal, whatever brackets it holds.
        hits = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        files = [file for hit in hits for file in _files_in(Path(hit), format)]
        if not files:
            cause = f"no {format + ' files' if format else 'tables'} in it"
            raise OutlierError(f"{pattern}: {cause if hits else 'no such file'}")
        for file in files:
            found.setdefault(file.resolve(), Source.at(file))
    if not found:
        raise OutlierError("name at least one file to read")
    return list(found.values())


def _files_in(path: Path, format: str | None) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise OutlierError(f"{path} is not a regular file: save it first, as it is read twice")
    files: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=_reraise, followlinks=True):
        folders[:] = [name for name in folders if _is_visible(name)]
        files += [Path(folder, name) for name in names if _is_visible(name)]
    wanted = [format] if format else FORMATS.values()
    return sorted(file for file in files if format_of(file) in wanted)


def _reraise(error: OSError) -> None:
    raise error


def _is_visible(name: str) -> bool:
    # Spark leaves _SUCCESS and _temporary beside its output, and Excel a ~$ lock file.
    return not name.startswith((".", "~$")) and (not name.startswith("_") or "=" in name)


def partition_of(path: Path) -> dict[str, str | None]:
    """Return the columns that `key=value` folders give to a file."""
    return {
        unquote(match[1]): None if match[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(match[2])
        for match in map(_PARTITION.fullmatch, path.parent.parts)
        if match
    }


def relative_names(paths: list[Path]) -> list[Path]:
    """Return the shortest names that keep files apart, and keep their partitions."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    root = Path(os.path.commonpath([path.parent for path in whole]))
    while _PARTITION.fullmatch(root.name):
        root = root.parent
    return [path.relative_to(root) for path in whole]
