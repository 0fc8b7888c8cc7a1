"""Every verb by hand, in Polars.

A plan brings `<column> lower` and `<column> upper` to the rows, and runs a verb on those. Like
ours they pass over NaN and infinity. They are spared our checks for small groups, zero spread and
rounding error, and the hints of `outliers`.
"""

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.peers.fences import ENGINES

SIDES = ("lower", "upper")
FEWEST_ROWS = 4


def statistics(rule, values):
    """Give a struct of two anchors and a spread, or of what makes them."""
    if rule == "mad":
        return pl.struct(a=values.median(), b=(values - values.median()).abs().median())
    counted = {"n": values.count()} if rule == "fallback" else {}
    return pl.struct(
        a=values.quantile(0.25, "linear"), b=values.quantile(0.75, "linear"), **counted
    )


def fences_of(rule, a, b):
    if rule == "mad":
        return {"lower": a - 3 * 1.4826 * b, "upper": a + 3 * 1.4826 * b}
    lower, upper = a - 1.5 * (b - a), b + 1.5 * (b - a)
    return {"lower": lower.clip(-2.5) if rule == "two" else lower, "upper": upper}


def beyond(value, lower, upper):
    return (((value < lower) | (value > upper)) & value.is_not_nan()).fill_null(False)


class ByHand:
    """The plans for one frame. `rule` is "iqr", "mad", "two" (with a range) or "fallback"."""

    def __init__(self, frame, columns, by, rule):
        self.frame, self.columns, self.by, self.rule = frame, columns, by, rule
        self.floats = {name for name, dtype in frame.schema.items() if dtype.is_float()}

    def learning(self, verb):
        """Give the calls that learn from the frame."""
        # On hundreds of columns, windows and streamed aggregates lose by 7 to 15 times.
        is_wide = len(self.columns) > 100
        ways = {"list join": self.joined(self.table(lists=True))}
        if self.frame.height < 100_000 or not self.by:
            ways["join"] = self.joined(self.table(lists=False))
            if self.rule != "fallback" and not is_wide:
                ways["window"] = self.windowed()
        calls = self._calls("by hand", verb, ways)
        if is_wide:
            calls.pop("by hand, join (streaming)", None)
        return calls

    def applying(self, verb):
        """Give the calls that join known fences."""
        known = self.table(lists=True).collect()
        return self._calls("known fences", verb, {"join": self.joined(known.lazy())})

    def _calls(self, kind, verb, ways):
        # Building a plan is part of its cost, as it is of ours.
        return {
            f"{kind}, {way} ({engine})": lambda r=rows, e=engine: getattr(self, verb)(r()).collect(
                engine=e
            )
            for way, rows in ways.items()
            for engine in ENGINES
        }

    def finite(self, name):
        column = pl.col(name)
        is_float = name in self.floats
        return pl.when(column.is_finite()).then(column.cast(pl.Float64)) if is_float else column

    def table(self, lists, by=None):
        by = self.by if by is None else by
        rows = self.frame.lazy().select(*by, *map(self.finite, self.columns))
        found = [
            pl.col(name).implode().list.agg(statistics(self.rule, pl.element()))
            if lists
            else statistics(self.rule, pl.col(name)).alias(name)
            for name in self.columns
        ]
        table = rows.group_by(by).agg(found) if by else rows.select(found)
        if self.rule == "fallback" and by:
            table = table.join(self.table(lists, []), how="cross", suffix=" overall")
        fences = {}
        for name in self.columns:
            get = pl.col(name).struct.field
            for side, fence in fences_of(self.rule, get("a"), get("b")).items():
                if self.rule == "fallback" and by:
                    fence = pl.when(get("n") < FEWEST_ROWS).then(f"{name} {side}").otherwise(fence)
                fences[f"{name} {side}"] = fence
        return table.select(*by, **fences)

    def joined(self, table):
        options = (
            {"on": self.by, "how": "left", "nulls_equal": True} if self.by else {"how": "cross"}
        )
        return lambda: self.frame.lazy().join(table, maintain_order="left", **options)

    def windowed(self):
        def fences(name):
            values = self.finite(name)
            both = statistics(self.rule, values)
            if self.rule != "mad" and not self.by:
                both = values.quantile([0.25, 0.75], "linear").list.to_struct(fields=["a", "b"])
            both = both.struct.with_fields(**fences_of(self.rule, pl.field("a"), pl.field("b")))
            return (both.over(self.by) if self.by else both).alias(f"{name} fences")

        def rows():
            held = self.frame.lazy().with_columns(map(fences, self.columns))
            return held.with_columns(
                pl.col(f"{name} fences").struct.field(side).alias(f"{name} {side}")
                for name in self.columns
                for side in SIDES
            )

        return rows

    def window(self, name, verb):
        """Give one expression for a column, as ours are: the flag, or the capped value."""
        both = statistics(self.rule, self.finite(name))
        both = both.struct.with_fields(**fences_of(self.rule, pl.field("a"), pl.field("b")))
        value, lower, upper = (pl.field("value"), *map(pl.field("fences").struct.field, SIDES))
        result = value.clip(lower, upper) if verb == "cap" else beyond(value, lower, upper)
        rows = pl.struct(value=pl.col(name), fences=both).struct.with_fields(result=result)
        return rows.struct.field("result").alias(name)

    def is_out(self, name):
        value, (lower, upper) = pl.col(name), self.sides(name)
        out = (value < lower) | (value > upper)
        out = out & value.is_not_nan() if name in self.floats else out
        return out.fill_null(False) if self.frame[name].has_nulls() else out

    def sides(self, name):
        return [pl.col(f"{name} {side}") for side in SIDES]

    def flag(self, rows):
        flags = {f"{name}_outlier": self.is_out(name) for name in self.columns}
        return rows.select(*self.frame.columns, **flags)

    def drop(self, rows):
        return rows.filter(~pl.any_horizontal(map(self.is_out, self.columns))).select(
            self.frame.columns
        )

    def cap(self, rows):
        capped = (pl.col(name).clip(*self.sides(name)) for name in self.columns)
        return rows.with_columns(capped).select(self.frame.columns)

    def null(self, rows):
        blanked = (pl.when(~self.is_out(name)).then(name) for name in self.columns)
        return rows.with_columns(blanked).select(self.frame.columns)

    def previous(self, rows):
        return self._filled(rows, pl.Expr.forward_fill)

    def interpolate(self, rows):
        return self._filled(rows, pl.Expr.interpolate)

    def _filled(self, rows, fill):
        def new(name):
            is_out = pl.col(f"{name} out")
            filled = fill(pl.when(~is_out).then(name))
            return pl.when(is_out).then(filled.over(self.by) if self.by else filled).otherwise(name)

        flagged = rows.with_columns(self.is_out(name).alias(f"{name} out") for name in self.columns)
        return flagged.with_columns(map(new, self.columns)).select(self.frame.columns)

    def outliers(self, rows):
        rows = rows.with_row_index("row").cache()

        def listed(name):
            value, (lower, upper) = pl.col(name).cast(pl.Float64), self.sides(name)
            spread = (upper - lower) / (6 if self.rule == "mad" else 4)
            score = (value - pl.when(value < lower).then(lower).otherwise(upper)) / spread
            fields = {"value": value, "lower": lower, "upper": upper, "score": score}
            return rows.filter(self.is_out(name)).select(
                "row", *self.by, column=pl.lit(name), **fields
            )

        return pl.concat(map(listed, self.columns)).sort(pl.col("score").abs(), descending=True)

    def summary(self, rows):
        def counts(name):
            value, (lower, upper) = pl.col(name), self.sides(name)
            present = value.is_not_nan() if name in self.floats else value.is_not_null()
            marks = {"present": present, "below": value < lower, "above": (value > upper) & present}
            return {f"{name} {kind}": mark for kind, mark in marks.items()}

        marks = {own: mark for name in self.columns for own, mark in counts(name).items()}
        sums = pl.len().alias("rows"), pl.col(list(marks)).sum()
        marked = rows.select(*self.by, **marks)
        table = (marked.group_by(self.by).agg(sums) if self.by else marked.select(sums)).cache()
        return pl.concat(
            table.select(
                *self.by,
                column=pl.lit(name),
                rows="rows",
                missing=pl.col("rows") - pl.col(f"{name} present"),
                below=f"{name} below",
                above=f"{name} above",
            )
            for name in self.columns
        ).sort(*self.by, "column")


def assert_same(verb, by, ours, theirs):
    """Compare the columns that both have. Fences may differ in their last digits."""
    theirs = theirs if isinstance(theirs, pl.DataFrame) else pl.from_pandas(theirs)
    if verb in ("outliers", "summary"):
        order = ["row", "column"] if verb == "outliers" else [*by, "column"]
        names = [name for name in theirs.columns if name not in ("score", "hint")]
        ours, theirs = (table.select(names).sort(order) for table in (ours, theirs))
    assert_frame_equal(
        ours, theirs, check_dtypes=False, rel_tol=1e-6, check_exact=verb in ("flag", "drop")
    )
