"""The chart that suits a column's rules."""

import altair as alt

from polars_outliers.plot.boxes import box_chart
from polars_outliers.plot.distances import distance_chart
from polars_outliers.plot.lines import fit_chart
from polars_outliers.plot.series import series_chart
from polars_outliers.plot.source import Source
from polars_outliers.rules.base import Scope


def chart_for(source: Source, column: str) -> alt.ConcatChart | alt.VConcatChart:
    """Draw distances for a joint rule, a line for predictors, a series for an order, else boxes."""
    if source.partners(column):
        return distance_chart(source, column)
    if source.predictors(column):
        return fit_chart(source, column)
    in_order = any(rule.scope is Scope.WINDOW for rule in source.model.rules[column])
    if in_order or source.model.order_by is not None:
        return series_chart(source, column)
    return box_chart(source, [column])
