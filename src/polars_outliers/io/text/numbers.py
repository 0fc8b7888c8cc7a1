"""Numbers as people write them: decimal marks, thousands, signs and currency symbols."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from polars_outliers.base.tolerance import EPSILON

# What statistics offices put in place of a figure. Beside single digits they may be answers.
SIGNS = ("x", "X", "?", "*", "**", "***", "/")
MISSING = (
    *("", "NA", "N/A", "n/a", "na", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "NaT", "n.d."),
    *("NULL", "null", "None", r"\N", "-", "--", "---", ".", "..", "...", "…", ":", "k.A.", "k. A."),
    *("\u2013", "\u2014", "\u2015", "\u2212", "\uff0d", "·", *SIGNS),
    *("(NA)", "(X)", "(D)", "(S)", "[x]", "[c]", "[z]", "[u]"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    *("#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#GETTING_DATA", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#N/D", "#¡DIV/0!", "#¡VALOR!"),
)

_SYMBOL = r"(?:(?:US|R|AU?|CA?|HK|NZ)?\$|[€£¥₹₽₩₺₪₫₴₦₱฿%])"
# Full-width digits and signs, and other dashes for a minus.
_NARROW = {
    wide: unicodedata.normalize("NFKC", wide)
    for wide in map(chr, [*range(0xFF04, 0xFF1A), 0xFFE1, 0xFFE5, 0xFFE6])
} | {"\u2212": "-", "\u2013": "-"}
_NARROWING = str.maketrans(_NARROW)
_GAP = "[ '\u2019\u00a0\u202f\u2009]"
# By significant digits, the relative error that counts as noise. A difference of close numbers has
# much of it, and one value in 100,000 comes that near to six digits by chance.
_NOISE = {12: 4 * EPSILON, 6: 5e-12}


def _grammar(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    thousands = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:{_GAP}[0-9]{{3}})+)"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    digits = rf"(?:[0-9]+|{thousands}{lakhs})(?:{point}[0-9]*)?|{point}[0-9]+"
    return rf"^[+-]?(?:(?:{digits})(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))$"


# By decimal mark. Python and Polars read these patterns alike.
_GRAMMAR = {mark: _grammar(mark) for mark in ".,"}
_ANY_NUMBER = re.compile("|".join(_GRAMMAR.values()))
_TRIMMINGS = re.compile(rf"^[-+(\s]*{_SYMBOL}?[(\s]*|[-)\s]*{_SYMBOL}?[-)\s]*$")
_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
has_symbol = re.compile(_SYMBOL).search

# What every number matches, cheaply: a column with few such cells is text.
ROUGHLY = r"^[^0-9A-Za-z]*(?:[A-Z]{1,2}\$\W*)?\d"


def is_number(cell: str) -> bool:
    """Tell whether one cell is a number under either decimal mark."""
    if cell.replace(".", "", 1).isdigit() and cell.isascii():
        return True
    return len(cell) < 100 and bool(
        _ANY_NUMBER.match(_TRIMMINGS.sub("", cell.translate(_NARROWING)))
    )


def filled(cells: pl.Expr, missing: Iterable[str]) -> pl.Expr:
    """Strip padding, and turn the words for a missing value into null."""
    stripped = cells.str.strip_chars()
    return pl.when(~stripped.is_in([*MISSING, *missing])).then(stripped)


def without(values: pl.Expr, dtype: pl.DataType, missing: Iterable[str]) -> pl.Expr | None:
    """Hide the values that are said to be missing, however spelled. Give None if none can be."""
    tests = []
    for word in missing:
        with suppress(ValueError):
            if dtype in (pl.Date, pl.Datetime):
                moment = datetime.fromisoformat(word)
                is_day = len(word) <= len("9999-12-31")
                tests.append(
                    values.dt.date() == moment.date()
                    if is_day
                    else values.cast(pl.Datetime("us")) == moment
                )
            elif dtype.is_integer() and re.fullmatch(r"[-+]?\d{1,38}(?:[.,]0*)?", word):
                tests.append(
                    values.cast(pl.Int128) == pl.lit(int(re.split("[.,]", word)[0]), pl.Int128)
                )
            elif dtype.is_float() or dtype.is_decimal():
                own = dtype if dtype.is_float() else pl.Float64()
                tests.append(values.cast(own) == pl.lit(float(word.replace(",", "."))).cast(own))
    return pl.when(~pl.any_horizontal(tests)).then(values) if tests else None


def sentinels(cells: pl.Expr, dtype: pl.DataType, missing: Iterable[str]) -> pl.Expr:
    """Read the cells that `filled` took for missing, where they are numbers or dates."""
    cells = pl.when(cells.str.strip_chars().is_in([*missing])).then(cells.str.strip_chars())
    if dtype.is_temporal():
        return cells.str.to_date("%F", strict=False).cast(dtype)
    return cells.str.replace(",", ".").str.replace(r"\.0*$", "").cast(dtype, strict=False)


def may_be_code(cells: pl.Expr) -> pl.Expr:
    """Tell which whole numbers would be spelled otherwise as integers: +49, -0 and 00501."""
    # Comparisons are several times faster than a pattern, and a plus sorts before a minus.
    return (cells < "-1") | cells.is_between(pl.lit("00"), pl.lit("1"), "left")


def may_be_long(floats: pl.Expr) -> pl.Expr:
    """Tell which floats may have been IDs of up to 20 digits, which they can't keep apart."""
    return floats.abs().is_between(2.0**53, 1e20, "left")


def _bare(cells: pl.Expr) -> pl.Expr:
    """Take off a symbol, and put any kind of minus sign in front."""
    return (
        cells.str.replace_many(_NARROW)
        .str.replace(
            rf"^([-+(]?)\s*{_SYMBOL}\s*|^([-+(])\s+|\s*{_SYMBOL}\s*([-)]?)$", "${1}${2}${3}"
        )
        .str.replace(rf"\s*{_SYMBOL}$", "")
        .str.replace(r"^\(([^-+].*)\)$|^([^-+].*)-$", "-${1}${2}")
    )


def fits(cells: pl.Expr, mark: str) -> pl.Expr:
    """Tell which filled cells are numbers under this decimal mark."""
    return _bare(cells).str.contains(_GRAMMAR[mark])


def is_ambiguous(cells: pl.Expr) -> pl.Expr:
    """Tell which filled cells are one number under a point, and another under a comma."""
    return fits(cells, ".") & fits(cells, ",") & _bare(cells).str.contains("[.,]")


def symbol(cells: pl.Expr) -> pl.Expr:
    """Return each cell's currency or percent sign."""
    return cells.str.replace_many(_NARROW).str.extract(_SYMBOL, 0)


def parse(cells: pl.Expr, mark: str, dtype: pl.DataType) -> pl.Expr:
    """Read filled cells that all fit this decimal mark."""
    digits = _bare(cells).str.replace_all(f"{_GAP}|[{',' if mark == '.' else '.'}]", "")
    return digits.str.replace(",", ".", literal=True).cast(dtype)


def without_noise(values: pl.Series) -> pl.Series:
    """Give 11.4 for 11.399999999999999: the short decimal that arithmetic has just missed."""
    if values.dtype != pl.Float64:
        return values
    return pl.select(_shortened(pl.lit(values))).to_series()


def _shortened(values: pl.Expr) -> pl.Expr:
    size, shortest = values.abs(), values
    for digits, noise in _NOISE.items():
        short = values.round_sig_figs(digits)
        is_noise = ((short - values).abs() <= noise * size) & size.is_between(1e-10, 1e12)
        shortest = pl.when(is_noise).then(short).otherwise(shortest)
    return shortest


def spell(values: pl.Series, mark: str) -> list[str]:
    """Write numbers with this decimal mark, and null as nothing."""
    spelled = without_noise(values).cast(pl.String).to_list()
    if values.dtype.is_integer():
        return [digits or "" for digits in spelled]
    # The next reader could take 1.234 for thousands.
    return [
        (digits + "0" * bool(_LIKE_THOUSANDS.fullmatch(digits))).replace(".", mark)
        if digits
        else ""
        for digits in spelled
    ]


def with_symbol(digits: pl.Expr, old: pl.Expr) -> pl.Expr:
    """Give a number the currency or percent sign of the cell that it replaces."""
    before = old.str.extract(rf"^[-+(\u2212\u2013]?\s*({_SYMBOL}\s*)").fill_null("")
    return before + digits + old.str.extract(rf"\d[-)]?(\s?{_SYMBOL})\s*[-)]?$").fill_null("")


@dataclass(frozen=True)
class Census:
    """How many of a column's cells are of each kind."""

    filled: int = 0
    numbers: int = 0
    only_point: int = 0
    only_comma: int = 0
    ambiguous_point: int = 0  # 1.234
    ambiguous_comma: int = 0  # 1,234
    padded: int = 0  # 1.230
    hundreds: int = 0  # From 10 to 999, with no mark.
    digits: int = 0  # From 0 to 9.
    signs: int = 0  # Of `SIGNS`.
    whole_by_point: int = 0
    whole_by_comma: int = 0
    plain: int = 0  # Polars' own cast reads it.
    zero_padded: int = 0  # Or a phone number, with its plus.
    huge: int = 0  # More digits than Int64 holds.
    long: int = 0  # More digits than Float64 holds.
    with_unit: int = 0
    booleans: int = 0
    symbols: int = 0

    @property
    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers, whatever bad cells it holds."""
        return self.numbers > 0 and 2 * self.numbers >= self.filled

    @property
    def codes(self) -> bool:
        """Whether these are postcodes or the like, which as numbers would lose digits."""
        all_whole = self.numbers in (self.whole_by_point, self.whole_by_comma)
        return bool(self.zero_padded or self.huge) if all_whole else bool(self.long)

    @property
    def ambiguous(self) -> int:
        """The cells whose value depends on the decimal mark."""
        return self.ambiguous_point + self.ambiguous_comma

    @property
    def needs_witness(self) -> bool:
        """Whether too few cells show the decimal mark to decide for those that don't."""
        return 20 * (self.only_point + self.only_comma) < self.ambiguous

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that the column's own cells show, if any do."""
        if self.only_point or self.only_comma:
            return "." if self.only_point >= self.only_comma else ","
        return None


def take_census(cells: pl.LazyFrame, names: list[str], missing: Iterable[str]) -> dict[str, Census]:
    """Count the kinds of cell in each named text column, in one pass."""
    if not names:
        return {}
    cell, bare, point, comma = map(pl.col, ("value", "bare", "point", "comma"))
    counts = {
        "filled": cell.is_not_null(),
        "numbers": point | comma,
        "only_point": point & ~comma,
        "only_comma": comma & ~point,
        "ambiguous_point": point & comma & bare.str.contains(".", literal=True),
        "ambiguous_comma": point & comma & bare.str.contains(",", literal=True),
        "padded": point & comma & bare.str.contains("[.,][0-9]{2}0$"),
        "hundreds": bare.str.contains("^[1-9][0-9]{1,2}$"),
        "digits": bare.str.contains("^[0-9]$"),
        "signs": pl.col("typed").is_in(SIGNS),
        "whole_by_point": point & ~bare.str.contains("[.eEiI]"),
        "whole_by_comma": comma & ~bare.str.contains("[,eEiI]"),
        "plain": cell.cast(pl.Float64, strict=False).is_not_null(),
        "zero_padded": cell.str.contains(r"^[0\uff10]\d+$|^\+[0-9]{10,}$"),
        "huge": bare.str.contains("^[+-]?(?:[0-9][^0-9]?){19,}$")
        & bare.str.replace_all("[^-0-9]", "").cast(pl.Int64, strict=False).is_null(),
        "long": may_be_long(
            pl.when(bare.str.contains("^[+-]?[0-9]+$")).then(bare).cast(pl.Float64)
        ),
        "with_unit": cell.str.contains(r"^[-+]?[0-9][0-9.,]* ?[^0-9\s]{1,6}$") & ~(point | comma),
        "booleans": cell.str.contains("^(?i:true|false)$"),
    }
    # Stacked into one column, so that the plan is no larger for a table of many.
    table = (
        cells.select(pl.selectors.by_name(names))
        .rename({name: str(position) for position, name in enumerate(names)})
        .unpivot()
        .with_columns(value=filled(cell, missing), typed=cell)
        .with_columns(bare=_bare(cell))
        .with_columns(
            point=bare.str.contains(_GRAMMAR["."]), comma=bare.str.contains(_GRAMMAR[","])
        )
        .select("variable", **counts, symbols=pl.when(point | comma).then(symbol(cell)))
        .group_by("variable")
        .agg(pl.col(list(counts)).sum(), pl.col("symbols").drop_nulls().n_unique())
        .collect()
    )
    found = {names[int(row.pop("variable"))]: Census(**row) for row in table.iter_rows(named=True)}
    return {name: found.get(name, Census()) for name in names}
