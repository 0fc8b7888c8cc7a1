"""The three jobs: fit, check and clean."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers.engine.batches import fit_batches
from polars_outliers.engine.baselines import with_baselines
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.views.cleaning import NEEDS_NEIGHBOURS
from polars_outliers.io.atomic import syncing
from polars_outliers.io.buckets import Place
from polars_outliers.io.outputs import Outputs
from polars_outliers.io.paths import check_unchanged
from polars_outliers.job import drift
from polars_outliers.job.changes import Ledger
from polars_outliers.job.judging import Judge
from polars_outliers.job.opening import Job, open_job
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.request import FITTING, JUDGING, WRITING, Cleaning, Request
from polars_outliers.job.rows import Rows
from polars_outliers.job.writing import Writer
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
        rows = Rows(job)
        learned = _learn(job, rows).parameters
        model = Model(with_baselines(learned, partial(drift.measure, job, rows)))
        with outputs.writing(request.sources) as drafts:
            for draft in drafts.values():
                model.save(draft)
        return Outcome(job, model, rows.height, rows.memory, written=list(drafts))


def check(request: Request, report: Report | None = None) -> Outcome:
    """Judge the files, and test the guards."""
    _outputs(request, [report and report.path])
    with open_job(request) as job:
        rows = Rows(job)
        outcome, _ = _judge(job, rows, None, report)
        check_unchanged(request.sources)
        return _reported(outcome, rows, report)


def clean(request: Request, cleaning: Cleaning, report: Report | None = None) -> Outcome:
    """Judge the files, and write them without their outliers unless a guard stops that."""
    output, record = cleaning.output, cleaning.record
    targets = [output] if cleaning.format else [output / each.name for each in request.sources]
    # The record is listed last and so lands first: no row is ever gone without it.
    outputs = _outputs(request, [*targets, record])
    if report:
        _outputs(request, [*targets, record, report.path])
    with open_job(request, cleaning) as job:
        rows = Rows(job)
        ledger = Ledger(
            [job.inputs[name] for name in job.task.columns if cleaning.action != "drop"],
            job.scratch,
            rows.memory,
        )
        outcome, heights = _judge(job, rows, ledger, report)
        if outcome.stopped:
            check_unchanged(request.sources)
            return _reported(replace(outcome, changed_rows=0), rows, report)
        request.progress("Writing", WRITING)
        writer = Writer(job, rows, ledger, heights)
        with outputs.writing(request.sources, shared=request.cluster is not None) as drafts:
            if record:
                writer.write_record(drafts[record], record)
            if cleaning.format:
                with syncing(drafts[output]):
                    writer.write_merged(drafts[output], output, cleaning.format)
            else:
                writer.write_each({target: drafts[target] for target in targets})
            return _reported(replace(outcome, written=list(drafts)), rows, report)


def _learn(job: Job, rows: Rows) -> Model:
    job.request.progress("Learning fences", FITTING)
    return Model(fit_batches(rows.table, job.task))


def _judge(
    job: Job, rows: Rows, ledger: Ledger | None, report: Report | None
) -> tuple[Outcome, list[int]]:
    """Judge every row once, fill the ledger and test the guards. Also count each file's rows."""
    request, cleaning = job.request, job.cleaning
    model = Model(job.saved) if job.saved else None
    # Rows in memory are learned from and judged in one step, unless the plots need a model.
    if model is None and (rows.held is None or report):
        model = _learn(job, rows)
    formats = {(cleaning and cleaning.format) or part.sheet.format for part in job.table.parts}
    limit = request.guards.limits.get("drift")
    action = cleaning.action if cleaning else None
    whole_groups = job.task.needs_neighbours or action in NEEDS_NEIGHBOURS
    comparison = None
    if job.saved and (limit or report or request.drift):
        whole = whole_groups or rows.held is not None
        comparison = drift.Comparison(job, rows, Gauge(job.saved), whole)
    judge = Judge(
        by=model.parameters if model else job.task,
        inputs=job.inputs,
        labels=job.labels,
        top=max(report.top, request.top or 0) if report else request.top,
        action=action,
        as_text=not formats.isdisjoint({"csv", "tsv", "jsonl"}),
        records=bool(cleaning and cleaning.record),
        take=comparison.step if comparison else None,
    )
    request.progress("Judging rows", JUDGING)
    findings, heights, changed, taken = None, Counter[int](), 0, []
    for result in rows.map_groups(judge) if whole_groups else rows.map(judge):
        findings = findings.merge(result.findings) if findings else result.findings
        heights.update(result.heights)
        changed += result.changed_rows
        taken += result.taken
        if ledger and result.changes:
            ledger.add(result.changes, result.record)
    assert findings is not None
    stopped = request.guards.breaches(findings, job.saved)
    found = comparison.finish(findings, taken) if comparison else None
    if found and limit:
        stopped += drift.breaches(found, rows, limit)
    outcome = Outcome(
        job, model, findings.rows, rows.memory, findings, stopped, changed, drift=found
    )
    return outcome, [heights[index] for index in range(len(job.table.parts))]


def _outputs(request: Request, targets: Iterable[Place | None]) -> Outputs:
    inputs = [request.model_path, *(source.path for source in request.sources)]
    advice = "pass --force" if request.reading.from_command else "pass overwrite=True"
    return Outputs(targets, inputs, request.force, advice)


def _reported(outcome: Outcome, rows: Rows, report: Report | None) -> Outcome:
    if report is None:
        return outcome
    request = outcome.job.request
    request.progress("Drawing the report", 1)
    page = report.render(outcome, rows.judged_columns())
    with _outputs(request, [report.path]).writing(request.sources) as drafts:
        Path(str(drafts[report.path])).write_text(page, "utf-8", "backslashreplace")
    return replace(outcome, written=[*outcome.written, report.path], report=report.path)
