"""The public plots. Each learns fences from a frame, as the verbs do, and draws them."""

from collections.abc import Mapping

import altair as alt

from polars_outliers import verbs
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.names import Names, select
from polars_outliers.engines.resolve import Rules, resolve
from polars_outliers.engines.task import Task
from polars_outliers.frames.hosting import host
from polars_outliers.plot.boxes import box_chart
from polars_outliers.plot.lines import fit_chart
from polars_outliers.plot.pairs import scatter_chart
from polars_outliers.plot.source import Source
from polars_outliers.rules import IQR

_DEFAULT = IQR()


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
        As in `po.fit`. For a regression rule, use `po.plot.fit`.
    label
        The columns that name a point. Without them it goes by its row number.

    Examples
    --------
    >>> frame = pl.DataFrame({"who": list("abcde"), "x": [10, 11, 12, 13, 20]})
    >>> po.plot.box(frame, "x", label="who").vconcat[0].title.subtitle
    ['1 outlier in 5 values.']
    """
    hosted = host(frame)
    _refuse_lines(resolve(hosted.schema, columns, by, rule, None), "box")
    labels = select(label, hosted.schema, "label")
    model = verbs.fit(hosted.frame, columns, by=by, rule=rule)
    return box_chart(Source(hosted.frame, model, labels), model.columns)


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
    hosted = host(frame)
    if not resolve(hosted.schema, _one(column, "column"), by, rule, None).predictors:
        raise OutlierError(
            "plot.fit needs a rule with a line, such as po.RobustFit(on='x'): for others, use "
            "plot.box"
        )
    labels = select(label, hosted.schema, "label")
    model = verbs.fit(hosted.frame, column, by=by, rule=rule)
    return fit_chart(Source(hosted.frame, model, labels), column)


def scatter(
    frame: object, x: str, y: str, *, rule: Rules = _DEFAULT, label: Names | None = None
) -> alt.LayerChart:
    """Draw two columns against each other, with the fences of both and the worst points named.

    Parameters
    ----------
    x, y
        The columns. Each is judged on its own.
    frame, rule, label
        As in `box`. A dict gives each column its own rule.

    Examples
    --------
    >>> frame = pl.DataFrame({"pay": [10, 11, 12, 13, 18], "bonus": [1, 2, 3, 4, 3]})
    >>> po.plot.scatter(frame, "pay", "bonus").title.subtitle
    ['1 outlier in 5 rows.']
    """
    hosted = host(frame)
    columns = select(_one(x, "x"), hosted.schema, "x") + select(_one(y, "y"), hosted.schema, "y")
    if isinstance(rule, Mapping) and set(rule) != set(columns):
        raise OutlierError(f"a dict of rules must name just {x!r} and {y!r}, not {list(rule)}")
    _refuse_lines(resolve(hosted.schema, columns, None, rule, None), "scatter")
    labels = select(label, hosted.schema, "label")
    model = verbs.fit(hosted.frame, columns, rule=rule)
    return scatter_chart(Source(hosted.frame, model, labels), x, y)


def _one(name: object, argument: str) -> str:
    if not isinstance(name, str):
        raise OutlierError(f"{argument} must be the name of one column, not {name!r}")
    return name


def _refuse_lines(task: Task, plot: str) -> None:
    if task.predictors:
        raise OutlierError(f"plot.{plot} draws level fences: for a regression rule, use plot.fit")
