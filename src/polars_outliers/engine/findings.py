"""The outliers of some columns that share their formulas, among rows in memory."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, reduce

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX, bincount, frame_of, joined, repeat_each
from polars_outliers.engine.backend import Backend, Masks
from polars_outliers.engine.formulas import Formulas, View, parameter
from polars_outliers.engine.parameters import Stack
from polars_outliers.engine.verdicts import PLACE, ROW
from polars_outliers.kernels.sources import pool
from polars_outliers.rules.base import Candidates, Scope
from polars_outliers.rules.fences import SIDES

# From this many rows, a column's share of the work repays a thread.
THREADED_ROWS = 50_000
# So many values are worked out at a time, in memory that the next ones can use again.
_BLOCK_ROWS = 2**16
# What `order_by` is called beside the values, since it may be checked as well.
ORDER = f"{PREFIX}order"
_MARKED = ("missing", "below", "above")

# Some rows of each of some columns, which go by their position in the stack.
Cells = Mapping[int, pl.Series]


class Findings:
    """A stack against some rows.

    The backend marks the values beyond the fences that are constant in a group, and the other
    rules name their candidates. From then on only those few values are touched.
    """

    def __init__(self, stack: Stack, backend: Backend) -> None:
        self.columns, self.formulas = stack.columns, stack.formulas
        self._stack, self._backend, self._model_rows = stack, backend, backend.model_rows
        self._values = [backend.frame.get_column(name) for name in self.columns]

    @cached_property
    def flags(self) -> list[pl.Series]:
        """For each column, whether each row's value is an outlier."""
        if self.formulas.is_constant:
            return self._masks.flags
        none = pl.Series([False]).new_from_index(0, self._backend.frame.height)
        return [
            none.clone().scatter(rows, True).scatter(self._certain[i], True)
            for i, rows in self._confirmed.items()
        ]

    @cached_property
    def outliers(self) -> Cells:
        """The rows of each column's outliers, in rising order."""
        if self.formulas.is_constant:
            return dict(enumerate(self._masks.rows))
        return {i: _union(rows, self._certain[i]) for i, rows in self._confirmed.items()}

    @property
    def statuses(self) -> pl.Series:
        """The status of each group of each column."""
        return self._of_groups[2]

    @property
    def all_judged(self) -> bool:
        """Whether every group has fences, and every value too, which is known without counting."""
        if (self.statuses > status.FALLBACK).any():
            return False
        return self.formulas.is_constant or not self._verdicts["unjudged"].any()

    @cached_property
    def counts(self) -> pl.DataFrame:
        """The counts of each group of each column. `learned` are the outliers by learned fences."""
        missing, below, above = map(self._masks.counts.get_column, _MARKED)
        lacking, is_judged = None, self.statuses <= status.FALLBACK
        if not self.formulas.is_constant:
            cells, verdicts = self._candidates, self._verdicts
            if any(map(len, self._certain.values())):
                cells = {i: _union(rows, self._certain[i]) for i, rows in cells.items()}
                verdicts = self.at(cells, _verdicts)
            below, above, lacking = (self._count(cells, each) for each in verdicts)
        learned = below + above
        if not all(bound.rule.learns for bound in self.formulas.bound_rules):
            learned = self._count(self.outliers, self.at(self.outliers, _learned).to_series())
        rows = joined([self._backend.sizes] * len(self.columns))
        unjudged = (rows - missing - below - above) * ~is_judged
        if lacking is not None:
            unjudged += lacking * is_judged
        counts = {"rows": rows, "missing": missing, "unjudged": unjudged, "below": below}
        counts = {"status": self.statuses, **counts, "above": above, "learned": learned}
        return frame_of(each.alias(name) for name, each in counts.items())

    def accept(self, cells: Cells) -> None:
        """Take some outliers out of the `flags`, the `outliers` and the `counts`."""
        counts, outliers = self.counts.with_columns(accepted=pl.lit(0, pl.Int64)), self.outliers
        if any(map(len, cells.values())):
            less = {each.name: self._count(cells, each) for each in self.at(cells, _counted_as)}
            fewer = (counts[name] - each for name, each in less.items())
            counts = counts.with_columns(*fewer, accepted=less["below"] + less["above"])
            self.flags = [
                each.clone().scatter(cells[i], False) for i, each in enumerate(self.flags)
            ]
            self.outliers = {i: rows.filter(self.flags[i][rows]) for i, rows in outliers.items()}
        self.counts = counts

    def at(self, cells: Cells, view: View, *options: object, placed: bool = False) -> pl.DataFrame:
        """Work out a view of some values, one column after the other.

        If `placed`, it also has each one's `ROW`, and its `PLACE` in the tables of groups.
        """
        stages = self.formulas.stages(view, *options)
        terms = self._stack.carried(stages)
        backend = self._backend
        frame, codes, order_by = backend.frame, backend.codes, backend.task.order_by
        names = {name for bound in self.formulas.bound_rules for name in bound.rule.predictors}
        others = [frame.get_column(name) for name in names]
        if self.formulas.order is not None and order_by is not None:
            others.append(frame.get_column(order_by).alias(ORDER))

        def work_out(cells: Cells) -> pl.DataFrame:
            rows = joined(cells.values())
            groups = codes[rows]
            model_rows = groups if self._model_rows is None else self._model_rows[groups]
            model_rows += _firsts(cells, self._stack.height)
            values = joined(self._values[i][own] for i, own in cells.items())
            columns = [values.alias(self.formulas.column), *(term[model_rows] for term in terms)]
            columns += (other[rows] for other in others)
            table = frame_of([*columns, *self._row_terms(cells)])
            if stages.per_row:
                # Only a lazy plan works out once what its formulas share.
                plan = table.lazy().with_columns(**stages.per_row).select(**stages.results)
                table = plan.collect(engine="in-memory")
            else:
                table = table.select(**stages.results)
            if not placed:
                return table
            places = groups + _firsts(cells, self._backend.group_count)
            return table.hstack([rows.alias(ROW), places.alias(PLACE)])

        if sum(map(len, cells.values())) < THREADED_ROWS:
            return work_out(cells)
        # Where fences vary by row, a column's terms come from work that threads can't share.
        step = _BLOCK_ROWS if self.formulas.is_constant else self._backend.frame.height
        blocks = (
            {i: rows.slice(start, step)}
            for i, rows in cells.items()
            for start in range(0, len(rows), step)
        )
        return pl.concat(pool.run(work_out, blocks))

    def of_groups(self, table: pl.DataFrame, view: View, *options: object) -> pl.DataFrame:
        """Add to a table of each column's groups a view that needs only constant terms."""
        stages = self.formulas.stages(view, *options)
        terms = list(map(self._local, self._stack.carried(stages)))
        return table.hstack(terms).select(*table.columns, **stages.results)

    def split(self, cells: Cells, values: pl.Series) -> dict[int, pl.Series]:
        """Cut a column of the result of `at` into each column's part."""
        parts, start = {}, 0
        for position, rows in cells.items():
            parts[position], start = values.slice(start, len(rows)), start + len(rows)
        return parts

    @cached_property
    def _of_groups(self) -> list[pl.Series]:
        return [self._local(term) for term in self._stack.evaluate(_marking_terms(self.formulas))]

    @cached_property
    def _masks(self) -> Masks:
        values = self._values
        if self.formulas.rounding.step != 1:
            values = [pl.select(self.formulas.number(pl.lit(each))).to_series() for each in values]
        lower, upper, _ = self._of_groups
        return self._backend.mark(values, lower, upper)

    @cached_property
    def _of_varying_rules(self) -> list[Mapping[str, Candidates] | None]:
        rules = (bound.rule for bound in self.formulas.bound_rules)
        return [self._backend.candidates(rule) for rule in rules if rule.scope is not Scope.GROUP]

    @cached_property
    def _candidates(self) -> Cells:
        """The rows that may be outliers, or may have no fences."""
        backend, found = self._backend, self._of_varying_rules
        if None in found:
            everyone = pl.int_range(backend.frame.height, dtype=pl.UInt32, eager=True)
            return dict.fromkeys(range(len(self.columns)), everyone)

        def gather(name: str, marked: pl.Series) -> pl.Series:
            named = [each[name] for each in found if each]
            own = (rows for each in named for rows in (each.rows, each.unjudged))
            parts = [marked, backend.null_order_rows, *(pl.Series(r, dtype=pl.UInt32) for r in own)]
            return pl.concat(parts).sort().unique(maintain_order=True)

        return dict(enumerate(map(gather, self.columns, self._masks.rows)))

    @cached_property
    def _certain(self) -> Cells:
        """The outliers that the rules' kernels are sure of."""
        found = self._of_varying_rules

        def gather(name: str) -> pl.Series:
            own = (pl.Series(each[name].outliers, dtype=pl.UInt32) for each in found if each)
            return reduce(_union, own, pl.Series(dtype=pl.UInt32))

        return dict(enumerate(map(gather, self.columns)))

    @cached_property
    def _confirmed(self) -> Cells:
        """The candidates that the formulas find to be outliers."""
        flags = self.split(self._candidates, self._verdicts["below"] | self._verdicts["above"])
        return {i: rows.filter(flags[i]) for i, rows in self._candidates.items()}

    @cached_property
    def _verdicts(self) -> pl.DataFrame:
        return self.at(self._candidates, _verdicts)

    def _row_terms(self, cells: Cells) -> Iterator[pl.Series]:
        for i, bound in enumerate(self.formulas.bound_rules):
            if names := bound.row_terms:
                candidates = self._backend.candidates(bound.rule) or {}
                asked = {self.columns[n]: rows for n, rows in cells.items() if len(rows)}
                found = [candidates[name].terms(rows.to_numpy()) for name, rows in asked.items()]
                for name in names:
                    own = [
                        pl.Series(each[name], dtype=pl.Float64, nan_to_null=True) for each in found
                    ]
                    yield joined(own or [pl.Series(dtype=pl.Float64)]).alias(parameter("", i, name))

    def _count(self, cells: Cells, chosen: pl.Series) -> pl.Series:
        """Count the chosen cells in each group of each column."""
        groups = self._backend.group_count
        places = self._backend.codes[joined(cells.values())] + _firsts(cells, groups)
        return bincount(places.filter(chosen), len(self.columns) * groups)

    def _local(self, term: pl.Series) -> pl.Series:
        """Take a term from a model's groups to those of the rows."""
        return term if self._model_rows is None else term[self._index]

    @cached_property
    def _index(self) -> pl.Series:
        assert self._model_rows is not None
        count = len(self.columns)
        firsts = repeat_each(
            [i * self._stack.height for i in range(count)], [len(self._model_rows)] * count
        )
        return joined([self._model_rows] * count) + firsts


def _union(rows: pl.Series, others: pl.Series) -> pl.Series:
    """Merge two lists of rising rows."""
    if rows.is_empty() or others.is_empty():
        return others if rows.is_empty() else rows
    return pl.concat([rows, others]).sort().unique(maintain_order=True)


def _firsts(cells: Cells, height: int) -> pl.Series | int:
    """Give where each cell's column starts, in a table that has so many rows for each."""
    firsts = [i * height for i in cells]
    return firsts[0] if len(firsts) == 1 else repeat_each(firsts, map(len, cells.values()))


@lru_cache(maxsize=2048)
def _marking_terms(formulas: Formulas) -> dict[str, pl.Expr]:
    """Give what marking needs of each group: the lower and the upper limit, and the status."""
    limits = {f"{PREFIX}{side} limit": formulas.constant_limit(side) for side in SIDES}
    return {**limits, f"{PREFIX}status": formulas.status()}


def _verdicts(formulas: Formulas) -> dict[str, pl.Expr]:
    below, above = map(formulas.beyond, SIDES)
    return {"below": below, "above": above, "unjudged": formulas.unjudged()}


def _counted_as(formulas: Formulas) -> dict[str, pl.Expr]:
    below, above = map(formulas.beyond, SIDES)
    return {"below": below, "above": above, **_learned(formulas)}


def _learned(formulas: Formulas) -> dict[str, pl.Expr]:
    below, above = (formulas.beyond(side, learned_only=True) for side in SIDES)
    return {"learned": below | above}
