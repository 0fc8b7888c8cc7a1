"""Reading and writing tables as people save them."""

from polars_outliers.files.read import read_table

__all__ = ["read_table"]
