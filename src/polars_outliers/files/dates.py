"""Dates in their common spellings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.files.numbers import filled

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
_TIME = r"(?:(?P<gap>T|,? )(?P<time>\d\d?:\d\d)(?P<seconds>:\d\d(?:\.\d+)?)?"
_TIME += r"(?P<half> ?[AaPp][Mm])?(?P<zone> ?(?:Z|[+-]\d\d(?::?\d\d)?))?)?"
_DAYS = {
    "%Y{s}%m{s}%d": r"\d{4}(?P<s>[-/.])\d\d?(?P=s)\d\d?",
    "%d{s}%m{s}%Y": r"\d\d?(?P<s>[-/.])\d\d?(?P=s)\d{4}",
    "%d{s}%m{s}%y": r"(?:\d\d?(?=/)|\d\d(?=.\d\d))(?P<s>[-/.])\d\d?(?P=s)\d\d",
    "%d{s}%B{s}%Y": rf"\d\d?(?P<s>[-/ ]?){_MONTH}(?P=s)\d{{4}}",
    "%d{s}%B{s}%y": rf"\d\d?(?P<s>[-/ ]){_MONTH}(?P=s)\d\d",
    "%B %d{s}%Y": rf"{_MONTH} \d\d?(?P<s>,? )\d{{4}}",
}
_SHAPES = {form: re.compile(day + _TIME) for form, day in _DAYS.items()}
_SAMPLE = 200  # Distinct cells whose spellings are taken to be those of the column.


@dataclass(frozen=True)
class Spelling:
    """The formats in which a column's dates are written, the commonest first."""

    formats: tuple[str, ...]

    @property
    def order(self) -> str | None:
        """Which of day and month comes first, where the digits alone don't tell."""
        for form in self.formats:
            if re.match("%d.%m|%m.%d", form):
                return "day-first" if form.startswith("%d") else "month-first"
        return None

    def parse(self, cells: pl.Expr) -> pl.Expr:
        """Read filled cells, with null for those that don't fit."""
        if not any(re.search("%[HITRs]", form) for form in self.formats):
            return pl.coalesce(cells.str.to_date(form, strict=False) for form in self.formats)
        # A time with no offset among times that have one is unknown, and so stays unread.
        zoned = [form for form in self.formats if form.endswith("z")]
        nanoseconds = any("%.9f" in form for form in self.formats)
        return pl.coalesce(
            cells.str.to_datetime(
                form.replace("%.9f", "%.f"), time_unit="ns" if nanoseconds else "us", strict=False
            )
            for form in zoned or self.formats
        )

    def write(self, value: date) -> str:
        """Spell a date as the column does, with as much of the time as it needs."""
        form = max(self.formats, key=len).replace("%#z", "%:z").replace("%.9f", "%.f")
        if getattr(value, "second", 0) and "%S" not in form:
            form = form.replace("%M", "%M:%S%.f")
        return str(pl.Series([value]).dt.to_string(form.replace("%B", "%b")).item())


def format_of(cell: str) -> str | None:
    """Return the format of one cell, day first if in doubt, or None if it is no date."""
    for form, shape in _SHAPES.items():
        if match := shape.fullmatch(cell):
            form = form.format(s=match["s"])
            if match["time"]:
                form += match["gap"] + ("%I:%M" if match["half"] else "%H:%M")
                if seconds := match["seconds"]:
                    form += ":%S%.9f" if len(seconds) > len(":00.000000") else ":%S%.f"
                for part, code in (match["half"], "%p"), (match["zone"], "%#z"):
                    form += (" " * part.startswith(" ") + code) if part else ""
            return form
    return None


def spellings(sample: pl.Series, dates: str | None) -> list[Spelling]:
    """Return the ways to read a column, judging by some filled cells: none, one or two."""
    cells = sample.drop_nulls().unique(maintain_order=True).head(_SAMPLE)
    if dates and "%" in dates:
        given = Spelling((dates,))
        if 2 * pl.select(given.parse(pl.lit(cells))).to_series().count() > len(cells):
            return [given]
    found = [form for form in map(format_of, cells) if form]
    if not found or 2 * len(found) < len(cells):
        return []
    day_first = Spelling(tuple(sorted(dict.fromkeys(found), key=found.count, reverse=True)))
    if day_first.order is None:
        return [day_first]
    month_first = Spelling(tuple(re.sub("^%d(.)%m", r"%m\1%d", f) for f in day_first.formats))
    both = [day_first, month_first]
    return [each for each in both if each.order == dates] or both


class Verdict(NamedTuple):
    """A column's best spelling, the cells to parse by it, and those that cast doubt, if any do."""

    spelling: Spelling
    cells: pl.Expr
    misfits: pl.Expr | None = None
    unclear: pl.Expr | None = None  # These read either way, as different days.


def weigh(
    cells: pl.LazyFrame, columns: Mapping[str, Sequence[Spelling]], missing: Sequence[str]
) -> dict[str, Verdict]:
    """Try each column's spellings on all of its cells, in two passes for all the columns."""
    # Most columns have one spelling and no padding, which spares them the stripping.
    single = {name: own[0] for name, own in columns.items() if len(own) == 1 and not missing}
    fit = cells.select(
        (col(name).is_null() | spelling.parse(col(name)).is_not_null()).all().alias(name)
        for name, spelling in single.items()
    )
    found = {s.name: Verdict(single[s.name], col(s.name)) for s in fit.collect() if s.item()}

    tests: dict[str, list[pl.Expr]] = {}
    for name in columns.keys() - found.keys():
        cell = filled(col(name), missing)
        parsed = [spelling.parse(cell) for spelling in columns[name]]
        differ = parsed[0] != parsed[1] if len(parsed) > 1 else pl.lit(False)
        tests[name] = [*(cell.is_not_null() & each.is_null() for each in parsed), differ]
    counts = cells.select(
        pl.concat_list(test.sum() for test in own).alias(name) for name, own in tests.items()
    )
    for series in counts.collect():
        name, (*failures, differing) = series.name, series[0]
        best = failures.index(min(failures))
        # Nobody writes the month first between dots.
        is_open = not any(failures) and not columns[name][0].formats[0].startswith("%d.")
        found[name] = Verdict(
            columns[name][best],
            filled(col(name), missing),
            misfits=tests[name][best] if failures[best] else None,
            unclear=tests[name][-1] if is_open and differing else None,
        )
    return found
