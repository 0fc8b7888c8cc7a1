"""How each group of a batch differs from the same group when the model was fitted."""

import polars as pl

from polars_outliers.base.columns import family
from polars_outliers.engine.batches import judge_scan
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.parameters import Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views import tables
from polars_outliers.rules.baseline import DEPARTURES, MARKS

FIELDS = ("status", "rows", "missing_share", "shift", "ratio", "absent", "new")
# Fewer values have no quartiles to speak of.
FEWEST = 4


def compare(gauge: Gauge, counts: pl.DataFrame, measured: list[pl.DataFrame]) -> pl.DataFrame:
    """Give a row for each group and column of the model or the batch.

    It has the keys, `POSITION` and the `FIELDS`; also the `n` values that were measured, and the
    `fitted` ones that they are compared with, which is null where a group has none of its own.
    """
    parameters, keys = gauge.parameters, list(gauge.parameters.task.keys)
    table = counts.select(
        *keys,
        POSITION,
        "status",
        "rows",
        values=pl.col("rows") - pl.col("missing"),
        outliers=pl.col("below") + pl.col("above"),
        missing_share=(pl.col("missing") / pl.col("rows")).fill_nan(None),
        new=find_model_rows(counts[keys], parameters) == parameters.groups if keys else False,
    )
    if not measured:
        nothing = pl.lit(None, pl.Float64)
        table = table.with_columns(shift=nothing, ratio=nothing, n=nothing, fitted=nothing)
    else:
        found = table.join(
            pl.concat(measured), [*keys, POSITION], "left", nulls_equal=True, maintain_order="left"
        )
        table = table.hstack(_changes(gauge, found))
    if keys:
        table = _with_absent(table, parameters)
    return table.with_columns(absent=pl.col("rows") == 0)


def table(compared: pl.DataFrame, task: Task) -> pl.LazyFrame:
    """Show what `compare` gave."""
    return tables.finish(compared.lazy(), task, FIELDS)


def of_verdicts(verdicts: EagerVerdicts, gauge: Gauge) -> pl.LazyFrame:
    """Give the table for rows in memory."""
    measured = [gauge.measure(verdicts)] if gauge.baselines else []
    return table(compare(gauge, verdicts.counted, measured), verdicts.task)


def of_scan(frame: pl.LazyFrame, gauge: Gauge, memory: int) -> pl.LazyFrame:
    """Give the table within about `memory` bytes."""
    task, counts, parts = gauge.parameters.task, [], []
    for verdicts in judge_scan(frame, gauge.parameters, gauge.backend, memory):
        counts.append(verdicts.counted)
        counts = [tables.merge_counts(pl.concat(counts).lazy(), task).collect()]
        if task.needs_neighbours:
            parts.append(gauge.measure(verdicts))
    if gauge.baselines and not parts:
        parts.append(gauge.measure_scan(frame, memory))
    return table(compare(gauge, counts[0], parts), task)


def _changes(gauge: Gauge, found: pl.DataFrame) -> pl.DataFrame:
    positions = gauge.parameters.task.positions
    centred = [positions[name] for name, each in gauge.baselines.items() if each.has_centre]
    low, centre, high = (pl.col(f"new {mark}") for mark in MARKS)
    centre = pl.when(pl.col(POSITION).is_in(centred)).then(centre).otherwise((low + high) / 2)
    ratio = (high - low).clip("floor") / (pl.col("high") - pl.col("low")).clip("floor")
    own = ("unusable", *MARKS, *DEPARTURES)
    both = found.rename({name: f"new {name}" for name in own}).hstack(gauge.expected(found))
    count, departures = pl.col("n").fill_null(0), pl.col("new departure_n")
    unusable = pl.coalesce("new unusable", pl.col("values") - count)
    has_collapsed = (unusable == pl.col("values")) & (unusable >= FEWEST)
    # Departures tell of the scale only while they are from the same common value.
    is_alike = ((centre - pl.col("centre")).abs() <= pl.col("near")) & (pl.col("departure_n") > 0)
    further = pl.col("new departure").clip("given_floor") / pl.col("departure").clip("given_floor")
    changes = both.select(
        "n",
        "usable",
        "unusable",
        "departure_n",
        new_unusable=unusable,
        new_departure_n=departures,
        shift=((centre - pl.col("centre")) / pl.col("unit")).fill_nan(0.0),
        bulk_ratio=pl.when(count >= FEWEST).then(ratio.fill_nan(1.0)),
        departure_ratio=pl.when(is_alike, departures >= FEWEST).then(further),
        fitted=pl.when("is_own").then("fitted"),
        has_collapsed=has_collapsed & pl.col("unit").is_not_null(),
    )
    bulk, departure = pl.col("bulk_ratio"), pl.col("departure_ratio")
    shown = pl.when(departure.log().abs() > bulk.log().abs()).then(departure).otherwise(bulk)
    return changes.with_columns(ratio=pl.when("has_collapsed").then(0.0).otherwise(shown))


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
