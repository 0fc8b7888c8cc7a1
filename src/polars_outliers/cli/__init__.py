"""The `polars-outliers` command."""

from polars_outliers.cli.entry import main, run

__all__ = ["main", "run"]
