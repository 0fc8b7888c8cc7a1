"""Find and clean outliers in large tables."""

from polars_outliers.errors import OutlierError, UnjudgedWarning

__all__ = ["OutlierError", "UnjudgedWarning"]
