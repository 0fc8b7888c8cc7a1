"""The `polars-outliers` command."""

from polars_outliers.cli.entry import main

__all__ = ["main"]
