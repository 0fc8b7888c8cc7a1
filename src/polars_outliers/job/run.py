"""The three jobs: fit, check and clean."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base.batches import Batch, Batches
from polars_outliers.engine.batches import fit_batches
from polars_outliers.engine.drift import Drift, DriftMeter, Measurement, fit_model
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.io.buckets import Place
from polars_outliers.io.outputs import Outputs
from polars_outliers.io.paths import check_unchanged
from polars_outliers.job import guards, writing
from polars_outliers.job.edits import EditLog
from polars_outliers.job.judging import Judge, JudgedBatch
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.plan import Plan, open_plan
from polars_outliers.job.reading import judged_columns
from polars_outliers.job.spec import Cleaning, JobSpec
from polars_outliers.job.tables import MAX_ROWS
from polars_outliers.model import Model


class Report(NamedTuple):
    """Where a report goes, and what makes its page from an outcome and the verdicts."""

    path: Place
    render: Callable[[Outcome, Iterable[JudgedBatch]], str]


def fit(spec: JobSpec, output: Place | None = None) -> Outcome:
    """Learn a model, and save it if there is an `output`."""
    outputs = _outputs(spec, [output])
    with open_plan(spec) as plan:
        table = judged_columns(plan)
        spec.progress("Learning fences", None)
        learned = fit_model(table, plan.task)
        # Text keys were held as codes.
        types = {key: plan.task.dtypes[name] for key, name in plan.task.keys.items()}
        model = Model(replace(learned, keys=learned.keys.cast(pl.Schema(types))))
        with outputs.writing(spec.sources) as drafts:
            for draft in drafts.values():
                model.save(draft)
        return Outcome(plan, table.max_bytes, model, written=list(drafts))


def check(spec: JobSpec, report: Report | None = None) -> Outcome:
    """Judge the files, and test the guards."""
    _outputs(spec, [report and report.path])
    with open_plan(spec) as plan:
        outcome, _, page = _judge(plan, report)
        check_unchanged(spec.sources)
        return _reported(outcome, report, page)


def clean(spec: JobSpec, cleaning: Cleaning, report: Report | None = None) -> Outcome:
    """Judge the files, and write them without their outliers unless a guard stops that."""
    output, record = cleaning.output, cleaning.record
    targets = [output] if cleaning.format else [output / each.name for each in spec.sources]
    # The record is listed last and so lands first: no row is ever gone without it.
    outputs = _outputs(spec, [*targets, record])
    if report:
        _outputs(spec, [*targets, record, report.path])
    with open_plan(spec, cleaning) as plan:
        outcome, edits, page = _judge(plan, report)
        if outcome.stopped:
            check_unchanged(spec.sources)
            return _reported(outcome, report, page)
        with outputs.writing(spec.sources, shared=spec.cluster is not None) as drafts:
            if record:
                writing.write_record(plan, edits, record, drafts[record])
            if cleaning.format:
                writing.write_merged(plan, edits, output, drafts[output], cleaning.format)
            else:
                writing.write_each(plan, edits, {target: drafts[target] for target in targets})
            spec.progress("Saving", None)
            return _reported(replace(outcome, written=list(drafts)), report, page)


def _judge(plan: Plan, report: Report | None) -> tuple[Outcome, EditLog, str | None]:
    """Judge every row once, test the guards and draw any report. No row is held after this."""
    spec, table = plan.spec, judged_columns(plan)
    views: dict[str, Callable[[EagerVerdicts], Any]] = {}
    limit, measurement = spec.guards.limits.get("drift"), None
    if plan.saved and (limit or report or spec.drift):
        measurement = Measurement(DriftMeter(plan.saved), table, plan.needs_whole_groups)
        views |= {"drift": measurement.view} if measurement.view else {}
    if report and table.max_bytes is None:
        views["whole"] = lambda verdicts: verdicts
    judge = replace(_judge_for(plan, table, report), views=views)

    tally, changed_rows, edits, amounts = None, 0, EditLog(table.max_bytes), []
    spec.progress("Judging", None)
    by = plan.task.by
    for result in table.map_groups(judge, by) if plan.needs_whole_groups else table.map(judge):
        tally = tally.merge(result.tally) if tally else result.tally
        changed_rows += result.changed_rows
        if result.edits:
            edits.add(result.edits)
        if result.record is not None:
            edits.record.add(result.record)
        if result.amounts is not None:
            amounts.append(result.amounts)
        if measurement and measurement.view:
            measurement.add(result.views["drift"])
        plan.show_rows("Judging", tally.rows)
    assert tally is not None
    if tally.rows != plan.rows:
        raise writing.miscounted(plan.table)

    stopped = spec.guards.breaches(tally, plan.saved)
    drift = measurement and Drift.of(measurement.meter, tally.counts, measurement.finish())
    if drift and limit:
        stopped += guards.drift_breaches(drift, table, limit)
    outcome = Outcome(plan, table.max_bytes, None, tally, drift, stopped)
    if not (stopped and plan.cleaning):
        outcome = replace(outcome, changed_rows=changed_rows, changed_shares=_shares(amounts))
    if report is None:
        return outcome, edits, None
    spec.progress("Drawing the report", None)
    # Verdicts that were not held are made again, once for all the charts.
    whole = result.views.get("whole")
    judged = [(whole, Batch(whole.frame))] if whole else judge.each(table)
    return outcome, edits, report.render(outcome, judged)


def _judge_for(plan: Plan, table: Batches, report: Report | None) -> Judge:
    spec, cleaning, parameters = plan.spec, plan.cleaning, plan.saved
    # Rows in memory are learned from and judged in one step.
    if parameters is None and table.max_bytes:
        spec.progress("Learning fences", None)
        parameters = fit_batches(table, plan.task)
    formats = {(cleaning and cleaning.format) or part.sheet.format for part in plan.table.parts}
    return Judge(
        by=parameters or plan.task,
        inputs=plan.inputs,
        labels=plan.labels,
        top=max(MAX_ROWS, spec.top or 0) if report else spec.top,
        action=cleaning.action if cleaning else None,
        as_text=not formats.isdisjoint({"csv", "tsv", "jsonl"}),
        records=bool(cleaning and cleaning.record),
    )


def _shares(amounts: Sequence[pl.DataFrame]) -> dict[str, float]:
    """Give the share of each column's total that is changed."""
    if not amounts:
        return {}
    sums = pl.concat(amounts).group_by("column", maintain_order=True).sum()
    share = (pl.col("changed") / pl.col("total")).fill_nan(0)
    return dict(sums.select("column", share).iter_rows())


def _outputs(spec: JobSpec, targets: Iterable[Place | None]) -> Outputs:
    inputs = [spec.model_path, *(source.path for source in spec.sources)]
    advice = "pass --force" if spec.reading.from_command else "pass overwrite=True"
    return Outputs(targets, inputs, spec.force, advice)


def _reported(outcome: Outcome, report: Report | None, page: str | None) -> Outcome:
    if report is None or page is None:
        return outcome
    spec = outcome.plan.spec
    with _outputs(spec, [report.path]).writing(spec.sources) as drafts:
        Path(str(drafts[report.path])).write_text(page, "utf-8", "backslashreplace")
    return replace(outcome, written=[*outcome.written, report.path])
