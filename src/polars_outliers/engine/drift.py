"""Drift: how each group of a batch differs from the same group when the model was fitted.

A model keeps three quantiles of each group, its *reference quantiles*: of the values or, where
fences vary from row to row, of the residuals. Unlike a mean and a deviation, they bear skew and
outliers. A batch's are measured as any fit measures its own, so they are exact however rows are
split. Where the outer two coincide, as in rain, the scale shows in the *departures*: the distances
from the centre of the values that differ from it.

The parts, in order: what a model keeps (`Reference`), measuring rows (`DriftMeter`), doing so batch
by batch (`Measurement`), and the comparison (`Drift`).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from statistics import NormalDist
from typing import Literal

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.batches import Batches
from polars_outliers.base.columns import PREFIX, col, family
from polars_outliers.base.spill import Spill
from polars_outliers.base.statistics import LevelRequest, Quantile, Request
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas, lookup, parameter
from polars_outliers.engine.judging import BackendName, judge, judge_batches
from polars_outliers.engine.parameters import Measured, Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views import tables
from polars_outliers.rules.base import QUARTILES, BoundRule, Scope

FIELDS = ("status", "rows", "missing_share", "shift", "ratio", "absent", "new")
# Fewer values have no quartiles to speak of.
MIN_VALUES = 4

QUANTILES = ("low", "centre", "high")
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
MEASURED: dict[_Part, dict[str, str]] = {
    "value": {field: field for field in ("n", *QUANTILES)},
    "departure": {"departure_n": "n", "departure": "centre"},
    "unusable": {"unusable": "n"},
}


@dataclass(frozen=True)
class Reference:
    """What a model keeps of a column for drift, beside its rule `bound` at this `index`."""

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
            return dict(zip(QUANTILES, _OCTILES, strict=True))
        found = (self._measured.get(name) or QUARTILES[name] for name in self._names)
        return dict(zip(QUANTILES, found, strict=True))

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

        noise, count = known(rule.spread_parameter), known("residual_n")
        if self.of_residuals:
            noise = pl.when(count.ne_missing(0)).then(noise)
            kept, middle = [known(f"residual_{name}") for name in QUANTILES], pl.lit(0.0)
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
    are `MEASURED`. Those that the model has no use for are null. With `only_departures`, a fit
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
        return self._stacked(
            verdicts.backend.measure_others(self._values(verdicts), self._requests)
        )

    def keyed_values(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        """Give the keys and the values to measure, for rows that may hold parts of groups."""
        return verdicts.frame.select(*verdicts.task.key_columns, *self._values(verdicts))

    def measure_in_passes(self, values: Batches) -> pl.DataFrame:
        """Measure the `keyed_values` of a whole table."""
        from polars_outliers.engine.kernel.bounded import measure_in_passes

        keys = {key: key for key in self.parameters.task.keys}
        return self._stacked(measure_in_passes(values, keys, self._requests))

    def lazy_values(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Give the `keyed_values` as a query, for rules that need no neighbours."""
        task, schema = self.parameters.task, frame.collect_schema()
        types = {key: schema[name] for key, name in task.keys.items()}
        types |= dict.fromkeys(self._requests.values(), pl.Float64())
        return frame.select(map(col, task.reads)).map_batches(
            lambda rows: self.keyed_values(judge(rows, self.parameters)).cast(pl.Schema(types)),
            schema=types,
            streamable=True,
        )

    def count(self, verdicts: EagerVerdicts, factor: float) -> pl.DataFrame:
        """Give the keys, `POSITION`, and counts that add up over batches.

        They are those of the values below and above each reference quantile, and of the departures
        that are `further` and `nearer` than the fitted one by some factor.
        """
        backend, found = verdicts.backend, []
        for name in self.references:
            groups, values = self._groups(verdicts, name), self._value(verdicts, name)
            fitted = self.fitted(groups).fill_null(float("nan"))
            finite = values.set(values.is_infinite().fill_null(False), None)
            for each in QUANTILES:
                ends = fitted[each] - fitted["near"], fitted[each] + fitted["near"]
                counts = backend.mark([finite], *ends).counts
                groups = groups.hstack([counts[s].alias(f"{s} {each}") for s in ("below", "above")])
            ends = fitted["departure"] / factor, fitted["departure"] * factor
            counts = backend.mark([self._departures(verdicts, name, values)], *ends).counts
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
    def _requests(self) -> dict[Request, str]:
        return {
            request: request.column for parts in self._parts.values() for request in parts.values()
        }

    def _stacked(self, measured: Measured) -> pl.DataFrame:
        types = dict.fromkeys(("n", "departure_n", "unusable"), pl.Int64())
        found = [pl.DataFrame(schema=types | dict.fromkeys((*QUANTILES, "departure"), pl.Float64))]
        for name, parts in self._parts.items():
            fields = (
                pl.Series(field, measured.answers[request][answer], nan_to_null=True)
                for part, request in parts.items()
                for field, answer in MEASURED[part].items()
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
        zero = pl.lit(0, pl.Int8)  # A byte each, since these may go to disk.
        return verdicts.frame.select(pl.when(is_there, ~usable).then(zero)).to_series()

    def _groups(self, verdicts: EagerVerdicts, name: str) -> pl.DataFrame:
        backend, position = verdicts.backend, verdicts.task.positions[name]
        positions = pl.repeat(position, backend.group_count, dtype=pl.UInt32, eager=True)
        return pl.DataFrame([*backend.keys, positions.alias(POSITION)])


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
            new=find_model_rows(counts[keys], parameters) == parameters.group_count
            if keys
            else False,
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


def _changes(meter: DriftMeter, found: pl.DataFrame) -> pl.DataFrame:
    """Compare each row of a measurement, whose fields are called `new ...` here, with the fit."""
    positions = meter.parameters.task.positions
    centred = [positions[name] for name, each in meter.references.items() if each.has_centre]
    own = ("unusable", "departure_n", "departure", *QUANTILES)
    both = found.rename({name: f"new {name}" for name in own}).hstack(meter.fitted(found))
    low, centre, high = (pl.col(f"new {name}") for name in QUANTILES)
    centre = pl.when(pl.col(POSITION).is_in(centred)).then(centre).otherwise((low + high) / 2)
    ratio = (high - low).clip("floor") / (pl.col("high") - pl.col("low")).clip("floor")
    count, values = pl.col("n").fill_null(0), pl.col("values")
    # A batch that is all outage has usable numbers, but leaves none to measure.
    is_all_out = (count == 0) & (pl.col("outliers") == values)
    unusable = (
        pl.when(is_all_out).then(values).otherwise(pl.coalesce("new unusable", values - count))
    )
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
    is_seen = (pl.int_range(pl.len()) % parameters.group_count).is_in(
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
