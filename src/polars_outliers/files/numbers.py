"""Numbers as people write them: decimal marks, thousands, signs and currency symbols."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

MISSING = (
    *("", "NA", "N/A", "n/a", "na", "N.A.", "n.a.", "#N/A", "#NV", "<NA>", "NaN", "nan", "NAN"),
    *("NULL", "null", "None", r"\N", "-", "--", "\u2013", "\u2014", ".", "..", "...", "…"),
)

_SYMBOL = "[$€£¥₹%]"
_GAP = "[ '\u2019\u00a0\u202f\u2009]"


def _grammar(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    thousands = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:{_GAP}[0-9]{{3}})+)"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    digits = rf"(?:[0-9]+|{thousands}{lakhs})(?:{point}[0-9]*)?|{point}[0-9]+"
    return rf"^[+-]?(?:(?:{digits})(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))$"


# By decimal mark. Python and Polars read these patterns alike.
_GRAMMAR = {mark: _grammar(mark) for mark in ".,"}
_ANY_NUMBER = re.compile("|".join(_GRAMMAR.values()))
_TRIMMINGS = re.compile(rf"^[-\u2212(\s]*{_SYMBOL}?\s*|\s*{_SYMBOL}?[-)\s]*$")

# What every number matches, cheaply: a column with few such cells is text.
ROUGHLY = r"^[^0-9A-Za-z]*[0-9]"


def is_number(cell: str) -> bool:
    """Tell whether one cell is a number under either decimal mark."""
    return len(cell) < 100 and bool(_ANY_NUMBER.match(_TRIMMINGS.sub("", cell)))


def filled(cells: pl.Expr, missing: Iterable[str]) -> pl.Expr:
    """Strip padding, and turn the words for a missing value into null."""
    stripped = cells.str.strip_chars()
    return pl.when(~stripped.is_in([*MISSING, *missing])).then(stripped)


def may_be_code(cells: pl.Expr) -> pl.Expr:
    """Tell which whole numbers would be spelled otherwise as integers: +49, -0 and 00501."""
    # Comparisons are several times faster than a pattern, and a plus sorts before a minus.
    return (cells < "-1") | cells.is_between(pl.lit("00"), pl.lit("1"), "left")


def _bare(cells: pl.Expr) -> pl.Expr:
    """Take off a symbol, and put any kind of minus sign in front."""
    return (
        cells.str.replace_all("\u2212", "-", literal=True)
        .str.replace(rf"^([-+(]?){_SYMBOL}\s*|\s*{_SYMBOL}(\)?)$", "${1}${2}")
        .str.replace(r"^\(([^-+].*)\)$|^([^-+].*)-$", "-${1}${2}")
    )


def fits(cells: pl.Expr, mark: str) -> pl.Expr:
    """Tell which filled cells are numbers under this decimal mark."""
    return _bare(cells).str.contains(_GRAMMAR[mark])


def is_ambiguous(cells: pl.Expr) -> pl.Expr:
    """Tell which filled cells are one number under a point, and another under a comma."""
    return fits(cells, ".") & fits(cells, ",") & cells.str.contains("[.,]")


def symbol(cells: pl.Expr) -> pl.Expr:
    """Return each cell's currency or percent sign."""
    return cells.str.extract(_SYMBOL, 0)


def parse(cells: pl.Expr, mark: str, dtype: pl.DataType) -> pl.Expr:
    """Read filled cells that all fit this decimal mark."""
    digits = _bare(cells).str.replace_all(f"{_GAP}|[{',' if mark == '.' else '.'}]", "")
    return digits.str.replace(",", ".", literal=True).cast(dtype)


def respell(value: object, old: str, mark: str) -> str:
    """Write a number in place of the cell `old`, with the same decimal mark and symbol."""
    before = re.match(rf"[-+(]?({_SYMBOL}\s*)", old)
    after = re.search(rf"(\s?{_SYMBOL})\)?$", old)
    digits = str(value).replace(".", mark)
    if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", digits):
        digits += "0"  # Or the next reader could take it for thousands.
    return (before[1] if before else "") + digits + (after[1] if after else "")


@dataclass(frozen=True)
class Census:
    """How many of a column's cells are of each kind."""

    filled: int = 0
    numbers: int = 0
    only_point: int = 0
    only_comma: int = 0
    ambiguous_point: int = 0  # 1.234
    ambiguous_comma: int = 0  # 1,234
    whole_by_point: int = 0
    whole_by_comma: int = 0
    plain: int = 0  # Polars' own cast reads it.
    zero_padded: int = 0  # Or a phone number, with its plus.
    huge: int = 0  # More digits than Int64 holds.
    with_unit: int = 0
    booleans: int = 0
    symbols: int = 0

    @property
    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers, whatever strays it holds."""
        return self.numbers > 0 and 2 * self.numbers >= self.filled

    @property
    def codes(self) -> bool:
        """Whether these are postcodes or the like, which as numbers would lose digits."""
        all_whole = self.numbers in (self.whole_by_point, self.whole_by_comma)
        return all_whole and bool(self.zero_padded or self.huge)

    @property
    def ambiguous(self) -> int:
        """The cells whose value depends on the decimal mark."""
        return self.ambiguous_point + self.ambiguous_comma

    @property
    def mark(self) -> str | None:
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
        "whole_by_point": point & ~bare.str.contains("[.eEiI]"),
        "whole_by_comma": comma & ~bare.str.contains("[,eEiI]"),
        "plain": cell.cast(pl.Float64, strict=False).is_not_null(),
        "zero_padded": cell.str.contains(r"^0[0-9]+$|^\+[0-9]{10,}$"),
        "huge": bare.str.contains("^[+-]?(?:[0-9][^0-9]?){19,}$")
        & bare.str.replace_all("[^-0-9]", "").cast(pl.Int64, strict=False).is_null(),
        "with_unit": cell.str.contains(r"^[-+]?[0-9][0-9.,]* ?[^0-9\s]{1,6}$") & ~(point | comma),
        "booleans": cell.str.contains("^(?i:true|false)$"),
    }
    # Stacked into one column, so that the plan is no larger for a table of many.
    table = (
        cells.select(pl.selectors.by_name(names))
        .rename({name: str(position) for position, name in enumerate(names)})
        .unpivot()
        .with_columns(value=filled(cell, missing))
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
