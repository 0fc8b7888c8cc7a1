"""Slow, obvious twins of the windows and fills."""

import math

import numpy as np


def in_order(groups, times):
    """Each group's rows by time. A time of None leaves a row out."""
    found = {}
    for row in sorted((r for r, t in enumerate(times) if t is not None), key=times.__getitem__):
        found.setdefault(groups[row], []).append(row)
    return found


def moving(values, groups, times, back, ahead, in_time=False, fewest=1):
    """Each row's median and MAD."""
    medians, mads = np.full((2, len(values)), np.nan)
    for rows in in_order(groups, times).values():
        clock = np.array([times[r] for r in rows] if in_time else range(len(rows)), object)
        own = np.array([values[row] for row in rows], float)
        for row, now in zip(rows, clock, strict=True):
            window = own[
                np.searchsorted(clock, now - back) : np.searchsorted(clock, now + ahead + 1)
            ]
            window = window[np.isfinite(window)]
            if len(window) >= fewest:
                medians[row] = np.median(window)
                mads[row] = np.median(abs(window - medians[row]))
    return medians, mads


def floor(values, medians, mads):
    residuals = abs(values - medians)
    residuals[
        np.isfinite(values) & (mads == 0) & (residuals > 8.008 * abs(medians)) & (medians != 0)
    ] = 0
    residuals = residuals[np.isfinite(residuals)]
    if not residuals.any():
        return 0.0 if len(residuals) else math.nan
    cap = 4.448 * np.median(residuals[residuals > 0])
    return math.sqrt(math.pi / 2) * np.minimum(residuals, cap).mean()


def filled(values, flags, groups, times, action, by_time):
    """The values, with each outlier replaced from the good ones of its group."""
    result = [None if flag else value for value, flag in zip(values, flags, strict=True)]
    for rows in in_order(groups, times).values():
        clock = [times[row] for row in rows] if by_time else range(len(rows))
        usable = [values[r] is not None and math.isfinite(values[r]) and not flags[r] for r in rows]
        for i, row in enumerate(rows):
            before = [j for j in range(i) if usable[j]][-1:]
            after = [j for j in range(i + 1, len(rows)) if usable[j]][:1]
            if flags[row] and before and action == "previous":
                result[row] = values[rows[before[0]]]
            elif flags[row] and before and after:
                (a,), (b,) = before, after
                share = (
                    (clock[i] - clock[a]) / (clock[b] - clock[a]) if clock[b] > clock[a] else 0.5
                )
                result[row] = values[rows[a]] + share * (values[rows[b]] - values[rows[a]])
    return result
