"""The public plots. Each learns fences from a frame, as the verbs do, and draws them."""

from collections.abc import Mapping

import altair as alt

from polars_outliers.base.arguments import Names, select
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine import judging
from polars_outliers.engine.adapter import FrameAdapter
from polars_outliers.engine.task import Rules, Task, as_rules, resolve_task
from polars_outliers.io.frames import adapt
from polars_outliers.plot.boxes import box_chart
from polars_outliers.plot.data import ChartData
from polars_outliers.plot.distances import distance_chart
from polars_outliers.plot.lines import fit_chart
from polars_outliers.plot.scatterplot import scatter_chart
from polars_outliers.plot.series import series_chart
from polars_outliers.rules import IQR, MCD, Hampel
from polars_outliers.rules.base import Scope

_DEFAULT, _HAMPEL, _MCD = IQR(), Hampel(), MCD()


def box(
    frame: object,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    label: Names | None = None,
) -> alt.VConcatChart:
    """Draw each group's box, fences and outliers, in a panel for each column.

    Parameters
    ----------
    frame, columns, by, rule
        As in `po.fit`. For a regression rule use `po.plot.fit`, and for `Hampel` `po.plot.series`.
    label
        The columns that name a point. Without them it goes by its row number.

    Examples
    --------
    >>> frame = pl.DataFrame({"who": list("abcde"), "x": [10, 11, 12, 13, 20]})
    >>> po.plot.box(frame, "x", label="who").vconcat[0].title.subtitle
    ['1 outlier in 5 values.']
    """
    adapter = adapt(frame)
    _refuse_varying(rule, "box")
    task = resolve_task(adapter.schema, columns, by, rule)
    if any(each.scope is Scope.JOINT for each in task.judged_by):
        raise OutlierError("plot.box draws level fences: for MCD, use plot.distances")
    return box_chart(_chart_data(adapter, task, label), task.columns)


def fit(
    frame: object,
    column: str,
    *,
    rule: Rules,
    by: Names | None = None,
    label: Names | None = None,
) -> alt.ConcatChart:
    """Draw the rows with the plain line, the refitted line, its margin and the outliers.

    With several predictors it draws residuals against fitted values. Each group gets a panel.

    Parameters
    ----------
    column
        The response.
    rule
        `po.RobustFit` or `po.TrimFit`, or a list that holds one.
    frame, by, label
        As in `box`.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(10), "y": [0, 2, 4, 6, 80, 10, 12, 14, 16, 18]})
    >>> po.plot.fit(frame, "y", rule=po.RobustFit(on="x")).title.subtitle
    ['1 outlier in 10 rows.']
    """
    adapter = adapt(frame)
    task = resolve_task(adapter.schema, _one(column, "column"), by, rule)
    if not task.predictors:
        raise OutlierError(
            "plot.fit needs a rule with a line, such as po.RobustFit(on='x'): for others, use "
            "plot.box"
        )
    return fit_chart(_chart_data(adapter, task, label), column)


def series(
    frame: object,
    column: str,
    *,
    order_by: str | None,
    by: Names | None = None,
    rule: Rules = _HAMPEL,
    label: Names | None = None,
) -> alt.VConcatChart:
    """Draw a column over time, with the band between its fences and the outliers.

    Each group gets a panel.

    Parameters
    ----------
    column
        The values.
    order_by
        The column on the horizontal axis. None takes the rows as they come.
    frame, by, rule, label
        As in `box`, but any rule will do. A point without a label goes by its `order_by`.

    Examples
    --------
    >>> frame = pl.DataFrame({"t": range(9), "x": [1, 3, 2, 4, 50, 5, 7, 6, 8]})
    >>> po.plot.series(frame, "x", order_by="t").title.subtitle
    ['1 outlier in 9 values. Triangles lie off the scale.']
    """
    adapter = adapt(frame)
    task = resolve_task(adapter.schema, _one(column, "column"), by, rule, order_by=order_by)
    return series_chart(_chart_data(adapter, task, order_by if label is None else label), column)


def scatter(
    frame: object, x: str, y: str, *, rule: Rules = _DEFAULT, label: Names | None = None
) -> alt.LayerChart:
    """Draw two columns against each other, with the fences of both and the worst points named.

    Parameters
    ----------
    x, y
        The columns. Each is judged on its own, except by `po.MCD`, whose ellipse is drawn.
    frame, rule, label
        As in `box`. A dict gives each column its own rule.

    Examples
    --------
    >>> frame = pl.DataFrame({"pay": [10, 11, 12, 13, 18], "bonus": [1, 2, 3, 4, 3]})
    >>> po.plot.scatter(frame, "pay", "bonus").title.subtitle
    ['1 outlier in 5 rows.']
    """
    adapter = adapt(frame)
    columns = select(_one(x, "x"), adapter.schema, "x") + select(_one(y, "y"), adapter.schema, "y")
    if isinstance(rule, Mapping) and set(rule) != set(columns):
        raise OutlierError(f"a dict of rules must name just {x!r} and {y!r}, not {list(rule)}")
    _refuse_varying(rule, "scatter")
    return scatter_chart(
        _chart_data(adapter, resolve_task(adapter.schema, columns, None, rule), label), x, y
    )


def distances(
    frame: object,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _MCD,
    label: Names | None = None,
) -> alt.VConcatChart:
    """Draw each row's robust distance from its group's centre, and name the cells to blame.

    Each group gets a panel.

    Parameters
    ----------
    rule
        `po.MCD`, or a list that holds one.
    frame, columns, by, label
        As in `box`.

    Examples
    --------
    >>> frame = pl.DataFrame(np.random.default_rng(1).random((60, 3)), ["x", "y", "z"])
    >>> frame[7, "y"] = 3.0
    >>> po.plot.distances(frame).title.subtitle
    ['1 outlier in 60 rows. Blamed columns are in brackets.']
    """
    adapter = adapt(frame)
    task = resolve_task(adapter.schema, columns, by, rule)
    joint = [names[0] for each, names in task.judged_by.items() if each.scope is Scope.JOINT]
    if not joint:
        raise OutlierError("plot.distances needs the rule po.MCD: for others, use plot.box")
    return distance_chart(_chart_data(adapter, task, label), joint[0])


def _chart_data(adapter: FrameAdapter, task: Task, label: Names | None) -> ChartData:
    """Read the columns that a chart needs, once, and judge them by their own fences."""
    labels = select(label, adapter.schema, "label")
    if adapter.lazy is None:
        rows = adapter.take(task, labels, {})
    else:
        rows = adapter.lazy.select(map(col, dict.fromkeys([*task.reads, *labels]))).collect()
    return ChartData.of(judging.judge(rows, task), labels)


def _one(name: object, argument: str) -> str:
    if not isinstance(name, str):
        raise OutlierError(f"{argument} must be the name of one column, not {name!r}")
    return name


def _refuse_varying(rule: Rules, plot: str) -> None:
    for entry in rule.values() if isinstance(rule, Mapping) else [rule]:
        for each in as_rules(entry):
            if each.predictors or each.scope is Scope.WINDOW:
                other = "fit" if each.predictors else "series"
                raise OutlierError(
                    f"plot.{plot} draws level fences: for {type(each).__name__}, use plot.{other}"
                )
