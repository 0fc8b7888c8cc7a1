"""Which host a frame gets."""

import sys

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.frames.host import Host


def host(frame: object) -> Host:
    """Take in any supported frame."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return Host(frame)
    # A library that was never imported made no frame, so neither is imported here.
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        from polars_outliers.io.frames.pandas_host import PandasHost

        return PandasHost(frame)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(frame, arrow.Table):
        from polars_outliers.io.frames.arrow_host import ArrowHost

        return ArrowHost(frame)
    raise OutlierError(
        "frame must be a Polars DataFrame or LazyFrame, a pandas DataFrame or an Arrow Table, "
        f"not {type(frame).__name__}"
    )
