"""The chart that suits a column's rules."""

import altair as alt

from polars_outliers.plot.boxes import box_chart
from polars_outliers.plot.data import ChartData
from polars_outliers.plot.distances import distance_chart
from polars_outliers.plot.lines import fit_chart
from polars_outliers.plot.series import series_chart
from polars_outliers.rules.base import Scope


def chart_for(data: ChartData, column: str) -> alt.ConcatChart | alt.VConcatChart:
    """Draw distances for a joint rule, a line for predictors, a series for an order, else boxes."""
    if data.partners(column):
        return distance_chart(data, column)
    if data.predictors(column):
        return fit_chart(data, column)
    in_order = any(rule.scope is Scope.WINDOW for rule in data.model.rules[column])
    if in_order or data.model.order_by is not None:
        return series_chart(data, column)
    return box_chart(data, [column])
