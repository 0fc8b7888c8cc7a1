"""The options that the commands share, in groups, and what each group means to a job."""

import dataclasses
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.names import resolve, resolve_all
from polars_outliers.io.options import ReadOptions
from polars_outliers.job.guards import Guards
from polars_outliers.job.spec import FitSpec
from polars_outliers.rules import RULES, Rule
from polars_outliers.rules.codec import options_of, parse, parse_value, spelled


def flag(option: str) -> str:
    """Spell an option as it is typed."""
    return "--" + option.replace("_", "-")


class Option(NamedTuple):
    """How a parameter is shown in the help. `type` is Click's, where the annotation's won't do."""

    help: str
    metavar: str | None = None
    section: str = "Options"
    short: str | None = None
    type: Any = None


_what, _rule, _file, _guard, _size = (
    partial(Option, section=section)
    for section in ("What to judge", "Rules", "Reading files", "Guards", "Large tables")
)
ModelPath = Annotated[
    str | None, _what("Use the fences that 'fit' saved, and learn none.", "MODEL")
]
Keep = Annotated[str | None, _what("Leave rows alone where this is true.", "SQL")]
Accept = Annotated[
    list[str] | None, _what("Findings that were reviewed, and are no outliers. Repeatable.", "FILE")
]
Json = Annotated[bool, Option("Print JSON, for scripts.")]
ReportPath = Annotated[
    str | None, Option("Also write a report with plots, even if a guard stops it.", "HTML")
]
Force = Annotated[bool, Option("Replace output files that exist.")]
Names = list[str] | None


@dataclass(frozen=True)
class Choice:
    """Which columns are judged, in which groups."""

    columns: Annotated[Names, _what("Columns to judge. Repeat it, or use commas.", "NAMES")] = None
    by: Annotated[Names, _what("Keys: each group gets its own fences.", "NAMES")] = None
    order_by: Annotated[str | None, _what("The time, for windows and fills.", "NAME")] = None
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
            "iqr (the default) for what is unusual, auto for what is wrong, or "
            "mad, zscore, adjusted-iqr, esd, percentile, range, hampel, mcd, "
            "trim-fit or robust-fit. Repeat it, and the tightest fences win. A rule can have its "
            "own column and options: age=range:lower=0,upper=120",
            "RULE",
        ),
    ] = None
    log: Annotated[bool | None, _rule("Learn from the logarithms of the judged columns.")] = None
    k: Annotated[
        float | None, _rule("Spreads to a fence: 1.5 for iqr, 2.5 for auto, else 3.", "K")
    ] = None
    tail: Annotated[Literal["both", "lower", "upper"] | None, _rule("Tails to check.")] = None
    interpolation: Annotated[str | None, _rule("Of quantiles; linear by default.", "HOW")] = None
    min_rows: Annotated[int | None, _rule("Leave smaller groups unjudged.", "N")] = None
    min_spread: Annotated[float | None, _rule("A floor under the spread.", "X")] = None
    lower: Annotated[str | None, _rule("A limit of range, a share of percentile.", "X")] = None
    upper: Annotated[str | None, _rule("Likewise, for the upper tail.", "X")] = None
    window: Annotated[str | None, _rule("Of hampel: rows, or a span such as 24h.", "N")] = None
    alpha: Annotated[float | None, _rule("The error rate of esd: 0.05.", "SHARE")] = None
    on: Annotated[Names, _rule("Predictors: judge by a line, with robust-fit.", "NAMES")] = None
    trim: Annotated[float | None, _rule("Share of rows that a fit trims.", "SHARE")] = None
    rounds: Annotated[int | None, _rule("Most refits of trim-fit.", "N")] = None
    cutoff: Annotated[float | None, _rule("Of robust-fit and mcd: 3 scales.", "X")] = None
    seed: Annotated[int | None, _rule("Of robust-fit's and mcd's search.", "N")] = None


@dataclass(frozen=True)
class FileOptions:
    """Overrides for the reader."""

    format: Annotated[str | None, _file("parquet, ipc, csv, tsv, jsonl or xlsx.", "NAME")] = None
    encoding: Annotated[str | None, _file("Such as cp1251.", "NAME")] = None
    separator: Annotated[str | None, _file("One character, or 'tab'.", "CHAR")] = None
    decimal: Annotated[str | None, _file("The decimal mark: '.' or ','.", "CHAR")] = None
    dates: Annotated[str | None, _file("day-first, month-first or like %Y%m%d.", "HOW")] = None
    header: Annotated[str | None, _file("Line of names: 4, 3-4, 1+2, 0 for none.", "LINE")] = None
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
        str | None,
        _guard(
            "Exit with 1 if more rows hold an outlier: 0.05 or 5%. For clean, 50%, or 10% "
            "without --rule or --model.",
            "SHARE",
        ),
    ] = None
    max_group_outliers: Annotated[
        str | None, _guard("Or more of a group of 20 values or more. For clean, 50%.", "SHARE")
    ] = None
    max_unjudged: Annotated[
        str | None, _guard("Or more of a column's values have no fences.", "SHARE")
    ] = None
    max_missing: Annotated[str | None, _guard("Or more of a column is missing.", "SHARE")] = None
    max_absent: Annotated[
        str | None, _guard("Or the batch lacks more of the model's groups.", "SHARE")
    ] = None
    max_fallback: Annotated[
        str | None, _guard("Or more of a column is judged by all rows' fences.", "SHARE")
    ] = None
    max_drift: Annotated[
        str | None, _guard("Or a group's spread changed F-fold, or it moved F spreads.", "F")
    ] = None

    def parse(self, *, cleans: bool, chose_rule: bool = True) -> Guards:
        """Check the shares before any work is done."""
        given = {name: text for name, text in vars(self).items() if text is not None}
        limits = {
            name.removeprefix("max_"): _factor(text) if name == "max_drift" else _share(name, text)
            for name, text in given.items()
        }
        return Guards(limits, ("outliers", "group_outliers") if cleans else (), chose_rule)


def _factor(text: str) -> float:
    with suppress(ValueError):
        if 1 < (factor := float(text)) < math.inf:
            return factor
    raise OutlierError(f"--max-drift takes a factor above 1, such as 2, not {text!r}")


def _share(option: str, text: str) -> float:
    try:
        # Not a division, which would put 0.7% a rounding error below 7 rows in 1,000.
        share = float(text.strip()[:-1].strip() + "e-2" if text.strip().endswith("%") else text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise OutlierError(
            f"{flag(option)} must be a share from 0 to 1, such as 0.05 or 5%, not {text!r}"
        )
    return share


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


def fit_spec(choice: Choice, options: RuleOptions, names: Collection[str]) -> FitSpec:
    """Give each column its own rules, and those that name no column."""
    common = {key: value for key, value in vars(options).items() if value is not None}
    common.pop("rule", None)
    common |= {key: parse_value(common[key]) for key in {"lower", "upper", "window"} & set(common)}
    if options.on:
        common["on"] = resolve_all(options.on, names)
    if options.on and options.trim is not None and not options.rule:
        raise OutlierError(
            "--on with --trim needs a rule: --rule robust-fit flags only the rows that are far "
            "from the line, and --rule trim-fit always flags that share"
        )
    specs = [
        parse(each, partial(resolve, names=names))
        for text in options.rule or ()
        for each in ([text] if re.search("[:=]", text) else text.split(","))
    ]
    columns = resolve_all(choice.columns, names)
    own = [spec.column for spec in specs]
    if not specs or (None not in own and not set(columns) <= set(own)):
        default = parse("robust-fit" if options.on else "iqr")
        specs += [default._replace(column=name) for name in columns if name not in own] or [default]

    rules: dict[str | None, list[Rule]] = {name: [] for name in (*columns, None)}
    unused = set(common)
    for column, kind, given in specs:
        taken = {key: value for key, value in common.items() if key in options_of(kind)}
        unused -= set(taken)
        for key, field in options_of(kind).items():
            if field.default is dataclasses.MISSING and key not in taken | given:
                raise OutlierError(f"the rule {spelled(kind)} needs {flag(key)}")
        rules.setdefault(column, []).append(kind(**(taken | given)))
    for key in sorted(unused):
        takers = " or ".join(spelled(kind) for kind in RULES.values() if key in options_of(kind))
        advice = (
            "add --on" if key in ("trim", "cutoff", "seed") and not options.on else "add --rule"
        )
        raise OutlierError(f"{flag(key)} is an option of {takers}: {advice}, or leave it out")

    shared = rules.pop(None)
    return FitSpec(
        {str(name): [*each, *shared] for name, each in rules.items()},
        shared,
        resolve_all(choice.by, names),
        choice.order_by and resolve(choice.order_by, names),
        choice.fallback,
    )
