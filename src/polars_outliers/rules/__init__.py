"""What "normal" means: one file for each family of rules."""

from polars_outliers.rules.auto import Auto
from polars_outliers.rules.base import Rule
from polars_outliers.rules.esd import ESD
from polars_outliers.rules.hampel import Hampel
from polars_outliers.rules.iqr import IQR, AdjustedIQR
from polars_outliers.rules.mad import MAD
from polars_outliers.rules.mcd import MCD
from polars_outliers.rules.percentile import Percentile
from polars_outliers.rules.range import Range
from polars_outliers.rules.regression import RobustFit, TrimFit
from polars_outliers.rules.zscore import ZScore

_LEVELS = IQR, Auto, MAD, ZScore, ESD, AdjustedIQR, Percentile, Range
# The rules that saved models and the command can name.
RULES: dict[str, type[Rule]] = {
    rule.__name__: rule for rule in (*_LEVELS, TrimFit, RobustFit, Hampel, MCD)
}

__all__ = [
    "ESD",
    "IQR",
    "MAD",
    "MCD",
    "RULES",
    "AdjustedIQR",
    "Auto",
    "Hampel",
    "Percentile",
    "Range",
    "RobustFit",
    "Rule",
    "TrimFit",
    "ZScore",
]
