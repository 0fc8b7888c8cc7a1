"""The options that the commands share, in groups."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from polars_outliers.files.options import ReadOptions


def _option(panel: str) -> Callable[..., Any]:
    def option(help: str, metavar: str | None = None) -> Any:
        return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)

    return option


_what, _rule, _file, _guard, _size = map(
    _option, ("What to judge", "Rules", "Reading files", "Guards", "Large tables")
)
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="Files, globs or folders, read as one table."),
]
ModelPath = Annotated[
    Path | None, _what("Use the fences that 'fit' saved, and learn none.", "MODEL")
]
Force = Annotated[bool, typer.Option("--force", help="Replace output files that exist.")]
Names = list[str] | None


@dataclass(frozen=True)
class Choice:
    """Which columns are judged, in which groups."""

    columns: Annotated[Names, _what("Columns to judge. Repeat it, or use commas.", "NAMES")] = None
    by: Annotated[Names, _what("Keys: each group gets its own fences.", "NAMES")] = None
    label: Annotated[Names, _what("Columns that name a row, never judged.", "NAMES")] = None
    fallback: Annotated[
        Literal["overall"] | None, _what("Judge small and unseen groups by all rows' fences.")
    ] = None


@dataclass(frozen=True)
class RuleOptions:
    """The rules. Each other field goes to every rule that has a field of that name."""

    rule: Annotated[
        Names,
        _rule(
            "iqr (the default), mad, zscore, adjusted-iqr, percentile, range, trim-fit or "
            "robust-fit. Repeat it, and the tightest fences win. A rule can have its own column "
            "and options: age=range:lower=0,upper=120",
            "RULE",
        ),
    ] = None
    k: Annotated[float | None, _rule("Spreads to a fence: 1.5 for iqr, else 3.", "K")] = None
    tail: Annotated[Literal["both", "lower", "upper"] | None, _rule("Tails to check.")] = None
    interpolation: Annotated[str | None, _rule("Of quantiles; linear by default.", "HOW")] = None
    min_rows: Annotated[int | None, _rule("Leave smaller groups unjudged.", "N")] = None
    min_spread: Annotated[float | None, _rule("A floor under the spread.", "X")] = None
    lower: Annotated[str | None, _rule("A limit of range, a share of percentile.", "X")] = None
    upper: Annotated[str | None, _rule("Likewise, for the upper tail.", "X")] = None
    on: Annotated[
        Names, _rule("Predictors: judge by a line, with robust-fit unless --trim.", "NAMES")
    ] = None
    trim: Annotated[float | None, _rule("Share of rows to trim, by trim-fit.", "SHARE")] = None
    rounds: Annotated[int | None, _rule("Most refits of trim-fit.", "N")] = None
    cutoff: Annotated[float | None, _rule("Scales to a fence of robust-fit: 3.", "X")] = None
    seed: Annotated[int | None, _rule("Of robust-fit's search.", "N")] = None


@dataclass(frozen=True)
class FileOptions:
    """Overrides for the reader."""

    format: Annotated[str | None, _file("parquet, ipc, csv, tsv, jsonl or xlsx.", "NAME")] = None
    encoding: Annotated[str | None, _file("Such as cp1251.", "NAME")] = None
    separator: Annotated[str | None, _file("One character, or 'tab'.", "CHAR")] = None
    decimal: Annotated[str | None, _file("The decimal mark: '.' or ','.", "CHAR")] = None
    dates: Annotated[str | None, _file("day-first, month-first or like %Y%m%d.", "HOW")] = None
    header: Annotated[str | None, _file("Line of the names: 4, 3-4, or 0: none.", "LINE")] = None
    footer: Annotated[int | None, _file("Rows at the end that are not data.", "N")] = None
    sheet: Annotated[str | None, _file("Which sheet of a workbook.", "NAME")] = None
    missing: Annotated[Names, _file("A word for a missing value. Repeatable.", "WORD")] = None
    text: Annotated[Names, _file("A column to keep as text. Repeatable.", "NAME")] = None

    def for_reader(self) -> ReadOptions:
        """Check the options, and put them as the reader takes them."""
        given = dataclasses.asdict(self)
        given.update(missing=tuple(self.missing or ()), text=tuple(self.text or ()))
        return ReadOptions(**given, from_command=True)


@dataclass(frozen=True)
class GuardOptions:
    """When to stop rather than go on."""

    max_outliers: Annotated[
        str | None, _guard("Exit with 1 if more rows hold an outlier: 0.05 or 5%.", "SHARE")
    ] = None
    max_unjudged: Annotated[
        str | None, _guard("Exit with 1 if more of a column's values have no fences.", "SHARE")
    ] = None


@dataclass(frozen=True)
class Resources:
    """Where the work is done."""

    memory: Annotated[
        str | None,
        _size("Read in passes within this budget, such as 512MiB. Chosen when needed.", "SIZE"),
    ] = None
    scheduler: Annotated[
        str | None, _size("Work on this Dask cluster, from Parquet files.", "ADDRESS")
    ] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options, and gather them again."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation
        for name, each in parameters.items()
        if dataclasses.is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    flat = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for each in (fields[name].values() if name in groups else [parameter])
    ]
    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered
