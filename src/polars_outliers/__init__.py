"""Find and clean outliers in large tables."""

from importlib import import_module
from typing import TYPE_CHECKING

from polars_outliers.base.errors import MovedWarning, OutlierError, UnjudgedWarning
from polars_outliers.expressions import cap, is_outlier, lower_fence, upper_fence
from polars_outliers.model import Model, load
from polars_outliers.rules import (
    ESD,
    IQR,
    MAD,
    MCD,
    AdjustedIQR,
    Auto,
    Hampel,
    Percentile,
    Range,
    RobustFit,
    TrimFit,
    ZScore,
)
from polars_outliers.verbs import clean, fences, fit, flag, outliers, summary

if TYPE_CHECKING:
    __version__: str
    from polars_outliers.arrays import CovFit, LineFit, robust_cov, robust_fit, trim_fit
    from polars_outliers.io.read import read_table

# These load NumPy, numba or an extra, so they wait until they are used.
_DEFERRED = {
    "read_table": "io.read",
    "robust_cov": "arrays",
    "CovFit": "arrays",
    "robust_fit": "arrays",
    "trim_fit": "arrays",
    "LineFit": "arrays",
}

__all__ = [
    "ESD",
    "IQR",
    "MAD",
    "MCD",
    "AdjustedIQR",
    "Auto",
    "CovFit",
    "Hampel",
    "LineFit",
    "Model",
    "MovedWarning",
    "OutlierError",
    "Percentile",
    "Range",
    "RobustFit",
    "TrimFit",
    "UnjudgedWarning",
    "ZScore",
    "cap",
    "clean",
    "fences",
    "fit",
    "flag",
    "is_outlier",
    "load",
    "lower_fence",
    "outliers",
    "read_table",
    "robust_cov",
    "robust_fit",
    "summary",
    "trim_fit",
    "upper_fence",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("plot", "sklearn", "dask"):
            return import_module(f"{__name__}.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("polars-outliers")
        if name in _DEFERRED:
            return getattr(import_module(f"{__name__}.{_DEFERRED[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, "plot"])
