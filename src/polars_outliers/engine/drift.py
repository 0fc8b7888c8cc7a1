"""Drift: how each group of a batch differs from the same group when the model was fitted.

A model keeps three quantiles of each group, its *reference quantiles*: of the values or, where
fences vary from row to row, of the residuals. Unlike a mean and a deviation, they bear skew and
outliers. A batch's are measured as any fit measures its own, so they are exact however rows are
split. Where the outer two coincide, as in rain, the scale shows in the *departures*: the distances
from the centre of the values that differ from it.

The parts, in order: what a model keeps (`Reference`), measuring rows (`DriftMeter`), the last step
of a fit (`fit_model`), the comparison (`Drift`), and whether chance explains it. docs/models.md has
the method, and benchmarks/false_alarms.py measures it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial, reduce
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.batches import Batches
from polars_outliers.base.columns import PREFIX, col, family
from polars_outliers.base.spill import Spill
from polars_outliers.base.statistics import LevelRequest, Quantile, Request
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.engine.batches import fit_batches, judge_batches
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas, lookup, parameter
from polars_outliers.engine.judging import BackendName, judge
from polars_outliers.engine.parameters import Measured, Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views import tables
from polars_outliers.rules.base import QUARTILES, BoundRule, Scope

FIELDS = ("status", "rows", "missing_share", "shift", "ratio", "absent", "new")
# Fewer values have no quartiles to speak of.
MIN_VALUES = 4

_QUANTILES = ("low", "centre", "high")
# Half of a smooth series equals its moving median, so the quartiles of its residuals are both 0.
_OCTILES = (Quantile(0.125), Quantile(0.5), Quantile(0.875))
# Residuals that spread less than this share of the rule's noise are rounding, or a pile of zeros.
_FLAT = 0.25
# A fit leaves its own rows smaller residuals than new ones, so it takes this many to count as one.
_RESIDUALS_PER_VALUE = 4
# A value within this share of the spread from a reference quantile counts as on it.
_NEAR = 0.01

# What is measured of a column: its values or residuals, their departures, and the values that are
# there but in rows which the rule can't use. Each gives these fields, from those of its answer.
_Part = Literal["value", "departure", "unusable"]
_MEASURED: dict[_Part, dict[str, str]] = {
    "value": {field: field for field in ("n", *_QUANTILES)},
    "departure": {"departure_n": "n", "departure": "centre"},
    "unusable": {"unusable": "n"},
}


@dataclass(frozen=True)
class Reference:
    """What a model keeps of a column for drift: with the `bound` that has this `index`."""

    bound: BoundRule
    index: int

    @classmethod
    def of(cls, bound_rules: Sequence[BoundRule]) -> "Reference":
        """Take the first rule that learns, if any does."""
        index = next((i for i, bound in enumerate(bound_rules) if bound.rule.learns), 0)
        return cls(bound_rules[index], index)

    @property
    def of_residuals(self) -> bool:
        return self.bound.rule.scope is not Scope.GROUP

    @property
    def has_centre(self) -> bool:
        """If not, as in format 1, the midpoint of the other two quantiles stands in."""
        return self.of_residuals or not {"median", "mean"}.isdisjoint(self.bound.statistics)

    @cached_property
    def quantiles(self) -> dict[str, Quantile]:
        """Which quantiles are the `low`, `centre` and `high` ones."""
        if self.bound.rule.scope is Scope.WINDOW:
            return dict(zip(_QUANTILES, _OCTILES, strict=True))
        found = (self._measured.get(name) or QUARTILES[name] for name in self._names)
        return dict(zip(_QUANTILES, found, strict=True))

    @lru_cache(maxsize=256)  # noqa: B019
    def numbers(self, stored: tuple[str, ...]) -> dict[str, pl.Expr]:
        """Give what a comparison needs, from a table of parameters with the `stored` columns.

        A shift counts in `unit`s. No distance between the outer quantiles counts as less than
        `floor`. They are as certain as those of `fitted` values, and a value this `near` is on one.
        Only a group without spread has a `least_departure`. The fit had so many `usable` and
        `unusable` values. A group that falls back is not `is_own`.
        """
        rule, get = self.bound.rule, lookup("", self.index)

        def known(name: str | None) -> pl.Expr:
            is_stored = name is not None and parameter("", self.index, name) in stored
            return get(name) if name and is_stored else pl.lit(None, pl.Float64)

        noise, count = known(rule.noise), known("residual_n")
        if self.of_residuals:
            noise = pl.when(count.ne_missing(0)).then(noise)
            kept, middle = [known(f"residual_{name}") for name in _QUANTILES], pl.lit(0.0)
        else:
            kept, middle = (
                list(map(known, self._names)),
                pl.coalesce(known("mean"), known("median")),
            )
        low, centre, high = self._completed(kept, middle, noise)
        size = pl.max_horizontal(low.abs(), high.abs())
        rounding = FENCE_EPSILONS * epsilon(self.bound.dtype) * size
        unit, fitted, is_flat = noise, get("n"), high - low <= rounding
        if self.of_residuals:
            deviation = (high - low) / (2 * _deviate(self.quantiles["high"]))
            is_flat = deviation < _FLAT * noise
            unit = pl.when(is_flat).then(noise).otherwise(deviation)
            fitted = count.fill_null(fitted).cast(pl.Int64) // _RESIDUALS_PER_VALUE
        min_spread = pl.lit(getattr(rule, "min_spread", None) or 0.0)
        floor = pl.max_horizontal(pl.when(is_flat).then(noise), min_spread)
        near = rounding + _NEAR * (high - low).clip(floor)
        unusable = known("residual_unusable"), known("zeros") + known("negatives"), 0
        numbers = {
            "low": low,
            "centre": centre if self.has_centre else (low + high) / 2,
            "high": high,
            "unit": unit,
            "floor": floor,
            "min_spread": min_spread,
            "fitted": fitted,
            "near": near,
            "least_departure": pl.when(is_flat).then(near if self.of_residuals else rounding),
            "departure_n": known("departure_n").cast(pl.Int64),
            "departure": known("departure"),
            "usable": get("n"),
            "unusable": pl.coalesce(unusable).cast(pl.Int64),
        }
        is_judged = pl.when((get("status") <= status.FALLBACK) & rule.learns)
        numbers = {name: is_judged.then(each) for name, each in numbers.items()}
        return numbers | {"is_own": get("status") < status.FALLBACK}

    def _completed(self, kept: list[pl.Expr], middle: pl.Expr, noise: pl.Expr) -> list[pl.Expr]:
        """Place the quantiles that weren't kept: as for normal values, where there is a middle."""
        low, centre, high = kept
        if not self.has_centre:
            # A tail that `Percentile` doesn't check has no fence, but its spread ends there.
            return [pl.coalesce(low, high - noise), centre, pl.coalesce(high, low + noise)]
        guesses = (middle + _deviate(each) * noise for each in self.quantiles.values())
        return list(map(pl.coalesce, kept, guesses))

    @cached_property
    def _measured(self) -> dict[str, Quantile]:
        requests = (
            request for request, _ in self.bound.requests if isinstance(request, LevelRequest)
        )
        named = (item for request in requests for item in request.statistics.items())
        return {name: each for name, each in named if isinstance(each, Quantile)}

    @property
    def _names(self) -> tuple[str, ...]:
        """The parameters that hold the quantiles. In format 1, `Percentile` has only its fences."""
        only_fences = "lower" in self._measured and "q1" not in self._measured
        return ("lower", "median", "upper") if only_fences else tuple(QUARTILES)


def _deviate(quantile: Quantile) -> float:
    return NormalDist().inv_cdf(quantile.share)


@dataclass(frozen=True)
class DriftMeter:
    """Measures some rows in each of a model's columns that has a learned rule.

    A measurement has a row for each group and column: the keys, `POSITION`, and the fields that
    are `_MEASURED`. Those that the model has no use for are null. With `only_departures`, a fit
    learns those.
    """

    parameters: Parameters
    only_departures: bool = False

    @cached_property
    def references(self) -> dict[str, Reference]:
        task = self.parameters.task
        found = {name: Reference.of(task.bound_rules[name]) for name in task.columns}
        return {name: each for name, each in found.items() if each.bound.rule.learns}

    def fitted(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Give `Reference.numbers` for rows that have the keys and a `POSITION`."""
        parameters, task = self.parameters, self.parameters.task
        model_rows = find_model_rows(groups[list(task.keys)], parameters) if task.by else 0
        return self._numbers[groups[POSITION] * parameters.height + model_rows]

    def measure(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        """Measure rows in memory, which hold whole groups."""
        return self._stacked(verdicts.backend.measure_others(self._values(verdicts), self._jobs))

    def keyed_values(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        """Give the keys and the values to measure, for rows that may hold parts of groups."""
        return verdicts.frame.select(*verdicts.task.key_columns, *self._values(verdicts))

    def measure_in_passes(self, values: Batches) -> pl.DataFrame:
        """Measure the `keyed_values` of a whole table."""
        from polars_outliers.engine.kernel.bounded import measure_in_passes

        keys = {key: key for key in self.parameters.task.keys}
        return self._stacked(measure_in_passes(values, keys, self._jobs))

    def lazy_values(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Give the `keyed_values` as a query, for rules that need no neighbours."""
        task, schema = self.parameters.task, frame.collect_schema()
        types = {key: schema[name] for key, name in task.keys.items()}
        types |= dict.fromkeys(self._jobs.values(), pl.Float64())
        return frame.select(map(col, task.reads)).map_batches(
            lambda rows: self.keyed_values(judge(rows, self.parameters)),
            schema=types,
            streamable=True,
        )

    def count(self, verdicts: EagerVerdicts, factor: float) -> pl.DataFrame:
        """Give the keys, `POSITION`, and counts that add up over batches.

        They are those of the values below and above each reference quantile, and of the departures
        that are `further` and `nearer` than the fitted one by some factor.
        """
        rows, found = verdicts.backend, []
        for name in self.references:
            groups, values = self._groups(verdicts, name), self._value(verdicts, name)
            fitted = self.fitted(groups).fill_null(float("nan"))
            finite = values.set(values.is_infinite().fill_null(False), None)
            for each in _QUANTILES:
                ends = fitted[each] - fitted["near"], fitted[each] + fitted["near"]
                counts = rows.mark([finite], *ends).counts
                groups = groups.hstack([counts[s].alias(f"{s} {each}") for s in ("below", "above")])
            ends = fitted["departure"] / factor, fitted["departure"] * factor
            counts = rows.mark([self._departures(verdicts, name, values)], *ends).counts
            found.append(groups.with_columns(further=counts["above"], nearer=counts["below"]))
        return pl.concat(found)

    @cached_property
    def _numbers(self) -> pl.DataFrame:
        found = []
        for name in self.parameters.task.columns:
            reference, table = (
                Reference.of(self.parameters.task.bound_rules[name]),
                self.parameters.tables[name],
            )
            found.append(table.lazy().select(**reference.numbers(tuple(table.columns))))
        return pl.concat(found).collect(engine="in-memory")

    @cached_property
    def _parts(self) -> dict[str, dict[_Part, LevelRequest]]:
        """What to measure of each column."""
        found: dict[str, dict[_Part, LevelRequest]] = {}
        for position, (name, reference) in enumerate(self.references.items()):
            departures = self.parameters.tables[name].get_column(
                parameter("", reference.index, "departure"), default=pl.Series()
            )
            wanted: dict[_Part, dict[str, Quantile]] = {}
            if not self.only_departures:
                wanted["value"] = reference.quantiles
            if not self.only_departures and reference.of_residuals:
                wanted["unusable"] = {}
            if self.only_departures or departures.count():
                wanted["departure"] = {"centre": Quantile(0.5)}
            found[name] = {
                part: LevelRequest(f"{PREFIX}{part}{position}", own) for part, own in wanted.items()
            }
        return found

    @cached_property
    def _jobs(self) -> dict[Request, str]:
        return {
            request: request.column for parts in self._parts.values() for request in parts.values()
        }

    def _stacked(self, measured: Measured) -> pl.DataFrame:
        types = dict.fromkeys(("n", "departure_n", "unusable"), pl.Int64())
        found = [pl.DataFrame(schema=types | dict.fromkeys((*_QUANTILES, "departure"), pl.Float64))]
        for name, parts in self._parts.items():
            fields = (
                pl.Series(field, measured.answers[request][answer], nan_to_null=True)
                for part, request in parts.items()
                for field, answer in _MEASURED[part].items()
            )
            position = pl.lit(self.parameters.task.positions[name], pl.UInt32).alias(POSITION)
            found.append(pl.DataFrame([*measured.keys, *fields]).with_columns(position))
        return pl.concat(found, how="diagonal_relaxed")

    def _values(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        found: dict[str, pl.Series] = {}
        for name, parts in self._parts.items():
            values = self._value(verdicts, name)
            ways: dict[_Part, Callable[[], pl.Series]] = {
                "value": values.clone,
                "departure": partial(self._departures, verdicts, name, values),
                "unusable": partial(self._unusable, verdicts, name),
            }
            found |= {request.column: ways[part]() for part, request in parts.items()}
        return pl.DataFrame(found)

    def _value(self, verdicts: EagerVerdicts, name: str) -> pl.Series:
        bound = self.references[name].bound
        if self.references[name].of_residuals:
            return verdicts.residuals(name, bound.rule)
        return verdicts.frame.select(bound.in_frame(verdicts.schema).scaled(name))[:, 0]

    def _departures(self, verdicts: EagerVerdicts, name: str, values: pl.Series) -> pl.Series:
        """Give the distances from the centre of the values that depart from it, and else null."""
        fitted = self.fitted(self._groups(verdicts, name))
        centre, least = fitted["centre"].fill_null(0), fitted["least_departure"].fill_null(math.inf)
        [rows] = verdicts.backend.mark([values], centre - least, centre + least).rows
        distances = (values[rows] - centre[verdicts.backend.codes[rows]]).abs()
        return values.clear(len(values)).scatter(rows, distances.replace(math.inf, None))

    def _unusable(self, verdicts: EagerVerdicts, name: str) -> pl.Series:
        """Give 0 for each value that is there, in a row that the rule can't use, and else null."""
        bound = self.references[name].bound
        bound = bound.in_frame(verdicts.schema)
        needed = {name, *bound.partners, *bound.rule.predictors}
        usable = pl.all_horizontal(bound.scaled(n).is_finite().fill_null(False) for n in needed)
        is_there = bound.number(name).is_not_nan()
        return verdicts.frame.select(pl.when(is_there, ~usable).then(0.0)).to_series()

    def _groups(self, verdicts: EagerVerdicts, name: str) -> pl.DataFrame:
        rows, position = verdicts.backend, verdicts.task.positions[name]
        positions = pl.repeat(position, rows.group_count, dtype=pl.UInt32, eager=True)
        return pl.DataFrame([*rows.keys, positions.alias(POSITION)])


class Measurement:
    """A table's measurement, gathered from the verdicts on its batches.

    Whoever judges them takes the `view` of each one's verdicts, and hands that to `add`.
    """

    def __init__(self, meter: DriftMeter, table: Batches, whole_groups: bool = False) -> None:
        self.meter, self._table = meter, table
        needs_neighbours = meter.parameters.task.needs_neighbours
        self._whole = whole_groups or needs_neighbours or table.max_bytes is None
        self._taken = Spill[pl.DataFrame](math.inf if self._whole else 0)

    @property
    def view(self) -> Callable[[EagerVerdicts], pl.DataFrame] | None:
        """Measures whole groups, or else takes values to measure later. Workers keep their own."""
        if not self.meter.references or (self._table.executor.is_cluster and not self._whole):
            return None
        return self.meter.measure if self._whole else self.meter.keyed_values

    def add(self, taken: pl.DataFrame) -> None:
        """Take what the `view` gave for a batch."""
        self._taken.append(taken)

    def finish(self) -> pl.DataFrame | None:
        """Give the measurement, or None for a model that has learned nothing."""
        meter, table = self.meter, self._table
        if not meter.references:
            return None
        if self._whole:
            return pl.concat(self._taken)
        if table.executor.is_cluster:
            return meter.measure_in_passes(table.pipe(meter.lazy_values))
        return meter.measure_in_passes(Batches.of(self._taken.scan(), table.max_bytes))


def fit_model(table: Batches, task: Task, backend: BackendName = "auto") -> Parameters:
    """Learn all that a model holds: the fences, and what drift is measured from."""
    if table.max_bytes is None:
        table = Batches.of(table.collect(task.reads))
    parameters = fit_batches(table, task, backend)
    varying = [rule for rule in task.judged_by if rule.scope is not Scope.GROUP]
    # Only the kernels give residuals without working out every row's fences.
    backend = "numba" if varying else backend
    references = DriftMeter(parameters).references
    if names := [name for name, each in references.items() if each.of_residuals]:
        fields = {field: f"residual_{field}" for field in ("n", *_QUANTILES, "unusable")}
        parameters = _store(parameters, DriftMeter(parameters.only(names)), table, backend, fields)
    if names := _with_flat_groups(parameters):
        meter = DriftMeter(parameters.only(names), only_departures=True)
        fields = {field: field for field in _MEASURED["departure"]}
        parameters = _store(parameters, meter, table, backend, fields)
    return parameters


def _with_flat_groups(parameters: Parameters) -> list[str]:
    """Name the columns in which a judged group has no spread."""
    task, names = parameters.task, []
    for stack in parameters.stacks(task.dtypes, {}):
        numbers = Reference.of(task.bound_rules[stack.columns[0]]).numbers(
            tuple(stack.table.columns)
        )
        is_flat = stack.table.select(numbers["least_departure"].is_not_null())
        names += [stack.columns[i] for i in (is_flat[:, 0].arg_true() // stack.height).unique()]
    return names


def _store(
    parameters: Parameters,
    meter: DriftMeter,
    table: Batches,
    backend: BackendName,
    fields: Mapping[str, str],
) -> Parameters:
    """Add some `fields` of a measurement to the parameters, each under the name it maps to."""

    def measure(meter: DriftMeter) -> pl.DataFrame:
        measurement = Measurement(meter, table)
        if view := measurement.view:
            for taken in judge_batches(table, meter.parameters, view, backend):
                measurement.add(taken)
        measured = measurement.finish()
        assert measured is not None
        return measured

    task, chosen, stored = parameters.task, meter.parameters, dict(parameters.tables)
    own, overall = measure(meter), None
    model_rows = find_model_rows(own[list(task.keys)], parameters) if task.by else own[POSITION] * 0
    if task.fallback and not chosen.task.needs_neighbours:
        lent = {name: each.tail(1) for name, each in stored.items()}
        ungrouped = replace(chosen.task, by=(), fallback=False)
        lender = Parameters(ungrouped, pl.DataFrame(), lent, has_unseen=False)
        overall = measure(replace(meter, parameters=lender))
    # Columns that share their rules are judged from one table, so they all get the fields.
    kinds = {task.rules[name] for name in meter.references}
    for name in (name for name in task.columns if task.rules[name] in kinds):
        index, position = (
            Reference.of(task.bound_rules[name]).index,
            chosen.task.positions.get(name),
        )
        is_its, state, added = own[POSITION].eq_missing(position), lookup("", index)("status"), {}
        for field, stored_as in fields.items():
            found = own[field].clear(parameters.height)
            found.scatter(model_rows.filter(is_its), own[field].filter(is_its))
            added[parameter("", index, stored_as)] = (
                pl.when(state < status.FALLBACK)
                .then(found)
                .when(state == status.FALLBACK)
                .then(None if overall is None or position is None else overall[field][position])
            )
        stored[name] = stored[name].with_columns(**added)
    return replace(parameters, tables=stored)


@dataclass(frozen=True)
class Drift:
    """A batch against a model. `groups` has a row for each group and column of either.

    It holds the keys, `POSITION` and the `FIELDS`; how many `values` there are, of which `n` were
    measured; and the `fitted` ones that they are compared with, where a group has its own.
    """

    meter: DriftMeter
    groups: pl.DataFrame

    @classmethod
    def of(cls, meter: DriftMeter, counts: pl.DataFrame, measured: pl.DataFrame | None) -> "Drift":
        """Compare a batch, given its counts and its measurement."""
        parameters, keys = meter.parameters, list(meter.parameters.task.keys)
        groups = counts.select(
            *keys,
            POSITION,
            "status",
            "rows",
            values=pl.col("rows") - pl.col("missing"),
            outliers=pl.col("below") + pl.col("above"),
            missing_share=(pl.col("missing") / pl.col("rows")).fill_nan(None),
            new=find_model_rows(counts[keys], parameters) == parameters.groups if keys else False,
        )
        if measured is None:
            nothing = pl.lit(None, pl.Float64)
            groups = groups.with_columns(shift=nothing, ratio=nothing, n=nothing, fitted=nothing)
        else:
            on = [*keys, POSITION]
            found = groups.join(measured, on, "left", nulls_equal=True, maintain_order="left")
            groups = groups.hstack(_changes(meter, found))
        groups = _with_absent(groups, parameters) if keys else groups
        return cls(meter, groups.with_columns(absent=pl.col("rows") == 0))

    @classmethod
    def of_verdicts(cls, verdicts: EagerVerdicts) -> "Drift":
        """Compare rows in memory with the model that judged them."""
        meter = DriftMeter(verdicts.parameters)
        return cls.of(
            meter, verdicts.counted, meter.measure(verdicts) if meter.references else None
        )

    @classmethod
    def of_batches(cls, table: Batches, parameters: Parameters, backend: BackendName) -> "Drift":
        """Compare a table that is not held."""
        measurement, counts = Measurement(DriftMeter(parameters), table), list[pl.DataFrame]()
        for verdicts in judge_batches(table, parameters, lambda verdicts: verdicts, backend):
            both = pl.concat([*counts, verdicts.counted]).lazy()
            counts = [tables.merge_counts(both, parameters.task).collect()]
            if view := measurement.view:
                measurement.add(view(verdicts))
        return cls.of(measurement.meter, counts[0], measurement.finish())

    @property
    def task(self) -> Task:
        return self.meter.parameters.task

    @property
    def table(self) -> pl.DataFrame:
        """The table that `Model.drift` gives."""
        return tables.finish(self.groups.lazy(), self.task, FIELDS).collect()

    def beyond(self, limit: float, table: Batches) -> pl.DataFrame:
        """Keep the `groups` that have drifted past a limit, the furthest first, with their `sign`.

        The batch's `table` is read again only if some group passes the limit.
        """

        def add(*parts: pl.DataFrame) -> pl.DataFrame:
            summed = pl.concat(parts).group_by(*self.task.keys, POSITION).sum()
            return summed.select(parts[0].columns)

        count, parameters = partial(self.meter.count, factor=limit), self.meter.parameters
        return unexplained(
            self, limit, lambda: reduce(add, judge_batches(table, parameters, count))
        )


def _changes(meter: DriftMeter, found: pl.DataFrame) -> pl.DataFrame:
    """Compare each row of a measurement, whose fields are called `new ...` here, with the fit."""
    positions = meter.parameters.task.positions
    centred = [positions[name] for name, each in meter.references.items() if each.has_centre]
    own = ("unusable", "departure_n", "departure", *_QUANTILES)
    both = found.rename({name: f"new {name}" for name in own}).hstack(meter.fitted(found))
    low, centre, high = (pl.col(f"new {name}") for name in _QUANTILES)
    centre = pl.when(pl.col(POSITION).is_in(centred)).then(centre).otherwise((low + high) / 2)
    ratio = (high - low).clip("floor") / (pl.col("high") - pl.col("low")).clip("floor")
    count, values = pl.col("n").fill_null(0), pl.col("values")
    unusable = pl.coalesce("new unusable", values - count)
    # Departures tell of the scale only while they are from the same common value.
    is_alike = ((centre - pl.col("centre")).abs() <= pl.col("near")) & (pl.col("departure_n") > 0)
    further = pl.col("new departure").clip("min_spread") / pl.col("departure").clip("min_spread")
    changes = both.select(
        "n",
        "usable",
        "unusable",
        "departure_n",
        "new departure_n",
        unusable.alias("new unusable"),
        shift=((centre - pl.col("centre")) / pl.col("unit")).fill_nan(0.0),
        bulk_ratio=pl.when(count >= MIN_VALUES).then(ratio.fill_nan(1.0)),
        departure_ratio=pl.when(is_alike, pl.col("new departure_n") >= MIN_VALUES).then(further),
        fitted=pl.when("is_own").then("fitted"),
        has_collapsed=(unusable == values) & (values >= MIN_VALUES) & pl.col("unit").is_not_null(),
    )
    bulk, departure = pl.col("bulk_ratio"), pl.col("departure_ratio")
    larger = pl.when(departure.log().abs() > bulk.log().abs()).then(departure).otherwise(bulk)
    return changes.with_columns(ratio=pl.when("has_collapsed").then(0.0).otherwise(larger))


def _with_absent(table: pl.DataFrame, parameters: Parameters) -> pl.DataFrame:
    keys = list(parameters.task.keys)
    is_seen = (pl.int_range(pl.len()) % parameters.groups).is_in(
        find_model_rows(table[keys], parameters).cast(pl.Int64).implode()
    )
    absent = pl.concat(parameters.show(_of_no_rows)).filter(~is_seen).collect()
    shared = {key: _shared(table[key].dtype, absent[key].dtype) for key in keys}
    casts = [pl.col(key).cast(dtype) for key, dtype in shared.items() if dtype is not None]
    both = (each.with_columns(casts) for each in (table, absent))
    return pl.concat(both, how="diagonal_relaxed")


def _of_no_rows(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"status": formulas.status(), "rows": pl.lit(0, pl.Int64), "new": pl.lit(False)}


def _shared(own: pl.DataType, learned: pl.DataType) -> pl.DataType | None:
    """Give a type for the keys of both batch and model, or None where Polars finds one."""
    if own == learned or pl.Null in (own, learned):
        return None
    return {"text": pl.String(), "times with a zone": own}.get(family(own))


# A small group passes any limit now and then, and among thousands some always do. So a group must
# also show in its counts that it has changed: if its values come from where the fitted ones did,
# the number below a fitted quantile is beta-binomial, or less with ties, in any distribution.

# The most good batches that may stop: half for a single group, and half for a column as a whole.
_FALSE_ALARMS = 1e-3
# The counts that are tested: on either side of each quantile, and in and outside the outer two.
_TESTS = 2 * len(_QUANTILES) + 2
# This share of a group may cross a quantile unnoticed. In rounded data, less can double the spread.
_LEEWAY = 0.05
# The standard error of the logarithm of the IQR of n normal values, times the root of n.
_SPREAD_ERROR = 1.17

_SHIFT, _RATIO = pl.col("shift"), pl.col("ratio")
# How far a group has drifted: the lowest limit that it stays within.
SIZE = pl.max_horizontal(_SHIFT.abs(), _RATIO, 1 / _RATIO)

_Group = Mapping[str, Any]


class _Sign(NamedTuple):
    """A sign of drift: the `ways` in which a group passes the limit, and how `surprises` are found.

    A group that passes `clearly` may be stopped by itself. Others need most of their column.
    """

    name: str
    ways: list[pl.Expr]
    clearly: pl.Expr
    surprises: Callable[[_Group, Reference], Iterable[float]]


def unexplained(drift: Drift, limit: float, count: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    """Do what `Drift.beyond` does. `count` gives `DriftMeter.count` of the whole batch."""
    meter, groups = drift.meter, drift.groups.filter(pl.col("values") > 0, pl.col("fitted") > 0)
    task, allowed = drift.task, _FALSE_ALARMS / 2 / max(groups.height, 1)
    for_group = math.log(_TESTS / allowed)
    for_column = math.log(_TESTS * len(meter.references) / (_FALSE_ALARMS / 2))
    counts = cache(lambda: count().cast({key: groups[key].dtype for key in task.keys}))
    found = []
    for sign in _signs(limit, allowed):
        most = (way & (way.mean().over(POSITION) > 0.5) for way in sign.ways)
        marked = groups.with_columns(
            alone=sign.clearly.fill_null(False), with_most=pl.any_horizontal(most).fill_null(False)
        )
        if not (marked["alone"] | marked["with_most"]).any():
            continue
        on = [*task.keys, POSITION]
        marked = marked.join(counts(), on, nulls_equal=True, maintain_order="left")
        marked = marked.filter(pl.any_horizontal(way.is_not_null() for way in sign.ways))
        for (position,), own in marked.group_by(POSITION, maintain_order=True):
            reference, pools = meter.references[task.columns[position]], own["with_most"].any()
            own = own if pools else own.filter("alone")
            rows = own.drop(task.keys).iter_rows(named=True)
            surprises = [list(sign.surprises(row, reference)) for row in rows]
            alone = own["alone"] & (pl.Series(map(max, surprises), dtype=pl.Float64) > for_group)
            together = pools and _together(surprises) > for_column
            own = own.filter(alone | (own["with_most"] & together))
            found.append(own.with_columns(sign=pl.lit(sign.name)))
    if not found:
        return groups.clear()
    once = pl.concat(found).unique([*task.keys, POSITION], keep="first", maintain_order=True)
    return once.sort(SIZE, "values", descending=True, maintain_order=True)


def _signs(limit: float, allowed: float) -> list[_Sign]:
    """Give the signs: fewer usable values, a bulk that has changed, or departures that have.

    Alone, the bulk's ratio must also lie further from 1 than normal values would put it by chance.
    Or else a small group that has moved a little would be stopped for its spread.
    """
    values, bulk, departures = pl.col("values"), pl.col("bulk_ratio"), pl.col("departure_ratio")
    was_usable = pl.col("usable") / (pl.col("usable") + pl.col("unusable"))
    fewer = 1 - pl.col("new unusable") / values < was_usable / limit
    up, down, wider, narrower = limit < _SHIFT, _SHIFT.lt(-limit), bulk > limit, bulk < 1 / limit
    error = _SPREAD_ERROR * (1 / pl.col("n") + 1 / pl.col("fitted")).sqrt()
    is_clear = bulk.log().abs() > -NormalDist().inv_cdf(allowed) * error
    further, nearer = departures > limit, departures < 1 / limit
    changed = up | down | ((wider | narrower) & is_clear)
    return [
        _Sign("unusable", [fewer], fewer & (values >= MIN_VALUES), _of_unusable),
        _Sign("bulk", [up, down, wider, narrower], changed, _of_bulk),
        _Sign("departures", [further, nearer], further | nearer, _of_departures),
    ]


def _of_unusable(group: _Group, _: Reference) -> Iterator[float]:
    """Unusable values that are all outliers are not of a kind that was common in the fit."""
    values = group["values"]
    fitted = 0 if group["outliers"] == values else group["unusable"]
    yield surprise(
        group["new unusable"] - int(_LEEWAY * values), values, fitted + 1, group["usable"]
    )


def _of_departures(group: _Group, _: Reference) -> Iterator[float]:
    """Test the counts beyond the limit, and not beyond the median, since rain comes in spells."""
    fitted = int(group["departure_n"])
    half = math.ceil((fitted + 1) / 2)
    for name in ("further", "nearer"):
        yield surprise(group[name], group["new departure_n"], half, fitted + 1 - half)


def _of_bulk(group: _Group, reference: Reference) -> Iterator[float]:
    """Give the `surprise` of each of a group's counts."""
    values, fitted = int(group["n"]), int(group["fitted"])

    def gaps(share: float) -> int:
        """Count the gaps between the sorted fitted values that reach below a quantile."""
        return math.ceil(share * (fitted - 1)) + 1

    tests = {}
    for name in _QUANTILES if reference.has_centre else ("low", "high"):
        share = reference.quantiles[name].share
        tests[f"below {name}"], tests[f"above {name}"] = gaps(share), gaps(1 - share)
    counts = [(group[name], width) for name, width in tests.items()]
    counts += [
        (group["below low"] + group["above high"], tests["below low"] + tests["above high"]),
        (
            group["above low"] + group["below high"] - values,
            tests["above low"] + tests["below high"] - (fitted + 1),
        ),
    ]
    for count, width in counts:
        yield surprise(count - int(_LEEWAY * values), values, max(width, 1), fitted + 1 - width)


@lru_cache(maxsize=4096)
def surprise(count: int, values: int, inside: int, outside: int) -> float:
    """Give at most -log of the chance that `count` or more of `values` fall in a region.

    The region spans `inside` of the gaps between fitted values, and leaves `outside`.
    """
    if outside < 1 or count * (inside + outside) <= values * inside:
        return 0.0
    rest = values - count
    exactly = _log_beta(count + inside, rest + outside) - _log_beta(inside, outside)
    exactly -= _log_beta(count + 1, rest + 1) + math.log(values + 1)
    # Each further term falls by more than the one before, so a geometric series bounds the tail.
    fall = rest and rest * (count + inside) / ((count + 1) * (rest - 1 + outside))
    return max(math.log1p(-fall) - exactly, 0.0) if fall < 1 else 0.0


def _together(surprises: list[list[float]]) -> float:
    """Combine the groups' surprises by Fisher's method, with Chernoff's bound for its tail."""
    mean = max(map(sum, zip(*surprises, strict=True))) / len(surprises)
    return len(surprises) * (mean - 1 - math.log(mean)) if mean > 1 else 0.0


def _log_beta(a: int, b: int) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
