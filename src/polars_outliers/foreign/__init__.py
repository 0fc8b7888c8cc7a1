"""pandas frames and Arrow tables. Both reach Polars through Arrow, a column at a time."""

try:
    import pyarrow  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "pandas frames are converted by pyarrow, which is missing: pip install pyarrow",
        name=error.name,
    ) from error
