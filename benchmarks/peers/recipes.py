"""The textbook recipes for finding outliers, as people write them in pandas.

Each takes a frame and a `detection.Case`, and marks the rows that it flags.
"""

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats


def _groups(values, frame, case):
    return values.groupby([frame[key] for key in case.by] or np.zeros(len(frame)))


def iqr(frame, case):
    x = frame[case.column]
    q1, q3 = (_groups(x, frame, case).transform("quantile", share) for share in (0.25, 0.75))
    return (x < q1 - 1.5 * (q3 - q1)) | (x > q3 + 1.5 * (q3 - q1))


def log_iqr(frame, case):
    with np.errstate(all="ignore"):
        return iqr(frame.assign(**{case.column: np.log(frame[case.column])}), case)


def mad(frame, case):
    x = frame[case.column]
    distance = (x - _groups(x, frame, case).transform("median")).abs()
    return distance > 3 * 1.4826 * _groups(distance, frame, case).transform("median")


def z_score(frame, case):
    x = frame[case.column]
    groups = _groups(x, frame, case)
    return (x - groups.transform("mean")).abs() > 3 * groups.transform("std")


def percentiles(frame, case):
    x = frame[case.column]
    low, high = (_groups(x, frame, case).transform("quantile", share) for share in (0.01, 0.99))
    return (x < low) | (x > high)


def rolling_median(frame, case):
    def flag(x):
        windows = x.rolling(11, center=True, min_periods=3)
        mads = windows.apply(lambda w: np.median(np.abs(w - np.median(w))), raw=True)
        return (x - windows.median()).abs() > 3 * 1.4826 * mads

    ordered = frame.sort_values(case.order_by, kind="stable")
    return _groups(ordered[case.column], ordered, case).transform(flag).sort_index()


def least_squares(frame, case):
    x, y = frame[case.on], frame[case.column]
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    return residuals.abs() > 3 * residuals.std()


def mahalanobis(frame, case):
    centred = frame[case.together] - frame[case.together].mean()
    squares = ((centred @ np.linalg.inv(centred.cov())) * centred.to_numpy()).sum(axis=1)
    return pd.Series(stats.chi2.sf(squares, centred.shape[1]) < 2 * stats.norm.sf(3))


def outlier_tree(frame, columns, by):
    """Give the cells that outliertree blames with its defaults, one in a row at most."""
    from outliertree import OutlierTree

    table = frame.select(*columns, pl.col(by).cast(pl.String).cast(pl.Categorical)).to_pandas()
    found = OutlierTree().fit(table, outliers_print=None, return_outliers=True)
    blamed = np.array([cell.get("column", "") for cell in found["suspicious_value"]])
    return blamed[:, None] == np.array(columns)
