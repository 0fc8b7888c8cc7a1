"""Deciding what each text column holds. Every cell has a say, and doubt is never guessed away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Place
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.raw import FILE, LINE, Needs, RawTable
from polars_outliers.io.text import dates, layout, numbers
from polars_outliers.io.text.columns import Types
from polars_outliers.io.text.numbers import Census

_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 100_000
_MAX_OFFERED_WORDS = 5  # Words that one message offers to read as missing.
_MARGIN = 20  # Lines at either end of a table in which a word may belong to its header or notes.
_EXPLAINED = 5  # Unjudged columns whose first bad cell is looked up, at a pass each.


@dataclass(frozen=True)
class ColumnParser:
    """How a text column becomes values, and how a new value is written among them."""

    values: pl.Expr
    decimal_mark: str = "."
    spellings: Mapping[Place, dates.Spelling] = field(default_factory=dict)  # Of dates, by file.
    note: str | None = None  # On how the file was read.
    left_out: str | None = None  # Why a column that looks like numbers stays text.
    stored: pl.Expr | None = None  # The values with those that stand for missing ones, if any may.


def infer_types(
    cells: pl.LazyFrame,
    raw_tables: Sequence[RawTable],
    like: RawTable,
    options: ReadOptions,
    needs: Needs,
    types: Types,
) -> dict[str, ColumnParser]:
    """Choose a parser for each text column of `cells`, which come from files of the kind of `like`.

    `types` says which columns were already parsed with the files.
    """
    parsed = {
        name: ColumnParser(
            col(name), types.decimal_mark, note="decimal comma" * (types.decimal_mark == ",")
        )
        for name in types.floats
    }
    parsers = parsed | _Inference(cells, raw_tables, like, options, needs, types).parsers()
    if options.missing:
        typed = cells.with_columns(each.values.alias(name) for name, each in parsers.items())
        before = cells.collect_schema()
        for name, dtype in typed.drop(FILE, LINE, strict=False).collect_schema().items():
            parser = parsers.get(name, ColumnParser(col(name)))
            if (
                values := numbers.without(stored := parser.values, dtype, options.missing)
            ) is not None:
                if before[name] == pl.String:
                    stored = stored.fill_null(numbers.sentinels(col(name), dtype, options.missing))
                parsers[name] = replace(parser, values=values, stored=stored)
    return parsers


class _Inference:
    def __init__(
        self,
        cells: pl.LazyFrame,
        raw_tables: Sequence[RawTable],
        like: RawTable,
        options: ReadOptions,
        needs: Needs,
        types: Types,
    ) -> None:
        self.cells, self.raw_tables, self.like = cells, raw_tables, like
        self.options, self.needs, self.trimmed = options, needs, types.trimmed
        schema = cells.collect_schema()
        self.names = [name for name, dtype in schema.items() if dtype == pl.String]
        if like.is_typed and not needs.every_number:
            self.names = [name for name in self.names if name in needs.values]
        self.explained = 0
        height = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // max(len(self.names), 1), 10))
        sample = cells.select(pl.selectors.by_name(self.names)).head(height).collect()
        self.census = numbers.take_census(sample.lazy(), self.names, options.missing)
        # A query costs time in step with the table's width, so none is made for a lone column.
        self.sample = {series.name: series for series in sample}
        self.spellings: dict[str, list[dates.Spelling]] = {}
        self.casts: dict[str, pl.Expr] = {}
        self.is_sampled = sample.height == height
        others = []
        if needs.only_named and like.text:
            named = {*needs.values, *needs.keys, *needs.text}
            named.update(name for name in self.names if needs.merges and self._has_date_order(name))
            others = [name for name in self.names if name not in named]
            self.names = [name for name in self.names if name in named]
        self._count(self.names)
        # Other columns matter only as witnesses to the decimal mark.
        if any(self.census[name].needs_witness for name in self.names):
            self._count(others)
        self.decimal_marks = {
            each.decimal_mark for each in self.census.values() if each.is_numeric
        } - {None}
        self.decimal_marks.update([types.decimal_mark] if types.floats else [])

    def _count(self, names: Sequence[str]) -> None:
        """Take the census of all cells of some columns, where their samples leave a doubt."""
        unsampled = [name for name in names if not self.census[name].filled]
        if self.is_sampled:
            named = [name for name in names if name in self.needs.values]
            counted = named if self.like.is_typed else self._unproven(names)
            self.census |= numbers.take_census(self.cells, counted, self.options.missing)
        if late := [name for name in unsampled if self.census[name].filled]:
            self._sample_late(late)

    def parsers(self) -> dict[str, ColumnParser]:
        return {name: self._read(name) for name in self.names}

    def _in_sample(self, name: str, expression: pl.Expr) -> pl.Series:
        # A series' own methods would take a name such as ^a$ for a pattern.
        return self.sample[name].to_frame().select(expression).to_series().alias("")

    def _sample_late(self, late: list[str]) -> None:
        """Sample anew the columns whose first values lie below the sample."""
        firsts = (self._filled(n).drop_nulls().head(_SAMPLE_ROWS).implode().alias(n) for n in late)
        for lists in self.cells.select(firsts).collect():
            self.sample[lists.name] = lists[0].alias(lists.name)
            self.spellings.pop(lists.name, None)

    def _filled(self, name: str) -> pl.Expr:
        return numbers.filled(col(name), self.options.missing)

    def _unproven(self, names: Sequence[str]) -> list[str]:
        """Return the columns for which a quick test of all cells doesn't bear out the sample.

        A census costs many patterns a cell. Simple numbers and plain text get by with one test.
        """
        tests, casts, unproven = {}, {}, []
        for name in names:
            seen, cell = self.census[name], col(name)
            is_missing = cell.is_null() | cell.is_in([*numbers.MISSING, *self.options.missing])
            if name in self.needs.text or self._spellings(name):
                continue
            if seen.filled and not (seen.numbers or seen.booleans or name in self.needs.values):
                if name in self.needs.keys:
                    continue  # One word is enough to make a key text.
                # Where the sample allows it, a comparison does the work of the slower pattern.
                is_word = cell.is_between(pl.lit("A"), pl.lit("{"), "left")
                if not self._in_sample(name, is_word | is_missing).all():
                    is_word = ~cell.str.contains(numbers.ROUGHLY)
                tests[name] = 2 * (is_word & ~is_missing).sum() > (~is_missing).sum()
            elif (cast := self._simple_cast(name)) is not None:
                casts[name] = cast
                tests[name] = (cast.is_not_null() | is_missing).all()
                if seen.decimal_mark:
                    tests[name] &= ~numbers.may_be_long(cast).any()
            else:
                unproven.append(name)
        if tests:
            proven = self.cells.select(test.alias(name) for name, test in tests.items()).collect()
            self.casts |= {name: cast for name, cast in casts.items() if proven[name].all()}
            unproven += (name for name in tests if not proven[name].all())
        return unproven

    def _simple_cast(self, name: str) -> pl.Expr | None:
        """Read cells that are like the sample's, if those are simple, and give null for others."""
        seen, cell = self.census[name], col(name)
        if not seen.filled or seen.numbers < seen.filled or seen.codes:
            return None
        if seen.plain == seen.whole_by_point == seen.filled:
            return pl.when(~numbers.may_be_code(cell)).then(cell.cast(pl.Int64, strict=False))
        if seen.decimal_mark is None or self.options.decimal not in (None, seen.decimal_mark):
            return None
        whole = seen.whole_by_point if seen.decimal_mark == "." else seen.whole_by_comma
        if whole == seen.filled:
            return None
        if seen.decimal_mark == ",":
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

    def _has_date_order(self, name: str) -> bool:
        """Tell whether a column may hold dates that only a convention makes clear."""
        return not self.census[name].filled or any(way.order for way in self._spellings(name))

    def _text(self, name: str, left_out: str | None = None) -> ColumnParser:
        # JSON's quotes make its padding deliberate, but in a key it would still split a group.
        is_meant = self.like.is_typed or (
            self.like.format == "jsonl" and name not in self.needs.keys
        )
        if is_meant or name in self.trimmed:
            return ColumnParser(col(name), left_out=left_out)
        return ColumnParser(col(name).str.strip_chars().replace("", None), left_out=left_out)

    def _read(self, name: str) -> ColumnParser:
        seen, is_named = self.census[name], name in self.needs.values
        if name in self.needs.text:
            return self._text(name)
        if (
            self.needs.to_workbook
            and not is_named
            and name not in self.needs.keys
            and all(name in raw.mixed for raw in self.raw_tables)
        ):
            return ColumnParser(col(name))
        if self.like.is_typed and not is_named:
            return self._text(name, "numbers stored as text" if seen.is_numeric else None)
        if seen.filled and seen.booleans == seen.filled and self.like.format != "jsonl":
            return ColumnParser(self._filled(name).str.to_lowercase() == "true")
        try:
            if name in self._dates:
                return self._read_dates(name)
            if seen.is_numeric and seen.codes and not is_named:
                return self._text(name, "codes, with leading zeros or very many digits")
            if seen.signs and seen.is_numeric and seen.digits == seen.filled and not is_named:
                return self._text(name, "single digits and signs")
            if seen.is_numeric or is_named:
                return self._read_numbers(name, seen)
        except _Doubt as doubt:
            is_wanted = self.needs.every_number and seen.is_numeric and name not in self.needs.keys
            if is_named or (is_wanted and doubt.has_option):
                raise OutlierError(self._explain(name, doubt)) from None
            if not is_wanted:
                return self._text(name)
            self.explained += 1
            aside = f" ({self._explain(name, doubt)})" if self.explained <= _EXPLAINED else ""
            return self._text(name, "numbers mixed with text" + aside)
        has_units = seen.with_unit and 2 * (seen.with_unit + seen.numbers) > seen.filled
        return self._text(name, "numbers with a unit beside them" if has_units else None)

    def _read_numbers(self, name: str, seen: Census) -> ColumnParser:
        cell = self._filled(name)
        decimal_mark = self._decimal_mark(seen)
        if decimal_mark is None:
            either = f"{self.options.offer('decimal', '.')} or {self.options.offer('decimal', ',')}"
            raise _Doubt(
                numbers.is_ambiguous(cell),
                f"may have a decimal mark or a thousands separator. Pass {either}",
                has_option=True,
            )
        if seen.numbers < seen.filled:
            is_word = ~numbers.fits(cell, ".") & ~numbers.fits(cell, ",")
            raise _Doubt(is_word, "is not a number", is_bad_cell=True)
        if seen.only_comma if decimal_mark == "." else seen.only_point:
            raise _Doubt(
                ~numbers.fits(cell, decimal_mark),
                f"lacks its column's decimal mark, {decimal_mark!r}",
            )
        if seen.symbols > 1:
            signs = numbers.symbol(cell)
            raise _Doubt(
                signs != signs.drop_nulls().first(), "has another unit than those above it"
            )
        whole = seen.whole_by_point if decimal_mark == "." else seen.whole_by_comma
        dtype = pl.Int64() if seen.filled and whole == seen.filled else pl.Float64()
        if dtype == pl.Int64 and seen.huge:
            dtype = pl.Float64()
        if name in self.casts:
            return ColumnParser(
                self.casts[name], decimal_mark, note="decimal comma" * bool(seen.only_comma)
            )
        if seen.plain == seen.filled and (decimal_mark == "." or not seen.ambiguous):
            return ColumnParser(cell.cast(dtype), decimal_mark)
        note = "decimal comma" if decimal_mark == "," else None
        if decimal_mark == "." and (seen.ambiguous_comma or seen.only_point):
            note = "decimal point"
        return ColumnParser(numbers.parse(cell, decimal_mark, dtype), decimal_mark, note=note)

    def _decimal_mark(self, seen: Census) -> str | None:
        """Return the decimal mark, or None if the values depend on it and nothing tells."""
        of_file = next(iter(self.decimal_marks)) if len(self.decimal_marks) == 1 else None
        given = self.options.decimal
        if seen.decimal_mark:
            # One slip such as 1,23 among many like 1,234 doesn't outweigh the other columns.
            is_slight = seen.needs_witness
            if given and (is_slight or (seen.only_point and seen.only_comma)):
                return given
            is_contested = len(self.decimal_marks) > 1 and seen.decimal_mark == ","
            return None if is_slight and is_contested else seen.decimal_mark
        if given:
            return given
        separator = self.like.dialect.separator if self.like.dialect else ","
        if not seen.ambiguous:
            return of_file or "."
        # Beside 980, 1.250 looks like thousands, whatever mark the other columns have.
        own = "," if seen.ambiguous_comma else "."
        is_odd = seen.hundreds and (seen.padded or (separator, own) != (",", "."))
        if is_odd and of_file in (own, None) and self.like.dialect:
            return None
        if not seen.ambiguous_comma:
            # 1.234 is what every program writes, so only a sign of decimal commas casts doubt.
            if separator == ",":
                return (
                    None
                    if "," in self.decimal_marks and self.like.format != "xlsx"
                    else of_file or "."
                )
            if not self.decimal_marks and separator != ";" and seen.ambiguous == seen.numbers:
                return "."
        return of_file

    @cached_property
    def _dates(self) -> dict[str, dates.Verdict]:
        names = [name for name in self.names if name not in self.needs.text]
        if self.like.is_typed:
            names = [name for name in names if name in self.needs.values]
        spelled = {name: found for name in names if (found := self._spellings(name))}
        return dates.weigh(self.cells, spelled, self.options.missing)

    def _read_dates(self, name: str) -> ColumnParser:
        spelling, cell, misfits, rivals = self._dates[name]
        if misfits is not None:
            if len(self.raw_tables) > 1 and (apart := self._read_dates_apart(name)):
                return apart
            raise _Doubt(misfits, "is not a date like the others", is_bad_cell=True)
        if len(rivals) > 1:
            unclear = rivals[0].parse(cell) != rivals[1].parse(cell)
            orders = " or ".join(self.options.offer("dates", each.order) for each in rivals)
            raise _Doubt(unclear, f"can be read as different days. Pass {orders}")
        spellings = dict.fromkeys((raw.path for raw in self.raw_tables), spelling)
        note = spelling.order and f"{spelling.order} dates"
        return ColumnParser(spelling.parse(cell), spellings=spellings, note=note)

    def _read_dates_apart(self, name: str) -> ColumnParser | None:
        """Read a column that files spell in different ways, if each leaves no doubt of its own."""
        cell = self._filled(name)
        files: dict[dates.Spelling, list[int]] = {}
        for index in self.cells.filter(cell.is_not_null()).select(FILE).unique().collect()[FILE]:
            own = self.cells.filter(pl.col(FILE) == index).select(cell.alias(name))
            sample = own.drop_nulls().head(_SAMPLE_ROWS).collect().to_series()
            if not (ways := dates.spellings(sample, self.options.dates)):
                return None
            verdict = dates.weigh(own, {name: ways}, ())[name]
            if verdict.misfits is not None or len(verdict.rivals) > 1:
                return None
            files.setdefault(verdict.spelling, []).append(index)
        if len({"z" in "".join(way.formats) for way in files}) > 1:
            return None
        values = (
            pl.when(pl.col(FILE).is_in(own)).then(way.parse(cell)) for way, own in files.items()
        )
        spellings = {
            self.raw_tables[index].path: way for way, own in files.items() for index in own
        }
        return ColumnParser(
            pl.coalesce(values), spellings=spellings, note="each file's dates in its own order"
        )

    def _explain(self, name: str, doubt: "_Doubt") -> str:
        """Name the first cell in doubt, and what settles it."""
        cells = self.cells.with_row_index(LINE) if self.like.is_typed else self.cells
        cells = cells.select(FILE, LINE, cell=self._filled(name), doubt=doubt.cells)
        bad_cells = cells.filter("doubt").head(_SAMPLE_ROWS).collect()
        file, line, cell = bad_cells.select(FILE, LINE, "cell").row(0)
        raw = self.raw_tables[file]
        place = f"{raw.path}, {'row' if self.like.is_typed else 'line'} {line}"
        message = f"{place}, column {name!r}: {cell[:60]!r} {doubt.cause}"
        if not doubt.is_bad_cell:
            return message
        if not self.census[name].numbers and not self._spellings(name):
            return f"{message}, and nor is any other cell there. Name a column of numbers or dates"
        if cell == name:
            return f"{message}. Remove this repeat of the header"
        offers = self._margins(file, line) if raw.dialect or raw.format == "xlsx" else []
        # A cell with figures in it is a value, or shows that its row is no data. It isn't missing.
        words = bad_cells["cell"].unique(maintain_order=True)
        if len(words) <= _MAX_OFFERED_WORDS and not words.str.contains(r"[1-9]|.{60}").any():
            offer = self.options.offer("missing", *self.options.missing, *words)
            offers.append(f"If it stands for a missing value, pass {offer}")
        return ". ".join([message, *offers, "Otherwise correct it" if offers else "Correct it"])

    def _margins(self, file: int, line: int) -> list[str]:
        """Offer to leave out the rows without numbers at either end, if this line is one."""
        raw = self.raw_tables[file]

        def wordy(cells: pl.LazyFrame) -> list[int]:
            rows = layout.as_rows(cells.collect())
            own = list(takewhile(lambda row: not any(map(numbers.is_number, row.cells)), rows))
            return [row.line for row in own] if own != rows else []

        if line in (top := wordy(raw.cells.head(_MARGIN))):
            offer = layout.skipping(raw.header, top[-1], self.options)
            return [f"If data starts after line {top[-1]}, pass {offer}"]
        if line in (bottom := wordy(raw.cells.tail(_MARGIN).reverse())):
            offer = self.options.offer("footer", len(bottom) + raw.footnotes)
            return [f"If notes start on line {bottom[-1]}, pass {offer}"]
        return []


@dataclass
class _Doubt(Exception):
    """Some cells of a column can't be read with certainty."""

    cells: pl.Expr
    cause: str
    is_bad_cell: bool = False  # They are no values at all.
    has_option: bool = False
