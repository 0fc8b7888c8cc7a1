"""Fit and clean Parquet files on a Dask cluster. Needs the `dask` extra.

The workers read and write the files themselves, so they must all see the same paths.
"""

from polars_outliers.base.errors import needs_extra

with needs_extra("dask"):
    from polars_outliers.dask.verbs import clean, drift, fit, summary

__all__ = ["clean", "drift", "fit", "summary"]
