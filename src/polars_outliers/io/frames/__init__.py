"""The user's frame as Polars sees it, and results back in the frame's own kind."""

import sys

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.adapter import FrameAdapter


def adapt(frame: object) -> FrameAdapter:
    """Take in any supported frame."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return FrameAdapter(frame)
    # A library that was never imported made no frame, so neither is imported here.
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        from polars_outliers.io.frames.pandas_frames import PandasAdapter

        return PandasAdapter(frame)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(frame, arrow.Table):
        from polars_outliers.io.frames.arrow_tables import ArrowAdapter

        return ArrowAdapter(frame)
    raise OutlierError(
        "frame must be a Polars DataFrame or LazyFrame, a pandas DataFrame or an Arrow Table, "
        f"not {type(frame).__name__}"
    )
