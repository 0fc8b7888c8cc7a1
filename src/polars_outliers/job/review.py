"""A person's review: the table of findings that they get, and the values in it that they accept.

The table comes back through a spreadsheet, which rounds numbers, respells dates and takes the zeros
off 007. So a line is matched by what its cells mean, and not by how they are written.
"""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
import polars.selectors as cs

from polars_outliers.base.batches import Batch
from polars_outliers.base.columns import col, family, joined
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION, ROW, carried
from polars_outliers.engine.views import listing, naming
from polars_outliers.io.buckets import Place
from polars_outliers.io.names import matches
from polars_outliers.io.opening import open_tables
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import InputFile, format_of
from polars_outliers.io.table import naming as naming_file
from polars_outliers.io.text import dates, numbers
from polars_outliers.io.write import as_typed, output_format, write_table
from polars_outliers.job.plan import Plan

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_YES = ("x", "yes", "true", "1")
_FIELDS = ("column", "value", "count", "lower", "upper", "score", "accept")
# A spreadsheet keeps 15 digits of a number.
_RELATIVE_ERROR = 1e-14
# In a text file it keeps fewer: ten digits with a mark, or six before an exponent.
_CUT_SHORT = r"^-?(?:[\d.]{11,}|\d\.\d{5}E[-+]\d+)$"
# Most outliers fail a quick test: of a flag for their hash and the first 20 bits of their value's
# digits. An error within this share of a value spans at most two such flags.
_SIEVE_BITS, _SIEVE_WIDTH = 20, 2.0**-22
_KEY_DIGITS = 9
_DAY = r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}$"
_NARROW_FLOATS = (pl.Float32, pl.Float16)
_DURATION = r"^(-?)(?:P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?|(\d+):(\d+):([\d.]+))$"
_DURATION_SECONDS = (86_400, 3600, 60, 1, 3600, 60, 1)


def distinct_findings(verdicts: EagerVerdicts, batch: Batch, labels: Sequence[str]) -> pl.DataFrame:
    """Give a batch's worst finding of each value in each group and column.

    It has the value's `count`, and the number and the labels of its `first` row.
    """
    distinct = {
        name: found.group_by("group", "number").agg(
            *listing.WORST_ROW, count=pl.len().cast(pl.Int64), first=pl.first(ROW)
        )
        for name in verdicts.task.columns
        for found in [listing.ranked(verdicts, name)]
    }
    found = listing.found_at(verdicts, {name: each[ROW] for name, each in distinct.items()}, labels)
    counts, firsts = pl.concat(distinct.values())["count", "first"]
    theirs = enumerate(listing.theirs(verdicts.task, labels))
    own = (verdicts.column(name)[firsts].alias(carried(i)) for i, name in theirs)
    values = pl.concat(_numbers(verdicts, name, each[ROW]) for name, each in distinct.items())
    narrow = [verdicts.task.positions[n] for n in distinct if verdicts.schema[n] in _NARROW_FLOATS]
    if narrow:
        short = pl.when(pl.col(POSITION).is_in(narrow)).then(values.cast(found["value"].dtype))
        found = found.with_columns(value=short.otherwise("value"))
    return found.with_columns(*own, counts, batch.numbers(firsts), batch.numbers(found[ROW]))


def write_findings(parts: Sequence[pl.DataFrame], plan: Plan, named: Place, draft: Place) -> None:
    """Write the `distinct_findings` of all batches as one table, in which nothing is a formula."""
    task, format = plan.task, output_format(named)
    theirs = [plan.inputs[name] for name in listing.theirs(task, plan.labels)]
    keys = {name: pl.col(carried(i)) for i, name in enumerate(theirs[: len(task.by)])}
    labels = {name: pl.col(carried(i)) for i, name in enumerate(theirs) if name not in keys}
    found = listing.worst_first(pl.concat(parts).lazy())
    if len(parts) > 1:
        of_first = (each.get(pl.col("first").arg_min()) for each in labels.values())
        groups = found.group_by(*keys.values(), POSITION, "number", maintain_order=True)
        found = groups.agg(pl.first(*listing.SHOWN), pl.sum("count"), *of_first)
    # Our names give way to the keys, and the labels to ours: a later run may have other labels.
    ours = naming.free_names(_FIELDS, keys)
    fields = {name: pl.col(name) for name in _FIELDS[:-1]}
    fields["column"] = naming.column_name(task).replace(plan.inputs)
    table = found.select(
        *(each.alias(name) for name, each in keys.items()),
        *(each.alias(ours[name]) for name, each in fields.items()),
        *naming.named(labels, [*keys, *ours.values()]),
        pl.lit(None, pl.String).alias(ours["accept"]),
    ).collect()
    if format in ("csv", "tsv"):
        derived = table.select(cs.by_name([ours[name] for name in listing.SHOWN[1:]]) & cs.float())
        table = table.with_columns(numbers.without_noise(each).alias(each.name) for each in derived)
    infinite = [each.name for each in table.select(cs.float()) if each.is_infinite().any()]
    # JSON has no infinity, and a spreadsheet would lose the value -inf as a formula.
    as_text = {"jsonl": infinite, "csv": [ours["value"]], "tsv": [ours["value"]]}.get(format, [])
    texts = cs.categorical() | cs.by_name(set(as_text) & set(infinite))
    write_table(
        table.lazy().cast({texts: pl.String}), Path(str(draft)), format, named, formula_safe=True
    )


class _Index:
    """One file's lines, sorted for lookup: by a hash of their keys and column, and then by value.

    It is made from what they were `read` as: a `hash`, a `number`, the `error` within which a value
    is that number, and the `line`'s row in `lines`. That table has each line's number among all
    that are accepted, and its keys of text as they are written. Batches are many and their outliers
    few, so lookups use NumPy, whose calls cost less than Polars'.
    """

    def __init__(self, keys: Sequence[str], read: pl.DataFrame, lines: pl.DataFrame) -> None:
        import numpy as np

        self.keys, self.lines = keys, lines
        entries = (
            read.group_by("hash", "number").agg(pl.max("error"), "line").sort("hash", "number")
        )
        self._lines = entries["line"].explode().to_numpy()
        self._counts = entries["line"].list.len().cast(pl.Int64).to_numpy()
        self._ends = self._counts.cumsum()
        self._hash, self._number, self._error = (entries[n].to_numpy() for n in entries.columns[:3])
        self._hashes, self._numbers = (
            entries[n].unique().sort().to_numpy() for n in ("hash", "number")
        )
        self._places = self._place_of(self._hash, self._number)
        self._sieve = np.zeros(2**_SIEVE_BITS, np.bool_)
        for end in (self._number - self._error, self._number + self._error):
            self._sieve[_sifted(self._hash, end)] = True
        self._is_sieved = (self._error <= _SIEVE_WIDTH * abs(self._number)).all()
        self._hashes_of_model: pl.Series | None = None

    def group_hashes(self, verdicts: EagerVerdicts, groups: pl.Series) -> pl.Series:
        """Hash the keys of some of a batch's groups. Those of a model are hashed once."""
        known, model_rows = verdicts.parameters.keys, verdicts.backend.model_rows
        if model_rows is not None and ((rows := model_rows[groups]) < known.height).all():
            if self._hashes_of_model is None:
                self._hashes_of_model = self._hashed(known)
            return self._hashes_of_model[rows]
        keys = verdicts.backend.keys
        return (
            self._hashed(keys[groups]) if keys.height > len(groups) else self._hashed(keys)[groups]
        )

    def find(self, hashes: "Array", numbers: "Array") -> tuple[pl.Series, pl.Series]:
        """Match some outliers: give the position of the outlier and of the line, for each pair."""
        import numpy as np

        [kept] = np.nonzero(self._sieve[_sifted(hashes, numbers)] | ~self._is_sieved)
        hashes, numbers = hashes[kept], numbers[kept]
        after, found = self._places.searchsorted(self._place_of(hashes, numbers)), []
        for nearest in (after - 1, np.minimum(after, len(self._places) - 1)):
            its = self._number[nearest]
            with np.errstate(invalid="ignore"):
                is_same = (numbers == its) | (abs(numbers - its) <= self._error[nearest])
            [at] = np.nonzero(is_same & (hashes == self._hash[nearest]))
            found.append(np.stack([kept[at], nearest[at] % len(self._places)]))
        at, entries = np.hstack(found)
        counts = self._counts[entries]
        lines = np.repeat(self._ends[entries] - counts.cumsum(), counts) + np.arange(counts.sum())
        return pl.Series(np.repeat(at, counts), dtype=pl.UInt32), pl.Series(self._lines[lines])

    def _hashed(self, keys: pl.DataFrame) -> pl.Series:
        return _hashed([_comparable(keys[key]) for key in self.keys], max(keys.height, 1))

    def _place_of(self, hashes: "Array", numbers: "Array") -> "Array":
        """Give one integer that sorts as a hash and a number do."""
        width = len(self._numbers) + 1
        return self._hashes.searchsorted(hashes) * width + self._numbers.searchsorted(numbers)


@dataclass(frozen=True)
class Accepted:
    """The values that a person has accepted, on so many `lines` of some files."""

    lines: int
    indexes: Sequence[_Index]

    @classmethod
    def read(cls, plan: Plan) -> "Accepted":
        """Read the files that a job names."""
        task, order, count, indexes = plan.task, plan.spec.reading.dates, 0, list[_Index]()
        keys = {key: plan.inputs[name] for key, name in task.keys.items()}
        ours = naming.free_names(_FIELDS, keys.values())
        names = {field: ours[field] for field in ("column", "value", "accept")} | keys
        for source in plan.spec.accepted:
            if format_of(source.path) == "jsonl" and not source.path.read_bytes().strip():
                continue  # A table without rows has no names in that format.
            cells, is_semicolons = _read_cells(source, names.values())
            cells = _accepted_lines(cells, source.path, names, plan)
            cells = cells.with_row_index("line", count)
            indexes += _indexed(cells, task, _Style(_decimal_mark(cells, is_semicolons), order))
            count += cells.height
        return cls(count, indexes)

    def apply(self, verdicts: EagerVerdicts) -> pl.Series:
        """Make the accepted values no outliers, and give the lines that matched one."""
        import numpy as np

        columns, keys = verdicts.task.columns, verdicts.backend.keys
        own = [verdicts.outlier_rows(name) for name in columns]
        rows = joined(own)
        values = np.concatenate(
            [_numbers(verdicts, *each).to_numpy() for each in zip(columns, own, strict=True)]
        )
        positions = np.repeat(np.arange(len(own), dtype=np.uint64), list(map(len, own)))
        groups, is_accepted = verdicts.backend.codes[rows], np.zeros(len(rows), np.bool_)
        matched = [pl.Series(dtype=pl.UInt32)]
        for index in self.indexes:
            at, found = index.find(
                index.group_hashes(verdicts, groups).to_numpy() + positions, values
            )
            lines = index.lines[found]
            for key in lines.columns[1:]:
                is_its = _stands_for(
                    lines[key], keys[key][groups[at]], verdicts.parameters.keys[key]
                )
                at, lines = (
                    (at, lines) if is_its.all() else (at.filter(is_its), lines.filter(is_its))
                )
            is_accepted[at.to_numpy()] = True
            matched.append(lines["line"])
        cells = np.split(is_accepted, np.cumsum(list(map(len, own))))
        verdicts.accept(
            {name: own[i].filter(pl.Series(cells[i])) for i, name in enumerate(columns)}
        )
        return joined(matched).unique()


def _numbers(verdicts: EagerVerdicts, name: str, rows: pl.Series) -> pl.Series:
    """Give some values as Float64. A Float32's 0.1 stays 0.1, and is not 0.10000000149."""
    values = verdicts.column(name)[rows].alias("number")
    if values.dtype.is_temporal():
        values = _in_common_unit(values)
    return (values.cast(pl.String) if values.dtype in _NARROW_FLOATS else values).cast(pl.Float64)


def _in_common_unit(times: pl.Series) -> pl.Series:
    """Count microseconds: of the day, of a duration, or since 1970 in UTC or with no zone."""
    if times.dtype == pl.Duration:
        return times.dt.total_microseconds()
    return times.to_physical() // 1000 if times.dtype == pl.Time else times.dt.epoch("us")


def _hashed(keys: Sequence[pl.Series], height: int) -> pl.Series:
    """Hash each row of some `_comparable` keys. Adding a `POSITION` gives a column's own hash."""
    return pl.DataFrame(keys).hash_rows() if keys else pl.zeros(height, pl.UInt64, eager=True)


def _sifted(hashes: "Array", numbers: "Array") -> "Array":
    """Give each outlier's flag in a sieve."""
    flags: Array = (hashes + ((numbers + 0.0).view("uint64") >> 32)) % 2**_SIEVE_BITS
    return flags.view("int64")


def _comparable(keys: pl.Series) -> pl.Series:
    """Spell keys so that they equal what a spreadsheet makes of them. An empty one is null."""
    keys = (_in_common_unit(keys) if keys.dtype.is_temporal() else keys).cast(pl.String)
    text = pl.first().str.strip_chars().str.strip_chars_start("'")
    number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    whole = pl.when(number == number.round()).then(number.cast(pl.Int128, strict=False))
    parts = text.str.extract_all(r"\d+").cast(pl.List(pl.Int64), strict=False).list.sort()
    spelled = pl.coalesce(
        pl.coalesce(text.cast(pl.Int128, strict=False), whole).cast(pl.String),
        number.round_sig_figs(_KEY_DIGITS).cast(pl.String),
        pl.when(text.str.contains(_DAY)).then(parts.cast(pl.List(pl.String)).list.join("/")),
        pl.when(text.str.contains("^(?i:true|false)$")).then(text.str.to_lowercase()),
        text,
    )
    distinct = keys.drop_nulls().unique()
    new = distinct.to_frame().select(spelled).to_series()
    return keys.replace_strict(distinct, new, default="", return_dtype=pl.String).fill_null("")


def _stands_for(written: pl.Series, own: pl.Series, known: pl.Series) -> pl.Series:
    """Tell whether a line's 7 is the key 007: not if there is a key 7, and 007 is never 7."""
    if (is_same := written.eq_missing(own.cast(pl.String))).all():
        return is_same
    own, known = (each.cast(pl.String).str.strip_chars().fill_null("") for each in (own, known))
    written = written.fill_null("")
    is_same = written == own
    return is_same | ~(written.is_in(known.implode()) | written.str.contains(r"^0\d+$"))


def _read_cells(source: InputFile, wanted: Iterable[str]) -> tuple[pl.DataFrame, bool]:
    """Give some columns of a file as text, and whether semicolons part them."""
    with tempfile.TemporaryDirectory(prefix="polars-outliers-") as scratch:
        # No footnotes are guessed: a note has no mark, and --footer is not about this file.
        options = ReadOptions(footer=0, from_command=True)
        [raw] = open_tables([source], options, Path(scratch), hold=True)
        spellings = (each for name in wanted for each in (name, f"'{name}"))
        used = {own for name in spellings for own in matches(name, raw.names)}
        for name in used & set(raw.faults):
            raise OutlierError(raw.faults[name])
        with naming_file(source.path):
            cells = raw.cells.select(map(col, used)).collect()
    cells = cells.drop(cs.nested() | cs.binary()).with_columns(cs.temporal().dt.to_string("iso"))
    cells = as_typed(cells.cast(pl.String)) if raw.dialect else cells.cast(pl.String)
    is_semicolons = raw.dialect is not None and raw.dialect.separator == ";"
    return cells.with_columns(pl.all().str.strip_chars().replace("", None)), is_semicolons


def _accepted_lines(
    cells: pl.DataFrame, path: Place, names: Mapping[str, str], plan: Plan
) -> pl.DataFrame:
    """Give the `value`, the `POSITION` of its column and any keys, of the lines with a yes.

    `names` maps ours to the file's.
    """
    found = {own: each for own, name in names.items() for each in matches(name, cells.columns)[:1]}
    if lacking := [repr(names[field]) for field in ("column", "value") if field not in found]:
        raise OutlierError(
            f"{path} has no column {' or '.join(lacking)}: --accept takes"
            " a table such as 'check --findings' writes"
        )
    cells = cells.select(col(name).alias(own) for own, name in found.items())
    if "accept" in found:
        answer = pl.col("accept").str.to_lowercase().str.strip_suffix(".0")
        cells = cells.filter(answer.is_in(_YES)).drop("accept")
    columns = {plan.inputs[name]: position for name, position in plan.task.positions.items()}
    named = cells["column"].drop_nulls().unique()
    positions = {name: columns[each] for name in named for each in matches(name, columns)[:1]}
    position = pl.col("column").replace_strict(positions, default=None, return_dtype=pl.UInt32)
    return cells.with_columns(position.alias(POSITION)).drop("column")


def _decimal_mark(cells: pl.DataFrame, is_semicolons: bool) -> str:
    """Take the mark that more values fit. If they don't tell, semicolons go with commas."""
    values = cells["value"].filter(cells["value"].str.contains(",", literal=True))
    if values.is_empty():
        return "."
    points, commas = pl.select(numbers.fits(pl.lit(values), m).sum().alias(m) for m in ".,").row(0)
    return "," if commas > points or (commas == points and is_semicolons) else "."


@dataclass(frozen=True)
class _Style:
    """How a file writes numbers, and the `order` of its days and months if that is known."""

    mark: str
    order: str | None

    def digits(self, cells: pl.Series) -> pl.Series:
        """Give numbers a decimal point."""
        return cells.str.replace(",", ".", literal=True) if self.mark == "," else cells

    def numbers(self, cells: pl.Series) -> pl.Series:
        """Read numbers. What is none becomes null."""
        found = self.digits(cells).cast(pl.Float64, strict=False)
        if found.null_count() > cells.null_count() or self.mark == ",":
            usable = pl.when(numbers.fits(pl.first(), self.mark)).then(pl.first())
            careful = cells.to_frame().select(numbers.parse(usable, self.mark, pl.Float64()))
            found = careful.to_series().fill_null(found)
        return found.fill_nan(None)

    def times(self, cells: pl.Series, dtype: pl.DataType) -> list[pl.Series]:
        """Read times, in each way that they may be meant: 1/2/2013 has two."""
        if dtype == pl.Time:
            forms = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
            return [pl.select(pl.coalesce(cells.str.to_time(f, strict=False) for f in forms))[:, 0]]
        if dtype == pl.Duration:
            sign, *parts = cells.str.extract_groups(_DURATION).struct.unnest()
            spans = (p.cast(pl.Float64) * n for p, n in zip(parts, _DURATION_SECONDS, strict=True))
            ticks = pl.select((1e6 * pl.sum_horizontal(spans)).round().cast(pl.Int64)).to_series()
            return [(ticks * (1 - 2 * (sign == "-").cast(pl.Int64))).cast(pl.Duration("us"))]
        ways = dates.spellings(cells, self.order)
        found = [cells.to_frame().select(way.parse(pl.first())).to_series() for way in ways]
        most = max((each.count() for each in found), default=0)
        found = [each for each in found if each.count() == most] or [
            cells.clear(len(cells)).cast(pl.Date)
        ]
        if (zone := getattr(dtype, "time_zone", None)) and not getattr(
            found[0].dtype, "time_zone", 0
        ):
            local = (each.cast(pl.Datetime("us")).dt for each in found)
            return [
                t.replace_time_zone(zone, ambiguous="earliest", non_existent="null") for t in local
            ]
        return found


def _indexed(cells: pl.DataFrame, task: Task, style: _Style) -> Iterator[_Index]:
    """Index the lines of one file."""
    types = {key: task.dtypes[name] for key, name in task.keys.items() if key in cells}
    lines = cells.select("line", *(key for key, dtype in types.items() if family(dtype) == "text"))
    cells = cells.drop("line").with_row_index("line").drop_nulls([POSITION, "value"])
    found = []
    for (position,), own in cells.group_by(POSITION):
        keys = [_read_keys(own[key], dtype, style) for key, dtype in types.items()]
        values = _read_values(own["value"], task.dtypes[task.columns[position]], style)
        for way in range(max([len(values), *map(len, keys)])):
            spelled = [each[way % len(each)] for each in keys]
            read = values[way % len(values)].hstack([own["line"], *spelled])
            found.append(
                read.with_columns(hash=_hashed(spelled, own.height) + own[POSITION]).drop_nulls()
            )
    if found and (read := pl.concat(found)).height:
        yield _Index(list(types), read, lines)


def _read_keys(cells: pl.Series, dtype: pl.DataType, style: _Style) -> list[pl.Series]:
    """Give each way to read some keys, made `_comparable`, with null for those that don't read."""
    if dtype.is_temporal():
        ways = style.times(cells, dtype)
    elif dtype.is_numeric():
        exact = cells.cast(pl.Int128, strict=False).cast(pl.String)
        ways = [exact.fill_null(style.numbers(cells).cast(pl.String))]
    else:
        return [_comparable(cells)]
    spelled = (_comparable(way.alias(cells.name)) for way in ways)
    return [each.set((each == "") & cells.is_not_null(), None) for each in spelled]


def _read_values(cells: pl.Series, dtype: pl.DataType, style: _Style) -> list[pl.DataFrame]:
    """Give each way to read some values: the `number`, and the `error` that it may have."""
    if dtype.is_temporal():
        ways = (_in_common_unit(way).cast(pl.Float64) for way in style.times(cells, dtype))
        return [way.to_frame("number").with_columns(error=0.0) for way in ways]
    number, digits = pl.col("number"), pl.col("digits")
    decimals = digits.str.extract(r"\.(\d+)").str.len_bytes()
    exponent = digits.str.extract(r"E([-+]\d+)$").cast(pl.Float64).fill_null(0)
    cut = pl.when(digits.str.contains(_CUT_SHORT)).then(0.5 * 10 ** (exponent - decimals))
    error = pl.when(number.is_finite()).then(cut.fill_null(0) + _RELATIVE_ERROR * number.abs())
    read = pl.DataFrame({"number": style.numbers(cells), "digits": style.digits(cells)})
    if dtype in _NARROW_FLOATS:
        read = read.with_columns(number.cast(dtype, strict=False).cast(pl.String).cast(pl.Float64))
    return [read.select(number, error=error.fill_null(0))]
