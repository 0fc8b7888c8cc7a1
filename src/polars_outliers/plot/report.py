"""The HTML report: one file that needs no network."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from importlib.resources import files
from typing import Any

import altair as alt
import polars as pl

from polars_outliers.base import memory, wording
from polars_outliers.base.arguments import Names, select
from polars_outliers.base.batches import Batches
from polars_outliers.base.columns import col
from polars_outliers.base.errors import needs_extra
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.io.frames import adapt
from polars_outliers.job import tables
from polars_outliers.job.judge import Judge, JudgedBatch
from polars_outliers.job.outcome import TOP, Outcome, describe_task
from polars_outliers.job.tally import Tally
from polars_outliers.model import Model
from polars_outliers.plot.boxes import MAX_COLUMNS, box_chart
from polars_outliers.plot.data import ChartData, ReportRows
from polars_outliers.plot.distances import MAX_DISTANCE_PANELS, distance_chart
from polars_outliers.plot.lines import MAX_LINE_PANELS, fit_chart
from polars_outliers.plot.series import MAX_SERIES_PANELS, series_chart
from polars_outliers.rules.base import Scope

with needs_extra("plot"):
    import jinja2
    import vl_convert

# What the page shows before anything is unfolded, beside the `TOP` rows of each table.
_OPEN_CHARTS = 3
# Boxes for this many groups take a third of a screen.
_MAX_BOXES = 12
_MAX_CELL_LETTERS = 200

_Draw = Callable[[ChartData, str], Any]


def render(
    frame: object,
    model: Model,
    *,
    label: Names | None = (),
    title: str = "",
    notes: Iterable[str] = (),
) -> str:
    """Give a page with the worst values, their plots, and the counts.

    Parameters
    ----------
    frame
        The rows to judge. A LazyFrame is read twice, in batches.
    model
        The fences.
    label
        The columns that name a row.
    title, notes
        Plain text for the top of the page.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [10, 11, 12, 13, 50]})
    >>> "1 outlier in 5 rows" in render(frame, po.fit(frame))
    True
    """
    rows, task = adapt(frame).frame, model.parameters.task
    labels = select(label, rows.collect_schema(), "label")
    task.check_frame(rows.collect_schema())
    inputs = {name: name for name in [*task.reads, *labels]}
    max_bytes = memory.default_budget() if isinstance(rows, pl.LazyFrame) else None
    table = Batches.of(rows.select(map(col, inputs)), max_bytes)
    judge = Judge(basis=model.parameters, inputs=inputs, labels=labels)
    held = [] if max_bytes else list(judge.each(table))
    parts = (Tally.of(*judged, tables.MAX_ROWS, labels) for judged in held or judge.each(table))
    tally = reduce(Tally.merge, parts)
    charts = _charts(tally, held or judge.each(table))
    notes = [*notes, describe_task(task)]
    return _page(title, tally, tables.of_batch(tally, None, TOP), charts, notes)


def render_outcome(outcome: Outcome, judged: Iterable[JudgedBatch], *, title: str) -> str:
    """Give the page of a job, from its tally and the verdicts on its batches."""
    assert outcome.tally is not None
    charts, notes = _charts(outcome.tally, judged), [*outcome.notes, *outcome.remarks]
    remarks = [*outcome.results[1:], *outcome.doubts]
    return _page(title, outcome.tally, outcome.tables, charts, notes, remarks, outcome.stopped)


def _page(
    title: str,
    tally: Tally,
    found: Sequence[tables.NamedTable],
    charts: Sequence[dict[str, Any]],
    notes: Sequence[str],
    remarks: Sequence[str] = (),
    stopped: Sequence[str] = (),
) -> str:
    task, count = tally.task, wording.count
    scope = f"{count(len(task.columns), 'column')} checked"
    if task.by:
        groups = count(tally.counts.height // len(task.columns), "group")
        scope += f", in {groups} by {', '.join(task.by)}"
    with_outliers = tally.totals.filter(pl.col("below") + pl.col("above") > 0).height
    return _template().render(
        title=title,
        stopped=[reason[:1].upper() + reason[1:] for reason in stopped],
        headline=f"{count(tally.outliers, 'outlier')} in {count(tally.rows, 'row')}",
        scope=scope,
        remarks=remarks,
        notes=notes,
        tables={table.name: table for table in found if table.rows.height},
        top=TOP,
        charts=charts,
        open_charts=min(max(with_outliers, 1), _OPEN_CHARTS),
        is_every_chart=len(task.columns) <= MAX_COLUMNS,
        vega=_vega(),
    )


def _charts(tally: Tally, judged: Iterable[JudgedBatch]) -> list[dict[str, Any]]:
    """Draw the columns with the worst values, worst first, from one pass over the verdicts."""
    assert tally.details is not None
    task, charts = tally.task, dict[tuple[str, ...], tuple[_Draw, ReportRows]]()
    worst = dict(tally.details.group_scores.group_by(POSITION).agg(pl.max("worst")).iter_rows())
    ranked = sorted(task.columns, key=lambda name: -worst.get(task.positions[name], -1))
    for name in ranked[:MAX_COLUMNS]:
        # Columns that are judged together share a chart.
        columns = next((b.partners for b in task.bound_rules[name] if b.partners), (name,))
        if not set(columns) <= set(task.columns):
            columns = (name,)
        draw, max_groups = _chart_for(task, columns)
        charts.setdefault(columns, (draw, ReportRows(tally, columns, max_groups)))
    for verdicts, batch in judged:
        for _, sample in charts.values():
            sample.add(verdicts, batch)
    # Whatever transformer the user has set, the data must be in the page.
    with alt.data_transformers.enable("default"):
        return [draw(own.data(), names[0]).to_dict() for names, (draw, own) in charts.items()]


def _chart_for(task: Task, columns: Sequence[str]) -> tuple[_Draw, int]:
    """Give the chart that suits some columns' rules, and the groups that it has room for."""
    rules = task.rules[columns[0]]
    if len(columns) > 1:
        return distance_chart, MAX_DISTANCE_PANELS
    if any(rule.predictors for rule in rules):
        return fit_chart, MAX_LINE_PANELS
    if task.order_by is not None or any(rule.scope is Scope.WINDOW for rule in rules):
        return series_chart, MAX_SERIES_PANELS
    return lambda data, column: box_chart(data, [column]), _MAX_BOXES


@cache
def _template() -> jinja2.Template:
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["word"] = wording.word
    environment.filters["cell"] = lambda text: wording.clip(wording.word(text), _MAX_CELL_LETTERS)
    return environment.from_string(page)


@cache
def _vega() -> str:
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
