"""The HTML report: one file that needs no network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import altair as alt
import polars as pl

from polars_outliers.base import status
from polars_outliers.base.errors import needs_extra
from polars_outliers.base.names import Names, select
from polars_outliers.frames.hosting import host
from polars_outliers.model import Model
from polars_outliers.plot import text
from polars_outliers.plot.boxes import MOST_COLUMNS, box_chart
from polars_outliers.plot.lines import fit_chart
from polars_outliers.plot.source import Source

with needs_extra("plot"):
    import jinja2
    import vl_convert

MOST_GROUPS = 50
MOST_ROWS = 100
_CELL = 200
_COUNTS = ("rows", "missing", "unjudged", "below", "above")
_REASONS = {
    "too_small": "too few usable rows for the rule",
    "zero_spread": "most values are equal, so any other would count as an outlier",
    "singular": "the predictors are constant or collinear",
    "poor_fit": "the line misses too many of the rows",
    "unseen": "the model has no such group",
}
_ROW_REASON = "a predictor is missing or infinite"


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
    rows = host(frame).frame.lazy()
    labels = select(label, rows.collect_schema(), "label")
    source = Source(rows, model, labels)
    # Users' keys can have any name, so ours are found by position.
    keys = [f"key{i}" for i in range(len(model.by))]
    summary = model.summary(rows).collect()
    summary.columns = [*keys, "column", "status", *_COUNTS]
    totals = pl.DataFrame({"column": model.columns}).join(
        summary.group_by("column").agg(pl.col(_COUNTS).sum()),
        "column",
        "left",
        maintain_order="left",
    )
    totals = totals.fill_null(0).with_columns(outliers=pl.col("below") + pl.col("above"))
    outliers = int(totals["outliers"].sum())
    plotted = totals.sort("outliers", descending=True, maintain_order=True)["column"][:MOST_COLUMNS]

    headline = f"{text.count(outliers, 'outlier')} in {text.count(totals['rows'][0], 'row')}"
    scope = f"{text.count(len(model.columns), 'column')} checked"
    if model.by:
        groups = text.count(summary.height // len(model.columns), "group")
        scope += f", in {groups} by {', '.join(map(text.word, model.by))}"
    return _template().render(
        title=text.word(title),
        headline=headline,
        scope=scope,
        notes=[text.word(note) for note in notes],
        summary=_summary(totals, model),
        unjudged=_unjudged(summary, model),
        charts=[_spec(source, column) for column in model.columns if column in plotted],
        columns=len(model.columns),
        worst=_worst(rows, model, labels, outliers),
        vega=_vega(),
    )


def _summary(totals: pl.DataFrame, model: Model) -> _Table:
    rows = []
    for total in totals.iter_rows(named=True):
        present = total["rows"] - total["missing"]
        share = total["outliers"] / present if present else 0
        rows.append(
            [
                _cell(total["column"]),
                text.rules(model.rules[total["column"]]),
                *(text.number(total[name]) for name in (*_COUNTS[1:], "outliers")),
                "<0.01%" if 0 < share < 1e-4 else f"{share:.2%}",
            ]
        )
    header = ["column", "rule", *_COUNTS[1:], "outliers", "share"]
    return _Table(header, rows, range(2, len(header)))


def _unjudged(summary: pl.DataFrame, model: Model) -> _Table:
    found = summary.filter(pl.col("unjudged") > 0)
    found = found.sort("unjudged", descending=True, maintain_order=True)
    rows = []
    for *keys, column, state, _, _, unjudged, _, _ in found.head(MOST_GROUPS).iter_rows():
        judged = status.NAMES.index(state) <= status.FALLBACK
        why = _ROW_REASON if judged else f"{state}: {_REASONS[state]}"
        rows.append([*map(_cell, (*keys, column)), text.number(unjudged), why])
    header = [*map(_cell, model.by), "column", "values", "why"]
    note = f"The largest {len(rows)} of {found.height:,}." if len(rows) < found.height else ""
    return _Table(header, rows, range(len(header) - 2, len(header) - 1), note)


def _worst(frame: pl.LazyFrame, model: Model, labels: Sequence[str], total: int) -> _Table:
    found = model.outliers(frame, label=labels).head(MOST_ROWS).collect()
    rows = [
        [
            *map(_cell, names),
            text.number(value),
            *("" if fence is None else text.number(fence, 6) for fence in (lower, upper)),
            f"{score:,.2f}" if abs(score) < 1e9 else text.number(score, 3),
            hint or "",
        ]
        for *names, value, lower, upper, score, hint in found.iter_rows()
    ]
    note = f"The worst {len(rows)} of {total:,}." if len(rows) < total else ""
    return _Table([*map(_cell, found.columns)], rows, range(found.width - 5, found.width - 1), note)


def _cell(value: object) -> str:
    return text.clip(text.word(value), _CELL)


def _spec(source: Source, column: str) -> dict[str, Any]:
    chart = fit_chart(source, column) if source.predictors(column) else box_chart(source, [column])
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
