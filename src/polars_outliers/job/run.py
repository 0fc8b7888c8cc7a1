"""The three jobs: fit, check and clean."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base.batches import Batch, Batches
from polars_outliers.engine.drift import Drift, DriftMeter, Measurement
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.fitting import fit_batches, fit_model
from polars_outliers.io.buckets import Place
from polars_outliers.io.outputs import Outputs
from polars_outliers.job import review, writing
from polars_outliers.job.drift_guard import drift_breaches
from polars_outliers.job.edits import EditLog
from polars_outliers.job.judge import BatchResult, Judge, JudgedBatch
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.plan import Plan, open_plan
from polars_outliers.job.reading import judged_columns
from polars_outliers.job.spec import Cleaning, JobSpec
from polars_outliers.job.tables import MAX_ROWS
from polars_outliers.model import Model

# What writes the report and the findings, each to a draft, by the place that it is to have.
_Reviews = dict[Place, Callable[[Place], None]]


class Report(NamedTuple):
    """Where a report goes, and what makes its page from an outcome and the verdicts."""

    path: Place
    render: Callable[[Outcome, Iterable[JudgedBatch]], str]


def fit(spec: JobSpec, output: Place | None = None) -> Outcome:
    """Learn a model, and save it if there is an `output`."""
    outputs = _checked_outputs(spec, [output])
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
    _checked_outputs(spec, [report and report.path, spec.findings])
    with open_plan(spec) as plan:
        outcome, _, reviews = _judge(plan, report)
        return _write_reviews(outcome, reviews)


def clean(spec: JobSpec, cleaning: Cleaning, report: Report | None = None) -> Outcome:
    """Judge the files, and write them without their outliers unless a guard stops that."""
    output, record = cleaning.output, cleaning.record
    targets = [output] if cleaning.format else [output / each.name for each in spec.sources]
    # The record is listed last and so lands first: no row is ever gone without it.
    outputs = _checked_outputs(spec, [*targets, record])
    if report:
        _checked_outputs(spec, [*targets, record, report.path])
    with open_plan(spec, cleaning) as plan:
        outcome, edits, reviews = _judge(plan, report)
        if outcome.stopped:
            return _write_reviews(outcome, reviews)
        with outputs.writing(spec.sources, shared=spec.cluster is not None) as drafts:
            if record:
                writing.write_record(plan, edits, record, drafts[record])
            if cleaning.format:
                writing.write_merged(plan, edits, output, drafts[output], cleaning.format)
            else:
                writing.write_each(plan, edits, {target: drafts[target] for target in targets})
            spec.progress("Saving", None)
            return _write_reviews(replace(outcome, written=list(drafts)), reviews)


def _judge(plan: Plan, report: Report | None) -> tuple[Outcome, EditLog, _Reviews]:
    """Judge every row once, test the guards and draw any report. No row is held after this."""
    spec = plan.spec
    accepted = review.Accepted.read(plan) if spec.accepted else None
    table = judged_columns(plan)
    views: dict[str, Callable[[EagerVerdicts], Any]] = {}
    max_drift, measurement = spec.guards.limits.get("drift"), None
    if plan.saved and (max_drift or report or spec.drift):
        measurement = Measurement(DriftMeter(plan.saved), table, plan.needs_whole_groups)
        views |= {"drift": measurement.view} if measurement.view else {}
    if report and table.max_bytes is None:
        views["whole"] = lambda verdicts: verdicts  # Held, for the charts.
    judge = replace(_judge_for(plan, table, report), accepted=accepted, views=views)

    total, edits = _gather(plan, table, judge, measurement)
    tally = total.tally

    stopped = spec.guards.breaches(tally, plan.saved)
    drift = Drift.of(measurement.meter, tally.counts, measurement.finish()) if measurement else None
    if drift and max_drift:
        stopped += drift_breaches(drift, table, max_drift)
    outcome = Outcome(plan, table.max_bytes, None, tally, drift, stopped)
    if accepted:
        unmatched = accepted.lines - total.matched_lines.n_unique()
        outcome = replace(outcome, accepted_lines=accepted.lines, unmatched_lines=unmatched)
    if not (stopped and plan.cleaning):
        changed_rows, shares = total.changed_rows, total.changed_shares
        outcome = replace(outcome, changed_rows=changed_rows, changed_shares=shares)

    reviews: _Reviews = {}
    if report:
        spec.progress("Drawing the report", None)
        # Verdicts that were not held are made again, once for all the charts.
        whole = total.views.get("whole")
        page = report.render(outcome, [(whole, Batch(whole.frame))] if whole else judge.each(table))
        reviews[report.path] = partial(_write_page, page)
    if spec.findings:
        reviews[spec.findings] = partial(review.write_findings, total.findings, plan, spec.findings)
    return outcome, edits, reviews


def _gather(
    plan: Plan, table: Batches, judge: Judge, measurement: Measurement | None
) -> tuple[BatchResult, EditLog]:
    """Judge batch after batch. Add up the counts, log the edits, and measure for drift."""
    total, edits, by = None, EditLog(table.max_bytes), plan.task.by
    plan.spec.progress("Judging", None)
    for result in table.map_groups(judge, by) if plan.needs_whole_groups else table.map(judge):
        total = total.merge(result) if total else result
        if result.edits:
            edits.add(result.edits)
        if result.record is not None:
            edits.record.add(result.record)
        if measurement and measurement.view:
            measurement.add(result.views["drift"])
        plan.show_rows("Judging", total.tally.rows)
    assert total is not None
    if total.tally.rows != plan.rows:
        raise writing.miscounted(plan.table)
    return total, edits


def _judge_for(plan: Plan, table: Batches, report: Report | None) -> Judge:
    spec, cleaning, parameters = plan.spec, plan.cleaning, plan.saved
    # Rows in memory are learned from and judged in one step.
    if parameters is None and table.max_bytes:
        spec.progress("Learning fences", None)
        parameters = fit_batches(table, plan.task)
    formats = {(cleaning and cleaning.format) or part.raw.format for part in plan.table.parts}
    return Judge(
        basis=parameters or plan.task,
        inputs=plan.inputs,
        labels=plan.labels,
        top=max(MAX_ROWS, spec.top or 0) if report else spec.top,
        action=cleaning.action if cleaning else None,
        as_text=not formats.isdisjoint({"csv", "tsv", "jsonl"}),
        records=bool(cleaning and cleaning.record),
        lists_findings=spec.findings is not None,
    )


def _checked_outputs(spec: JobSpec, targets: Iterable[Place | None]) -> Outputs:
    """Refuse targets that are inputs, exist already or are named twice."""
    inputs = [spec.model_path, *(source.path for source in (*spec.sources, *spec.accepted))]
    advice = "pass --force" if spec.reading.from_command else "pass overwrite=True"
    return Outputs(targets, inputs, spec.force, advice)


def _write_reviews(outcome: Outcome, reviews: _Reviews) -> Outcome:
    """Write what a person needs in order to look into a batch, even one that was stopped."""
    spec = outcome.plan.spec
    with _checked_outputs(spec, reviews).writing(spec.sources) as drafts:
        for target, write in reviews.items():
            write(drafts[target])
    return replace(outcome, written=[*outcome.written, *reviews])


def _write_page(page: str, draft: Place) -> None:
    Path(str(draft)).write_text(page, "utf-8", "backslashreplace")
