"""Deciding what each text column holds. Every cell has a say, and doubt is never guessed away."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.files import dates, numbers
from polars_outliers.files.numbers import Census
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.sheet import FILE, LINE, Sheet

_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 100_000
_MOST_STRAYS = 20  # More kinds of word than anyone would list as missing.


@dataclass(frozen=True)
class Needs:
    """What a job asks of the columns, by their exact names."""

    values: Collection[str] = ()  # These must be numbers or dates.
    text: Collection[str] = ()  # These must stay text.
    spared: Collection[str] = ()  # Keys and labels, which serve as text if they won't read.
    every_number: bool = False  # Any other column that is mostly numbers must read too.


@dataclass(frozen=True)
class Reading:
    """How a text column becomes values, and how a new value is written among them."""

    values: pl.Expr
    mark: str = "."
    spelling: dates.Spelling | None = None
    note: str | None = None  # On how the file was read.
    left_out: str | None = None  # Why a column that looks like numbers stays text.


def settle(
    cells: pl.LazyFrame,
    sheets: Sequence[Sheet],
    kin: Sheet,
    options: ReadOptions,
    needs: Needs,
    floats: Mapping[str, str],
) -> dict[str, Reading]:
    """Choose a reading for each text column of `cells`, which come from files like `kin`.

    `floats` are the columns that were parsed with the files, each with its decimal mark.
    """
    parsed = {
        name: Reading(col(name).fill_nan(None), mark, note="decimal comma" * (mark == ","))
        for name, mark in floats.items()
    }
    return parsed | _Settler(cells, sheets, kin, options, needs, floats.values()).readings()


class _Settler:
    def __init__(
        self,
        cells: pl.LazyFrame,
        sheets: Sequence[Sheet],
        kin: Sheet,
        options: ReadOptions,
        needs: Needs,
        marks: Iterable[str],
    ) -> None:
        self.cells, self.sheets, self.kin = cells, sheets, kin
        self.options, self.needs = options, needs
        schema = cells.collect_schema()
        self.names = [name for name, dtype in schema.items() if dtype == pl.String]
        if kin.is_typed and not needs.every_number:
            self.names = [name for name in self.names if name in needs.values]
        height = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // max(len(self.names), 1), 10))
        sample = cells.select(pl.selectors.by_name(self.names)).head(height).collect()
        self.census = numbers.take_census(sample.lazy(), self.names, options.missing)
        # A query costs time in step with the table's width, so none is made for a lone column.
        self.sample = {series.name: series for series in sample}
        self.spellings: dict[str, list[dates.Spelling]] = {}
        unsampled = [name for name, seen in self.census.items() if not seen.filled]
        self.casts: dict[str, pl.Expr] = {}
        is_whole = sample.height < height
        if not is_whole and not kin.is_typed:
            self.census |= numbers.take_census(cells, self._unproven(), options.missing)
        elif not is_whole:
            named = [name for name in self.names if name in needs.values]
            self.census |= numbers.take_census(cells, named, options.missing)
        self._sample_late([name for name in unsampled if self.census[name].filled])
        self.marks = {each.mark for each in self.census.values() if each.is_numeric} - {None}
        self.marks.update(marks)

    def readings(self) -> dict[str, Reading]:
        return {name: self._read(name) for name in self.names}

    def _in_sample(self, name: str, expression: pl.Expr) -> pl.Series:
        return self.sample[name].to_frame().select(expression).to_series()

    def _sample_late(self, late: list[str]) -> None:
        """Sample anew the columns whose first values lie below the sample."""
        firsts = (self._filled(n).drop_nulls().head(_SAMPLE_ROWS).implode().alias(n) for n in late)
        for lists in self.cells.select(firsts).collect():
            self.sample[lists.name] = lists[0].alias(lists.name)
            self.spellings.pop(lists.name, None)

    def _filled(self, name: str) -> pl.Expr:
        return numbers.filled(col(name), self.options.missing)

    def _unproven(self) -> list[str]:
        """Return the columns for which a quick test of all cells doesn't bear out the sample.

        A census costs many patterns a cell. Simple numbers and plain text get by with one test.
        """
        tests, casts = {}, {}
        for name, seen in self.census.items():
            cell = col(name)
            is_missing = cell.is_null() | cell.is_in([*numbers.MISSING, *self.options.missing])
            if name in self.needs.text or self._spellings(name):
                tests[name] = pl.lit(True)
            elif seen.filled and not (seen.numbers or seen.booleans or name in self.needs.values):
                # Where the sample allows it, a comparison does the work of the slower pattern.
                is_word = cell.is_between(pl.lit("A"), pl.lit("{"), "left")
                if not self._in_sample(name, is_word | is_missing).all():
                    is_word = ~cell.str.contains(numbers.ROUGHLY)
                tests[name] = 2 * (is_word & ~is_missing).sum() > (~is_missing).sum()
            elif (cast := self._simple_cast(name)) is not None:
                casts[name] = cast
                tests[name] = (cast.is_not_null() | is_missing).all()
        proven = self.cells.select(test.alias(name) for name, test in tests.items()).collect()
        self.casts = {name: cast for name, cast in casts.items() if proven[name].all()}
        return [name for name in self.names if name not in tests or not proven[name].all()]

    def _simple_cast(self, name: str) -> pl.Expr | None:
        """Read cells that are like the sample's, if those are simple, and give null for others."""
        seen, cell = self.census[name], col(name)
        if not seen.filled or seen.numbers < seen.filled or seen.codes:
            return None
        if any(map(numbers.is_number, self.options.missing)):
            return None
        if seen.plain == seen.whole_by_point == seen.filled:
            return pl.when(~numbers.may_be_code(cell)).then(cell.cast(pl.Int64, strict=False))
        if seen.mark is None or self.options.decimal not in (None, seen.mark):
            return None
        whole = seen.whole_by_point if seen.mark == "." else seen.whole_by_comma
        if whole == seen.filled:
            return None
        if seen.mark == ",":
            has_point = cell.str.contains(".", literal=True)
            cell = pl.when(~has_point).then(cell.str.replace(",", ".", literal=True))
        return cell.cast(pl.Float64, strict=False).fill_nan(None)

    def _spellings(self, name: str) -> list[dates.Spelling]:
        if self.census[name].is_numeric and "%" not in (self.options.dates or ""):
            return []
        if name not in self.spellings:
            sample = self._in_sample(name, self._filled(name))
            self.spellings[name] = dates.spellings(sample, self.options.dates)
        return self.spellings[name]

    def _text(self, name: str, left_out: str | None = None) -> Reading:
        # JSON's quotes make its padding deliberate, but in a key it would still split a group.
        if self.kin.is_typed or (self.kin.format == "jsonl" and name not in self.needs.spared):
            return Reading(col(name), left_out=left_out)
        return Reading(col(name).str.strip_chars().replace("", None), left_out=left_out)

    def _read(self, name: str) -> Reading:
        seen, is_named = self.census[name], name in self.needs.values
        if name in self.needs.text:
            return self._text(name)
        if self.kin.is_typed and not is_named:
            return self._text(name, "numbers stored as text" if seen.is_numeric else None)
        if seen.filled and seen.booleans == seen.filled and self.kin.format != "jsonl":
            return Reading(self._filled(name).str.to_lowercase() == "true")
        is_due = is_named
        try:
            if name in self._dates:
                return self._read_dates(name)
            if seen.is_numeric and seen.codes and not is_named:
                return self._text(name, "codes, with leading zeros or very many digits")
            if seen.is_numeric and not is_named and self._has_many_words(name):
                return self._text(name, "a mix of numbers and many words")
            if seen.is_numeric or is_named:
                is_due = is_named or (self.needs.every_number and name not in self.needs.spared)
                return self._read_numbers(name, seen)
        except _Doubt as doubt:
            if is_due:
                raise self._error(name, doubt) from None
            return self._text(name)
        has_units = seen.with_unit and 2 * (seen.with_unit + seen.numbers) > seen.filled
        return self._text(name, "numbers with a unit beside them" if has_units else None)

    def _has_many_words(self, name: str) -> bool:
        """Tell a column such as ticket numbers, in which words are no strays."""
        seen, cell = self.census[name], self._filled(name)
        if 10 * (seen.filled - seen.numbers) < seen.filled:
            return False
        words = cell.filter(~numbers.fits(cell, ".") & ~numbers.fits(cell, ","))
        return self._in_sample(name, words).n_unique() > _MOST_STRAYS

    def _read_numbers(self, name: str, seen: Census) -> Reading:
        cell = self._filled(name)
        mark = self.options.decimal or self._mark(seen)
        if mark is None:
            either = f"{self.options.mend('decimal', '.')} or {self.options.mend('decimal', ',')}"
            raise _Doubt(
                numbers.is_ambiguous(cell),
                f"may have a decimal mark or a thousands separator. Pass {either}",
            )
        misfits = seen.only_comma if mark == "." else seen.only_point
        if misfits or seen.numbers < seen.filled:
            kind = "point" if mark == "." else "comma"
            under = f" with a decimal {kind}" if seen.numbers == seen.filled else ""
            raise _Doubt(~numbers.fits(cell, mark), f"is not a number{under}", is_stray=True)
        if seen.symbols > 1:
            signs = numbers.symbol(cell)
            raise _Doubt(
                signs != signs.drop_nulls().first(), "has another unit than those above it", True
            )
        whole = seen.whole_by_point if mark == "." else seen.whole_by_comma
        dtype = pl.Int64() if seen.filled and whole == seen.filled else pl.Float64()
        if dtype == pl.Int64 and seen.huge:
            dtype = pl.Float64()
        if name in self.casts:
            return Reading(self.casts[name], mark, note="decimal comma" * bool(seen.only_comma))
        if seen.plain == seen.filled and (mark == "." or not seen.ambiguous):
            return Reading(cell.cast(dtype), mark)
        note = "decimal comma" if mark == "," else None
        if mark == "." and (seen.ambiguous_comma or seen.only_point):
            note = "decimal point"
        return Reading(numbers.parse(cell, mark, dtype), mark, note=note)

    def _mark(self, seen: Census) -> str | None:
        """Return the decimal mark, or None if the values depend on it and nothing tells."""
        of_file = next(iter(self.marks)) if len(self.marks) == 1 else None
        if seen.mark:
            # One slip such as 1,23 among many like 1,234 doesn't outweigh the other columns.
            is_slight = 20 * (seen.only_point + seen.only_comma) < seen.ambiguous
            is_contested = len(self.marks) > 1 and seen.mark == ","
            return None if is_slight and is_contested else seen.mark
        separator = self.kin.dialect.separator if self.kin.dialect else ","
        if not seen.ambiguous:
            return of_file or "."
        if not seen.ambiguous_comma:
            # 1.234 is what every program writes, so only a sign of decimal commas casts doubt.
            if separator == ",":
                return None if "," in self.marks and self.kin.format != "xlsx" else of_file or "."
            if not self.marks and separator != ";" and seen.ambiguous == seen.numbers:
                return "."
        return of_file

    @cached_property
    def _dates(self) -> dict[str, dates.Verdict]:
        names = [name for name in self.names if name not in self.needs.text]
        if self.kin.is_typed:
            names = [name for name in names if name in self.needs.values]
        spelled = {name: found for name in names if (found := self._spellings(name))}
        return dates.weigh(self.cells, spelled, self.options.missing)

    def _read_dates(self, name: str) -> Reading:
        spelling, cell, misfits, unclear = self._dates[name]
        if misfits is not None:
            raise _Doubt(misfits, "is not a date like the others", is_stray=True)
        if unclear is not None:
            orders = (self.options.mend("dates", each.order) for each in self._spellings(name))
            raise _Doubt(
                unclear, f"may have the day or the month first. Pass {' or '.join(orders)}"
            )
        note = spelling.order and f"{spelling.order} dates"
        return Reading(spelling.parse(cell), spelling=spelling, note=note)

    def _error(self, name: str, doubt: "_Doubt") -> OutlierError:
        """Name the first cell in doubt, and what settles it."""
        cells = self.cells.with_row_index(LINE) if self.kin.is_typed else self.cells
        found = cells.filter(doubt.cells).select(FILE, LINE, col(name)).head(1).collect()
        file, line, cell = found.row(0)
        cell = cell.strip()
        place = f"{self.sheets[file].path}, {'row' if self.kin.is_typed else 'line'} {line}"
        message = f"{place}, column {name!r}: {cell[:60]!r} {doubt.cause}"
        if doubt.is_stray and not self.census[name].numbers and not self._spellings(name):
            message += ", and nor is any other cell there. Name a column of numbers or dates"
        elif doubt.is_stray:
            message += f". Correct it, or pass {self.options.mend('missing', cell[:60])} to read "
            message += "it as missing"
            if name not in self.needs.values:
                message += f", or {self.options.mend('text', name)} to keep the column as text"
        return OutlierError(message)


class _Doubt(Exception):
    """Some cells of a column can't be read with certainty."""

    def __init__(self, cells: pl.Expr, cause: str, is_stray: bool = False) -> None:
        self.cells, self.cause, self.is_stray = cells, cause, is_stray
