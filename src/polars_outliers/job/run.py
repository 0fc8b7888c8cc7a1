"""The three jobs: fit, check and clean."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers.base.batches import Batches
from polars_outliers.base.columns import col
from polars_outliers.engine.baselines import with_baselines
from polars_outliers.engine.batches import fit_batches
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.io.buckets import Place
from polars_outliers.io.outputs import Outputs
from polars_outliers.io.paths import check_unchanged
from polars_outliers.job import drift, writing
from polars_outliers.job.edits import EditLog
from polars_outliers.job.judging import Judge
from polars_outliers.job.opening import Job, open_job
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.reading import judged_columns
from polars_outliers.job.request import Cleaning, Request
from polars_outliers.model import Model


class Report(NamedTuple):
    """Where a report goes, how many values it lists, and what makes its page.

    That is given the outcome, and the columns that were judged.
    """

    path: Place
    top: int
    render: Callable[[Outcome, pl.LazyFrame], str]


def fit(request: Request, output: Place | None = None) -> Outcome:
    """Learn a model, and save it if there is an `output`."""
    outputs = _outputs(request, [output])
    with open_job(request) as job:
        table = judged_columns(job)
        model = Model(with_baselines(_learn(job, table), partial(drift.measure, table)))
        with outputs.writing(request.sources) as drafts:
            for draft in drafts.values():
                model.save(draft)
        return Outcome(job, model, job.rows, table.max_bytes, written=list(drafts))


def check(request: Request, report: Report | None = None) -> Outcome:
    """Judge the files, and test the guards."""
    _outputs(request, [report and report.path])
    with open_job(request) as job:
        outcome, _, page = _judge(job, report)
        check_unchanged(request.sources)
        return _reported(outcome, report, page)


def clean(request: Request, cleaning: Cleaning, report: Report | None = None) -> Outcome:
    """Judge the files, and write them without their outliers unless a guard stops that."""
    output, record = cleaning.output, cleaning.record
    targets = [output] if cleaning.format else [output / each.name for each in request.sources]
    # The record is listed last and so lands first: no row is ever gone without it.
    outputs = _outputs(request, [*targets, record])
    if report:
        _outputs(request, [*targets, record, report.path])
    with open_job(request, cleaning) as job:
        outcome, edits, page = _judge(job, report)
        if outcome.stopped:
            check_unchanged(request.sources)
            return _reported(replace(outcome, changed_rows=0), report, page)
        with outputs.writing(request.sources, shared=request.cluster is not None) as drafts:
            if record:
                writing.write_record(job, edits, record, drafts[record])
            if cleaning.format:
                writing.write_merged(job, edits, output, drafts[output], cleaning.format)
            else:
                writing.write_each(job, edits, {target: drafts[target] for target in targets})
            request.progress("Saving", None)
            return _reported(replace(outcome, written=list(drafts)), report, page)


def _learn(job: Job, table: Batches) -> Parameters:
    job.request.progress("Learning fences", None)
    return fit_batches(table, job.task)


def _judge(job: Job, report: Report | None) -> tuple[Outcome, EditLog, str | None]:
    """Judge every row once, test the guards and draw any report. No row is held after this."""
    request, cleaning, table = job.request, job.cleaning, judged_columns(job)
    parameters = job.saved
    # Rows in memory are learned from and judged in one step, unless the plots need a model.
    if parameters is None and (table.max_bytes or report):
        parameters = _learn(job, table)
    limit, comparison = request.guards.limits.get("drift"), None
    if job.saved and (limit or report or request.drift):
        whole = job.needs_whole_groups or table.max_bytes is None
        comparison = drift.Comparison(table, Gauge(job.saved), whole)
    formats = {(cleaning and cleaning.format) or part.sheet.format for part in job.table.parts}
    judge = Judge(
        by=parameters or job.task,
        inputs=job.inputs,
        labels=job.labels,
        top=max(report.top, request.top or 0) if report else request.top,
        action=cleaning.action if cleaning else None,
        as_text=not formats.isdisjoint({"csv", "tsv", "jsonl"}),
        records=bool(cleaning and cleaning.record),
        views={"drift": comparison.view} if comparison and comparison.view else {},
    )
    findings, changed_rows, edits = None, 0, EditLog(table.max_bytes)
    request.progress("Judging", None)
    by = job.task.by
    for result in table.map_groups(judge, by) if job.needs_whole_groups else table.map(judge):
        findings = findings.merge(result.findings) if findings else result.findings
        changed_rows += result.changed_rows
        if result.edits:
            edits.add(result.edits)
        if result.record is not None:
            edits.record.add(result.record)
        if comparison and comparison.view:
            comparison.add(result.views["drift"])
        job.show_rows("Judging", findings.rows)
    assert findings is not None
    if findings.rows != job.rows:
        raise writing.miscounted(
            request.sources[0].path if len(request.sources) == 1 else "the files"
        )
    stopped = request.guards.breaches(findings, job.saved)
    found = comparison.finish(findings) if comparison else None
    if found and limit:
        stopped += drift.breaches(found, table, limit)
    model = Model(parameters) if parameters else None
    outcome = Outcome(
        job, model, job.rows, table.max_bytes, findings, stopped, changed_rows, drift=found
    )
    if report is None:
        return outcome, edits, None
    request.progress("Drawing the report", None)
    return outcome, edits, report.render(outcome, table.frame.select(map(col, job.inputs)))


def _outputs(request: Request, targets: Iterable[Place | None]) -> Outputs:
    inputs = [request.model_path, *(source.path for source in request.sources)]
    advice = "pass --force" if request.reading.from_command else "pass overwrite=True"
    return Outputs(targets, inputs, request.force, advice)


def _reported(outcome: Outcome, report: Report | None, page: str | None) -> Outcome:
    if report is None or page is None:
        return outcome
    request = outcome.job.request
    with _outputs(request, [report.path]).writing(request.sources) as drafts:
        Path(str(drafts[report.path])).write_text(page, "utf-8", "backslashreplace")
    return replace(outcome, written=[*outcome.written, report.path], report=report.path)
