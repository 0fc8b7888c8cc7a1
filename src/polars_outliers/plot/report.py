"""The HTML report: one file that needs no network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from importlib.resources import files
from itertools import chain
from typing import Any

import altair as alt
import polars as pl

from polars_outliers.base.batches import Batch
from polars_outliers.base.columns import col
from polars_outliers.base.errors import needs_extra
from polars_outliers.base.names import Names, select
from polars_outliers.base.unstable import collect_batches
from polars_outliers.base.wording import why
from polars_outliers.engine.drift import Drift
from polars_outliers.engine.judging import judge
from polars_outliers.engine.views.listing import SHOWN
from polars_outliers.io.frames import adapt
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.tally import OUTLIERS, Tally
from polars_outliers.model import Model
from polars_outliers.plot import text
from polars_outliers.plot.boxes import MOST_COLUMNS
from polars_outliers.plot.choice import chart_for
from polars_outliers.plot.data import ChartData

with needs_extra("plot"):
    import jinja2
    import vl_convert

MOST_GROUPS = 50
MOST_ROWS = 100
_CELL = 200
_BATCH_ROWS = 2**20
MOST_AFFECTED = 10
_COUNTS = ("missing", "unjudged", "below", "above")


@dataclass(frozen=True)
class _Table:
    """Text for a table, whose columns at the positions in `numbers` are aligned right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: range
    note: str = ""


def render(
    frame: object,
    model: Model,
    *,
    label: Names | None = (),
    title: str = "",
    notes: Iterable[str] = (),
) -> str:
    """Give a page with the counts, the unjudged groups, plots and the worst rows.

    Parameters
    ----------
    frame
        The rows to judge. A LazyFrame is read in several passes and never held.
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
    rows = adapt(frame).frame.lazy()
    labels = select(label, rows.collect_schema(), "label")
    tally = reduce(Tally.merge, _find(rows, model, labels))
    return _page(rows, model, tally, title, list(notes))


def render_outcome(outcome: Outcome, rows: pl.LazyFrame, *, title: str) -> str:
    """Give the page of a job. Its tables show the job's own verdicts."""
    assert outcome.model is not None
    assert outcome.tally is not None
    notes = [*outcome.notes, *outcome.doubts]
    return _page(rows, outcome.model, outcome.tally, title, notes, outcome.stopped, outcome.drift)


def _find(rows: pl.LazyFrame, model: Model, labels: Sequence[str]) -> Iterator[Tally]:
    task, first = model.parameters.task, 0
    task.check_frame(rows.collect_schema())
    rows = rows.select(map(col, dict.fromkeys([*task.reads, *labels])))
    batches = [rows.collect()] if task.needs_neighbours else collect_batches(rows, _BATCH_ROWS)
    for batch in chain(batches, [rows.clear().collect()]):
        yield Tally.of(judge(batch, model.parameters), Batch(batch, first), MOST_ROWS, labels)
        first += batch.height


def _page(
    rows: pl.LazyFrame,
    model: Model,
    tally: Tally,
    title: str,
    notes: Sequence[str],
    stopped: Sequence[str] = (),
    drift: Drift | None = None,
) -> str:
    assert tally.details is not None
    data = ChartData(rows, model, tally.details.labels)
    plotted = tally.totals.sort(OUTLIERS, descending=True, maintain_order=True)["column"]
    plotted = plotted[:MOST_COLUMNS]
    # Columns that are judged together share a chart.
    charted = {data.partners(name) or name: name for name in model.columns if name in plotted}
    headline = f"{text.count(tally.outliers, 'outlier')} in {text.count(tally.rows, 'row')}"
    scope = f"{text.count(len(model.columns), 'column')} checked"
    if model.by:
        groups = text.count(tally.groups.height // len(model.columns), "group")
        scope += f", in {groups} by {', '.join(map(text.word, model.by))}"
    return _template().render(
        title=text.word(title),
        stopped=[text.word(reason[:1].upper() + reason[1:]) for reason in stopped],
        headline=headline,
        scope=scope,
        notes=[text.word(note) for note in notes],
        affected=_affected(tally),
        drift=drift and _drift(drift),
        summary=_summary(tally),
        unjudged=_unjudged(tally),
        charts=[_spec(data, column) for column in charted.values()],
        plotted=len(plotted),
        columns=len(model.columns),
        worst=_worst(tally),
        vega=_vega(),
    )


def _affected(tally: Tally) -> _Table:
    found, by = tally.affected, tally.task.by
    rows = [
        [*_keys(keys), _cell(column), text.number(outliers), text.number(values), _share(share)]
        for keys, column, outliers, values, share in found.head(MOST_AFFECTED if by else 0).rows()
    ]
    header = [*map(_cell, by), "column", "outliers", "values", "share"]
    note = f"The first {len(rows)} of {found.height:,}." if len(rows) < found.height else ""
    return _Table(header, rows, range(len(by) + 1, len(header)), note)


def _drift(drift: Drift) -> _Table:
    # A group that has come or gone has no shift, and matters as much as one that has moved.
    changed = pl.col("absent") | pl.col("new")
    groups = drift.table.select(
        pl.exclude(drift.task.by), keys=pl.struct(drift.task.by) if drift.task.by else None
    ).sort(pl.max_horizontal(pl.col("shift").abs(), "ratio", 1 / pl.col("ratio")), descending=True)
    shown = pl.concat(groups.filter(each).head(MOST_AFFECTED) for each in (~changed, changed))
    rows = [
        [
            *_keys(group["keys"]),
            _cell(group["column"]),
            text.number(group["rows"]),
            "" if group["missing_share"] is None else _share(group["missing_share"]),
            *("" if group[name] is None else f"{group[name]:,.2f}" for name in ("shift", "ratio")),
            "absent" if group["absent"] else "new" if group["new"] else "",
        ]
        for group in shown.iter_rows(named=True)
    ]
    header = [*map(_cell, drift.task.by), "column", "rows", "missing", "shift", "ratio", ""]
    note = f"{len(rows)} of {drift.groups.height:,} are shown." * (len(rows) < drift.groups.height)
    return _Table(header, rows, range(len(header) - 5, len(header) - 1), note)


def _summary(tally: Tally) -> _Table:
    rows = [
        [
            _cell(total["column"]),
            text.rules(tally.task.rules[total["column"]]),
            *(text.number(total[name]) for name in (*_COUNTS, "outliers")),
            _share(total["outliers"] / max(total["rows"] - total["missing"], 1)),
        ]
        for total in tally.totals.with_columns(outliers=OUTLIERS).iter_rows(named=True)
    ]
    header = ["column", "rule", *_COUNTS, "outliers", "share"]
    return _Table(header, rows, range(2, len(header)))


def _unjudged(tally: Tally) -> _Table:
    found, by = tally.groups.filter(pl.col("unjudged") > 0), tally.task.by
    found = found.sort("unjudged", descending=True, maintain_order=True)
    shown = found.head(MOST_GROUPS).select("keys", "column", "unjudged", "status")
    rows = [
        [*_keys(keys), _cell(column), text.number(values), why(status)]
        for keys, column, values, status in shown.rows()
    ]
    note = f"The largest {len(rows)} of {found.height:,}." if len(rows) < found.height else ""
    header = [*map(_cell, by), "column", "values", "why"]
    return _Table(header, rows, range(len(by) + 1, len(by) + 2), note)


def _worst(tally: Tally) -> _Table:
    found = tally.worst.head(MOST_ROWS)
    value, lower, upper, score, hint = map(tally.ours, (*SHOWN, "hint"))
    spell: dict[str, Callable[[Any], str]] = {
        value: text.number,
        **dict.fromkeys((lower, upper), lambda at: "" if at is None else text.number(at, 6)),
        score: lambda score: f"{score:,.2f}" if abs(score) < 1e9 else text.number(score, 3),
        hint: lambda hint: hint or "",
    }
    rows = [
        [spell.get(name, _cell)(each) for name, each in row.items()] for row in found.to_dicts()
    ]
    note = f"The worst {len(rows)} of {tally.outliers:,}." * (len(rows) < tally.outliers)
    numbers = range(found.columns.index(value), found.columns.index(hint))
    return _Table([*map(_cell, found.columns)], rows, numbers, note)


def _keys(keys: dict[str, object] | None) -> list[str]:
    return [_cell(key) for key in (keys or {}).values()]


def _share(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.2%}"


def _cell(value: object) -> str:
    return text.clip(text.word(value), _CELL)


def _spec(data: ChartData, column: str) -> dict[str, Any]:
    chart = chart_for(data, column)
    # Whatever transformer the user has set, the data must be in the page.
    with alt.data_transformers.enable("default"):
        return chart.to_dict()


@cache
def _template() -> jinja2.Template:
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(page)


@cache
def _vega() -> str:
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
