"""Slow, obvious twins of the ellipsoids, the blaming and the ESD test."""

from itertools import combinations, pairwise

import numpy as np
from scipy import stats


def log_determinant(rows):
    return np.linalg.slogdet(np.cov(rows.T))[1]


def least_determinant(X, h):
    return min(log_determinant(X[list(rows)]) for rows in combinations(range(len(X)), h))


def squares(X, centre, cov):
    return np.einsum("ij,ji->i", X - centre, np.linalg.solve(cov, (X - centre).T))


def concentrate(X, centre, cov, h):
    """The log determinant at which concentration steps from a fit end."""
    rows = None
    while True:
        nearest = np.sort(np.argsort(squares(X, centre, cov))[:h])
        if np.array_equal(nearest, rows):
            return log_determinant(X[rows])
        rows, centre, cov = nearest, X[nearest].mean(axis=0), np.cov(X[nearest].T)


def limit(cells, cutoff=3):
    return stats.chi2.isf(2 * stats.norm.sf(cutoff), cells) if cells else 0.0


def blame(row, centre, cov):
    """Each blamed cell's conditional centre, and how far from it the fences lie; those in doubt."""
    offsets = row - centre

    def distance(cells):
        return offsets[cells] @ np.linalg.solve(cov[np.ix_(cells, cells)], offsets[cells])

    good, aside = np.flatnonzero(~np.isnan(row)).tolist(), []
    while distance(good) > limit(len(good)):
        worst = min(good, key=lambda j: distance([k for k in good if k != j]))
        good.remove(worst)
        aside.append(worst)
    while aside:
        best = min(aside, key=lambda j: distance([*good, j]))
        if distance([*good, best]) > limit(len(good) + 1):
            break
        aside.remove(best)
        good.append(best)

    def fences(j, given):
        slopes = np.linalg.solve(cov[np.ix_(given, given)], cov[given, j])
        variance, spare = (
            cov[j, j] - slopes @ cov[given, j],
            limit(len(given) + 1) - distance(given),
        )
        return centre[j] + slopes @ offsets[given], np.sqrt(variance * spare)

    found, in_doubt = {j: fences(j, good) for j in aside}, set()
    for j in sorted(aside):
        for k in good:
            if distance(others := [j, *(each for each in good if each != k)]) < limit(len(good)):
                found[k] = fences(k, others)
                in_doubt |= {j, k}
    return found, in_doubt


def esd(values, alpha=0.05, most=None, tail="both"):
    """The flags of Rosner's test, in which equal values share their verdict."""
    rest, removed, count = list(values), [], 0
    n = np.arange(len(values), 2, -1)[
        : min(most or max(len(values) // 10, 1), (len(values) - 1) // 2)
    ]
    t = stats.t.isf(alpha / n / (2 if tail == "both" else 1), n - 2)
    for critical in (n - 1) * t / np.sqrt((n - 2 + t * t) * n):
        if min(rest) == max(rest):
            break
        scores = (np.array(rest) - np.mean(rest)) / np.std(rest, ddof=1)
        scores = {"both": abs(scores), "upper": scores, "lower": -scores}[tail]
        removed.append(rest.pop(scores.argmax()))
        count = len(removed) if scores.max() > critical else count
    flags = np.isin(values, removed[:count])
    if most is None:
        flags[~flags] = masked(np.array(values)[~flags], len(values), min(alpha, 0.001), tail)
    return flags


def masked(rest, n, alpha, tail):
    """The flags of a cluster beyond a gap, among the values that the test left of n."""
    ordered = np.sort(rest)
    median, quartiles = ordered[(len(rest) - 1) // 2], ordered[[len(rest) // 4, ~(len(rest) // 4)]]
    offsets = rest - median
    distances = {"both": abs(offsets), "upper": offsets, "lower": -offsets}[tail].clip(0)
    if 2 * (abs(offsets) <= rest.std(ddof=1) / 3).sum() > n:
        for inner, outer in pairwise(np.unique(distances)):
            kept, size = rest[distances <= inner], (distances <= inner).sum()
            gap = 10 * max(inner, abs(median)) if median in quartiles else 2 * inner
            if 2 * size > n and inner > 0 and outer > gap:
                t = stats.t.isf(alpha / (size + 1) / (2 if tail == "both" else 1), size - 1)
                nearest = abs(rest[distances > inner] - kept.mean()).min()
                if nearest > t * kept.std(ddof=1) * np.sqrt(1 + 1 / size):
                    return distances > inner
    return False
