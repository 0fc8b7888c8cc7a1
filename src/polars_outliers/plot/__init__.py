"""Altair charts of outliers, drawn from summaries, a bounded sample and the worst rows."""

from polars_outliers.base.errors import needs_extra

with needs_extra("plot"):
    from polars_outliers.plot.verbs import box, distances, fit, scatter, series

__all__ = ["box", "distances", "fit", "scatter", "series"]
