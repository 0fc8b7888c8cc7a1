"""Dates in their common spellings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_outliers.base.batches import batches
from polars_outliers.base.columns import col
from polars_outliers.io.text.numbers import filled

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
_BATCH_CELLS = 2**19  # About 20 MB of dates.
_MIN_BATCH_ROWS = 2**12  # With fewer, the queries take longer than the dates.
_PROBED_ROWS = 2**15  # Enough for the hours of a year to repeat, in any order.


@dataclass(frozen=True)
class Spelling:
    """The formats in which a column's dates are written, the commonest first."""

    formats: tuple[str, ...]

    @property
    def order(self) -> str | None:
        """Which of day and month comes first, where the digits alone don't tell."""
        orders = {"%d.%m": "day-first", "%m.%d": "month-first", "%y.%m": "year-first"}
        # Between dots the day is first, whatever the other cells do.
        for form in sorted(self.formats, key=lambda form: form.startswith("%d.")):
            for start, order in orders.items():
                if re.match(start, form):
                    return order
        return None

    def parse(self, cells: pl.Expr) -> pl.Expr:
        """Read filled cells, with null for those that don't fit."""
        # Two digits stand for a year near ours, so any other is written with four.
        formats = sorted(self.formats, key=lambda form: "%y" not in form)
        formats = list(dict.fromkeys(formats + [form.replace("%y", "%Y") for form in formats]))
        if not any(re.search("%[HITRs]", form) for form in formats):
            return pl.coalesce(cells.str.to_date(form, strict=False) for form in formats)
        # A time with no offset among times that have one is unknown, and so stays unread.
        zoned = [form for form in formats if form.endswith("z")]
        nanoseconds = any("%.9f" in form for form in self.formats)
        return pl.coalesce(
            cells.str.to_datetime(
                form.replace("%.9f", "%.f"), time_unit="ns" if nanoseconds else "us", strict=False
            )
            for form in zoned or formats
        )

    def write(self, values: pl.Series) -> pl.Series:
        """Spell dates as the column does, with as much of the time as they need."""
        form = max(self.formats, key=len).replace("%#z", "%:z").replace("%.9f", "%.f")
        form = form.replace("%B", "%b")

        def spell(form: str) -> pl.Series:
            is_near = values.dt.year().is_between(1970, 2068).fill_null(True)
            in_full = values.dt.to_string(form.replace("%y", "%Y"))
            return values.dt.to_string(form).zip_with(is_near, in_full)

        if "%M" not in form or "%S" in form:
            return spell(form)
        is_exact = (values.dt.truncate("1m") == values).fill_null(True)
        return spell(form).zip_with(is_exact, spell(form.replace("%M", "%M:%S%.f")))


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
    """Return the ways to read a column, judging by some filled cells. There may be none."""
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

    def turned(pattern: str, order: str) -> Spelling:
        return Spelling(tuple(re.sub(pattern, order, form) for form in day_first.formats))

    is_dotted = day_first.order and not any(re.match("%d[-/]%m", f) for f in day_first.formats)
    ways = [day_first, turned("^%d(.)%m" if is_dotted else "^%d([-/])%m", r"%m\1%d")]
    year_first = turned("^%d(.)%m.%y", r"%y\1%m\1%d")
    if chosen := [each for each in (*ways, year_first) if each.order == dates]:
        return chosen[:1]
    is_short = year_first != day_first and cells.str.contains(r"^\d\d\D").all()
    return [*ways, year_first] if is_short else ways


class Verdict(NamedTuple):
    """A column's best spelling, the cells to parse by it, and those that cast doubt, if any do."""

    spelling: Spelling
    cells: pl.Expr
    misfits: pl.Expr | None = None
    rivals: Sequence[Spelling] = ()  # If there are several, they fit too and give other days.


def weigh(
    cells: pl.LazyFrame, columns: Mapping[str, Sequence[Spelling]], missing: Sequence[str]
) -> dict[str, Verdict]:
    """Try each column's spellings on all of its cells, in two passes for all the columns."""
    if not columns:
        return {}
    # Most columns have one spelling and no padding, which spares them the stripping.
    single = {name: own[0] for name, own in columns.items() if len(own) == 1 and not missing}
    found = {name: Verdict(single[name], col(name)) for name in _fitting(cells, single)}

    texts = {name: filled(col(name), missing) for name in columns.keys() - found.keys()}
    trials = cells.select(
        pl.concat_list(_trial(cell, way) for way in columns[name]).alias(name)
        for name, cell in texts.items()
    )
    for series in trials.collect():
        cell, tried = texts[series.name], dict(zip(columns[series.name], series[0], strict=True))
        best = min(tried, key=lambda way: tried[way]["misfits"])
        if tried[best]["misfits"]:
            found[series.name] = Verdict(
                best, cell, cell.is_not_null() & best.parse(cell).is_null()
            )
            continue
        rivals = {tried[best]["digest"]: best}
        for way, trial in tried.items():
            # Nobody writes the month first between dots. Nearly any 24/03/10 reads from either end,
            # which is a real doubt only if the dates lie closer together with the year first.
            is_dotted = all(form.startswith(("%m.", "%Y")) for form in way.formats)
            is_far = way.order == "year-first" and trial["span"] > tried[best]["span"]
            if not (trial["misfits"] or is_dotted or is_far):
                rivals.setdefault(trial["digest"], way)
        found[series.name] = Verdict(best, cell, rivals=list(rivals.values()))
    return found


def _fitting(cells: pl.LazyFrame, ways: Mapping[str, Spelling]) -> list[str]:
    """Give the columns in which every cell fits. Dates that repeat are tried once in a batch."""
    misfits: set[str] = set()
    max_rows = max(_BATCH_CELLS // max(len(ways), 1), _MIN_BATCH_ROWS)
    for batch in batches(cells.select(map(col, ways)), max_rows) if ways else ():
        tests = []
        for name, way in ways.items():
            firsts = batch.rows[name].alias("").head(_PROBED_ROWS)
            cell = col(name).unique() if 2 * firsts.n_unique() < len(firsts) else col(name)
            tests.append((way.parse(cell).count() == cell.count()).alias(name))
        misfits.update(each.name for each in batch.rows.select(tests) if not each.item())
    return [name for name in ways if name not in misfits]


def _trial(cell: pl.Expr, way: Spelling) -> pl.Expr:
    """Count the cells that don't fit a spelling, and sum up the days that it gives."""
    days = way.parse(cell).cast(pl.Date).to_physical()
    return pl.struct(
        misfits=cell.count() - days.count(),
        span=(days.max() - days.min()).fill_null(0),
        digest=(days.hash() ^ cell.hash()).mod(2**24).sum(),
    )
