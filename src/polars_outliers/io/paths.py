"""From what the user typed to files: globs, folders, formats and Hive partitions."""

import glob
import heapq
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path, PurePath
from urllib.parse import unquote

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Address, Place, Stamp, each, place, stamp_of

FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc",
    ".arrows": "ipc",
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
# Tables whose log alone tells which files are current: the log's folder, and how its files end.
_LOGS = {
    "_delta_log": ("a Delta", ("",)),
    ".hoodie": ("a Hudi", ("",)),
    "metadata": ("an Iceberg", (".metadata.json", ".metadata.json.gz")),
}


@dataclass(frozen=True)
class InputFile:
    """An input file, and how it stood when the run began."""

    path: Place
    name: PurePath  # From the folder that the inputs share. Its output has this name too.
    stamp: Stamp

    @property
    def size(self) -> int:
        """The file's length in bytes."""
        return self.stamp.size

    @cached_property
    def partition(self) -> dict[str, str | None]:
        """The columns that the `key=value` folders in its name give to the file."""
        pairs = filter(None, map(_PARTITION.fullmatch, self.name.parts[:-1]))
        null = "__HIVE_DEFAULT_PARTITION__"
        return {unquote(pair[1]): None if pair[2] == null else unquote(pair[2]) for pair in pairs}


def check_unchanged(sources: Sequence[InputFile]) -> None:
    """Refuse to go on if passes over the files may have seen different rows."""
    paths = [source.path for source in sources]
    for source, stamp in zip(sources, each(stamp_of, paths), strict=True):
        if stamp != source.stamp:
            raise OutlierError(
                f"{source.path} changed during the run: try again once it is complete"
            )


def is_gzipped(path: Place) -> bool:
    """Tell whether the name ends in `.gz`."""
    return path.suffix.lower() == ".gz"


def format_of(path: Place) -> str | None:
    """Return the format that a file's name stands for."""
    return FORMATS.get(os.path.splitext(path.name.lower().removesuffix(".gz"))[1])


def real_paths(paths: Iterable[Place]) -> Iterator[Place]:
    """Follow links, looking each folder up only once."""
    real = cache(lambda path: Path(os.path.realpath(path)))
    for path in paths:
        if isinstance(path, Path):
            path = real(path) if os.path.islink(path) else real(path.parent) / path.name
        yield path


def find_sources(
    patterns: Iterable[str | os.PathLike[str]], format: str | None = None, base: Path | None = None
) -> list[InputFile]:
    """Expand files, folders and globs, in order. A file reached twice counts once.

    With a `format`, folders give only their files of that format. Paths count from `base`.
    """
    found: dict[Place, Stamp] = {}
    tops: list[tuple[str, ...]] = []
    is_lone_file = False
    for pattern in patterns:
        typed, whole = place(pattern), place(pattern, base)
        start, files = _expand(whole, len(whole.parts) - len(typed.parts), format)
        is_lone_file = not found and start in files
        found |= files
        top = start.parent if start in files else start
        # Whoever names `sales/day=2` means its key too, unlike whoever names `run=7/data`.
        said = top.parts[len(whole.parts) - len(typed.parts) :]
        keys = len(list(takewhile(_PARTITION.fullmatch, reversed(said))))
        tops.append(_in_full(top)[: -keys or None])
    if not found:
        raise OutlierError("name at least one file to read")

    folders = {folder: _in_full(folder) for folder in {file.parent for file in found}}
    tops += folders.values()
    depths = {}  # Of the folder that the files of one drive or bucket share.
    for drive in {top[0] for top in tops}:
        levels = zip(*(top for top in tops if top[0] == drive), strict=False)
        depths[drive] = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    names = {folder: PurePath(*parts[depths[parts[0]] :]) for folder, parts in folders.items()}
    sources: dict[Place, InputFile] = {}
    for (file, stamp), real in zip(found.items(), real_paths(found), strict=True):
        source = InputFile(file, names[file.parent] / file.name, stamp)
        if real not in sources or _merit(source, real) > _merit(sources[real], real):
            sources.pop(real, None)
            sources[real] = source
    if not is_lone_file:
        _refuse_logged_tables(sources)
    return list(sources.values())


def _merit(source: InputFile, real: Place) -> tuple[int, bool]:
    """Rank the ways to one file: that with more keys, and then that without a link."""
    return len(source.partition), real.parts[-len(source.name.parts) :] == source.name.parts


def _in_full(path: Place) -> tuple[str, ...]:
    return (Path(os.path.abspath(path)) if isinstance(path, Path) else path).parts


def _expand(named: Place, literal: int, format: str | None) -> tuple[Place, dict[Place, Stamp]]:
    """Give where a pattern's wildcards start, and its files. Its first parts are `literal`."""
    try:
        stamp = stamp_of(named)
    except PermissionError:
        # A bucket may open `in/` and all below it, and refuse to say whether `in` is an object.
        if isinstance(named, Path) or not (_holds(named) or glob.has_magic(str(named))):
            raise
        stamp = None
    # In a bucket, an empty object may stand for a folder.
    if stamp and (named.is_file() if isinstance(named, Path) else stamp.size):
        return named, {named: stamp}
    if stamp and isinstance(named, Path) and not named.is_dir():
        raise OutlierError(f"{named} is not a regular file: save it first, as it is read twice")
    # A name that exists is literal, whatever brackets it holds.
    is_literal = stamp or (isinstance(named, Address) and _holds(named))
    start = named
    literal = max(literal, isinstance(named, Path) and bool(named.drive))  # As in \\?\C:.
    while not is_literal and glob.has_magic("".join(start.parts[literal:])):
        start = start.parent
    wild = named.parts[len(start.parts) :]
    candidates = _listed(start) if isinstance(start, Address) else _globbed(start, wild)
    wanted = {format} if format else set(FORMATS.values())
    files = {}
    for file, known in sorted(candidates, key=lambda candidate: candidate[0].parts):
        parts = file.parts[len(start.parts) :]
        if _matches(parts, wild, format_of(file) in wanted):
            if not (known := known or stamp_of(file)):
                raise OutlierError(f"{file} is a link to nothing")
            files[file] = known
    if not files:
        cause = f"no {format + ' files' if format else 'tables'} in it"
        raise OutlierError(f"{named}: {cause if is_literal else 'no such file'}")
    return start, files


def _matches(parts: Sequence[str], wild: Sequence[str], is_table: bool) -> bool:
    """Tell whether wildcards match a file, or a folder in which it is a visible table."""
    if not wild or not parts:
        return not wild and (not parts or (is_table and all(map(_is_visible, parts))))
    if wild[0] == "**":
        deeper = _is_visible(parts[0]) and len(parts) > 1 and _matches(parts[1:], wild, is_table)
        return deeper or _matches(parts, wild[1:], is_table)
    is_shown = _is_visible(parts[0]) or wild[0][0] == parts[0][0]
    return is_shown and fnmatchcase(parts[0], wild[0]) and _matches(parts[1:], wild[1:], is_table)


def _is_visible(name: str) -> bool:
    # Spark leaves _SUCCESS and _temporary beside its output, and Excel a ~$ lock file.
    return not name.startswith((".", "~$")) and (not name.startswith("_") or "=" in name)


def _listed(folder: Address) -> Iterator[tuple[Place, Stamp | None]]:
    objects = dict(folder.below())
    folders = {
        key for parent in {one.key.parent for one in objects} for key in (parent, *parent.parents)
    }
    return ((one, stamp) for one, stamp in objects.items() if stamp.size or one.key not in folders)


def _globbed(start: Path, wild: Sequence[str]) -> Iterator[tuple[Place, Stamp | None]]:
    """Give the files that may match. `**` is walked here, as `glob` would follow links forever."""
    fixed = os.path.join(glob.escape(str(start)), *takewhile(lambda part: part != "**", wild))
    seen = {Path(os.path.realpath(start)).parent, *Path(os.path.realpath(start)).parent.parents}
    # Each folder is entered once, by the way of most merit.
    waiting: list[tuple[int, bool, Path]] = []
    paths = list(map(Path, glob.glob(fixed)))
    while paths or waiting:
        for path in paths:
            if os.path.isdir(path):
                heapq.heappush(waiting, (-str(path).count("="), path.is_symlink(), path))
            else:
                yield path, None
        paths = []
        if waiting and (real := (folder := heapq.heappop(waiting)[2]).resolve()) not in seen:
            seen.add(real)
            paths = [folder / name for name in os.listdir(folder) if _is_visible(name)]


def _refuse_logged_tables(files: Iterable[Place]) -> None:
    """Look in every folder above the files for the log of Delta Lake, Iceberg or Hudi."""
    folders: dict[Place, None] = {}
    for folder in {file.parent for file in files}:
        while folder not in folders:
            folders[folder], folder = None, folder.parent
    # In a bucket each look costs a request, so the many partitions are passed over.
    roots = [one for one in folders if isinstance(one, Path) or "=" not in one.name]
    logs = [root / name for root in roots for name in _LOGS]
    there = each(lambda log: _holds(log, _LOGS[log.name][1]), logs)
    for log, is_there in zip(logs, there, strict=True):
        if is_there:
            raise OutlierError(
                f"{log.parent} is {_LOGS[log.name][0]} table, whose files also hold deleted rows: "
                f"read it with its own reader, and save the current rows as Parquet"
            )


def _holds(folder: Place, ending: tuple[str, ...] = ("",)) -> bool:
    """Tell whether a folder has a file whose name ends so. One closed to us has none."""
    with suppress(OSError if isinstance(folder, Path) else PermissionError):
        if isinstance(folder, Path):
            return any(name.endswith(ending) for name in os.listdir(folder))
        return any(file.name.endswith(ending) for file, _ in folder.below())
    return False
