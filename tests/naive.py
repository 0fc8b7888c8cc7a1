"""Slow, obvious NumPy twins of the rules and the line fits. They share no code with the package."""

import itertools
import math
from fractions import Fraction
from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import polars as pl

NORMAL = NormalDist()
REWEIGHT_CUTOFF = NORMAL.inv_cdf(0.9875)


def quantile(values, share, interpolation="linear"):
    if interpolation == "nearest":  # Polars rounds a half up, NumPy to even.
        return np.sort(values)[math.floor(share * (len(values) - 1) + 0.5)]
    method = "inverted_cdf" if interpolation == "equiprobable" else interpolation
    return np.quantile(values, share, method=method)


def medcouple_terms(values):
    """Every pair's term, sorted. Pairs that tie at the median count -1, 0 or 1 by position."""
    z = np.sort(values) - np.median(values)
    ties = int((z == 0).sum())
    high, low = np.meshgrid(z[z >= 0], z[z <= 0])
    apart = high != low
    tied = np.sign(np.add.outer(np.arange(ties), np.arange(ties)) - (ties - 1))
    return np.sort([*((high + low)[apart] / (high - low)[apart]), *tied.ravel()])


def medcouple(values):
    return np.median(medcouple_terms(values))


def typical_off_mode(distances, size, logged=False):
    """The median distance of the values that aren't the common one, looking past codes."""
    if len(distances) < 10:
        return None

    def reach(distance):
        return min(100 * distance, distance + math.log(100)) if logged else 100 * distance

    ordered, median = np.sort(distances), pl.Series(distances).quantile(0.5, "linear")
    ranks = [(len(ordered) - 1) * step // 32 for step in range(33)]
    for step in range(1, 33):
        candidate, halfway = ordered[ranks[step]], ranks[step // 2]
        nearer = size if step == 1 else ordered[halfway] * (halfway >= 2)
        is_few = len(set(ordered[ranks[step:]])) <= 3
        if is_few and nearer and reach(float(nearer)) < candidate <= reach(median):
            return nearer
    return median if ordered[ranks[1]] < ordered[-1] or ordered[-1] == 1 else None


def auto_fences(values, k):
    """The fences of `Auto`, or None for a group without spread that holds no amounts."""
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75])
    if q1 + q3 < 0:
        found = auto_fences(-values, k)
        return found and (-found[1], -found[0])
    n, shares, clearly = len(values), [1 / 4, 1 / 10, 1 / 32, 1 / 200], 1 + 1e-5
    lows = [q1, *(quantile(values, share, "higher") for share in shares[1:])]
    highs = [q3, *(quantile(values, 1 - share, "lower") for share in shares[1:])]
    doubt, usual = 13 / n + (13 / n) ** 2, median or q3
    is_amount = usual > 0 and lows[1] >= 0
    if q1 == q3 and not is_amount:
        return None

    def fence(rungs, outward, by_ratio):
        def distance(value):
            if by_ratio:
                return abs(math.log(value / usual)) if value > 0 else math.inf
            return abs(value - median)

        edge = max((distance(q1) + distance(q3)) / 2, distance(rungs[0]))
        edge = edge if edge < math.inf else distance(q3)
        margin = k * (math.sqrt(2.5) + doubt)
        for rung, share in zip(rungs[1:], shares[1:], strict=True):
            gap = 1.5 * edge + math.log(4) if by_ratio else 2 * edge * (1 + margin)
            if distance(rung) <= clearly * gap:
                edge, margin = max(edge, distance(rung)), k * (math.sqrt(10 * share) + doubt)
        if not by_ratio:
            return median + outward * edge * (1 + margin)
        ratio = math.exp(edge) * min(math.exp(edge), 16) ** margin
        return usual * (max(ratio, 4) if median in (q1, q3) else ratio) ** outward

    if not is_amount:
        return fence(lows, -1, False), fence(highs, 1, False)
    crosses = any(-usual / 2 / clearly < low < 0 for low in lows)
    depth = median - lows[1]
    is_apart = median > clearly * depth * (1.5 + 2 * doubt) and (depth > 0 or n >= 10)
    if crosses or not (is_apart or (n >= 150 and lows[2] >= 0)):
        return min(fence(lows, -1, False), 0), fence(highs, 1, True)
    return 0 if 0 in lows else fence(lows, -1, True), fence(highs, 1, True)


def level_fences(values, rule):
    """One group's `n`, `status`, `lower`, `upper` and `spread`. Absent fences are NaN."""
    values = values[np.isfinite(values)]
    kind = type(rule).__name__

    def result(status, lower=None, upper=None, spread=None):
        lower, upper, spread = np.array([lower, upper, spread], dtype=float)
        return SimpleNamespace(
            n=len(values), status=status, lower=lower, upper=upper, spread=spread
        )

    def without_spread(common, lower=True, upper=True):
        unit = typical_off_mode(abs(values - common)[values != common], abs(common))
        if kind == "ZScore" or unit is None:
            return result("zero_spread")
        fences = common - 100 * unit if lower else None, common + 100 * unit if upper else None
        return result("coarse", *fences, unit)

    if kind == "Range":
        both = rule.lower is not None and rule.upper is not None
        return result("ok", rule.lower, rule.upper, rule.upper - rule.lower if both else 1)
    if len(values) < rule.min_rows:
        return result("too_small")
    if kind == "Auto":
        checked = rule.tail != "upper", rule.tail != "lower"
        if fences := auto_fences(values, rule.k):
            return result("ok", *np.where(checked, fences, np.nan))
        found = without_spread(np.median(values), *checked)
        ends = quantile(values, 0.005, "higher"), quantile(values, 0.995, "lower")
        found.lower *= ends[0] != 0 or ends[1] == 0
        found.upper *= ends[1] != 0 or ends[0] == 0
        return found
    if kind == "Percentile":
        lower, upper = (
            quantile(values, share, rule.interpolation) for share in (rule.lower, rule.upper)
        )
        return result("ok", lower, upper, upper - lower) if upper > lower else without_spread(lower)

    down = up = rule.k
    if kind == "ZScore":
        low = high = values.mean()
        spread = values.std(ddof=1) if np.ptp(values) else 0
    elif kind == "MAD":
        low = high = quantile(values, 0.5, rule.interpolation)
        spread = 1.4826 * quantile(abs(values - low), 0.5, rule.interpolation)
    else:
        low, high = (quantile(values, share, rule.interpolation) for share in (0.25, 0.75))
        spread = high - low
    if kind == "AdjustedIQR":
        skew = medcouple(values)
        down *= math.exp((-4 if skew >= 0 else -3) * skew)
        up *= math.exp((3 if skew >= 0 else 4) * skew)
    if rule.min_spread is not None:
        spread = max(spread, rule.min_spread)
    elif spread == 0:
        return without_spread(low, rule.tail != "upper", rule.tail != "lower")
    lower = None if rule.tail == "upper" else low - down * spread
    upper = None if rule.tail == "lower" else high + up * spread
    return result("ok", lower, upper, spread or 1)


def beyond(values, fences, rule, slack):
    """Masks of the values more than `slack` below and above the fences."""
    tail = getattr(rule, "tail", "both")
    low_checked = tail != "upper" and getattr(rule, "lower", 0) is not None
    high_checked = tail != "lower" and getattr(rule, "upper", 0) is not None
    below = (values < fences.lower - slack) | (low_checked & (values == -np.inf))
    above = (values > fences.upper + slack) | (high_checked & (values == np.inf))
    return below, above


def design(X, intercept=True):
    X = np.asarray(X, dtype=float).reshape(len(X), -1)
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


def least_squares(A, y):
    return np.linalg.lstsq(A, y, rcond=None)[0]


def trimmed_count(trim, n):
    return math.floor(Fraction(str(trim)) * n)


def closest(residuals, h):
    """The mask of the h smallest residuals, the earlier row first in a tie."""
    kept = np.zeros(len(residuals), dtype=bool)
    kept[np.argsort(abs(residuals), kind="stable")[:h]] = True
    return kept


def objective(residuals, h):
    return np.sort(residuals**2)[:h].sum()


def trim_fit(X, y, trim=0.1, rounds=None, intercept=True):
    """`beta` has the intercept first, if there is one, and `history` a `beta` for each round."""
    A, h = design(X, intercept), len(y) - trimmed_count(trim, len(y))
    history, kept = [least_squares(A, y)], None
    for _ in range(rounds or 100):
        chosen = closest(y - A @ history[-1], h)
        if kept is not None and (chosen == kept).all():
            break
        kept = chosen
        history.append(least_squares(A[kept], y[kept]))
    residuals = y - A @ history[-1]
    margin = np.sort(abs(residuals))[h - 1]
    return SimpleNamespace(
        beta=history[-1],
        history=history,
        kept=kept,
        residuals=residuals,
        margin=margin,
        outliers=abs(residuals) > margin,
        objective=objective(residuals, h),
    )


def lts_rows(n, q, trim):
    return max(n - trimmed_count(trim, n), (n + q + 1) // 2)


def exhaustive_lts(A, y, h):
    """The best line over every subset of h rows that has full rank."""
    subsets = np.array(list(itertools.combinations(range(len(y)), h)))
    subsets = subsets[np.linalg.matrix_rank(A[subsets]) == A.shape[1]]
    betas = np.linalg.pinv(A[subsets]) @ y[subsets][..., None]
    squares = ((y[subsets] - (A[subsets] @ betas)[..., 0]) ** 2).sum(axis=1)
    return betas[squares.argmin(), :, 0]


def consistency(kept, n):
    """What makes the deviation of the `kept` central values of n estimate that of all."""
    if kept == n:
        return 1.0
    z = NORMAL.inv_cdf((n + kept) / (2 * n))
    return 1 / math.sqrt(1 - 2 * n / kept * z * NORMAL.pdf(z))


# Pison, Van Aelst and Willems (2002), at the shares 0.5 and 0.875: (u, v) for one predictor, and
# (a3, b3, a5, b5) for more.
_ONE_PREDICTOR = {
    "raw": [(0.630869217886906, 0.650789250442946), (0.565065391014791, 1.03044199012509)],
    "refit": [(1.58609654199605, 1.46340162526468), (0.391653958727332, 1.03167487483316)],
}
_MORE_PREDICTORS = {
    "raw": [
        (0.746945886714663, 0.56264937192689, 0.535478048924724, 0.543323462033445),
        (0.458580153984614, 1.12236071104403, 0.267178168108996, 1.1022478781154),
    ],
    "refit": [
        (0.773365715932083, 2.02013996406346, 0.337571678986723, 2.02037467454833),
        (0.474174840843602, 1.39681715704956, 0.276640353112907, 1.42543242287677),
    ],
}


def small_sample(stage, n, k, share):
    if k == 1:
        gaps = [math.exp(u) / n**v for u, v in _ONE_PREDICTOR[stage]]
    else:
        pairs = [(a3 / k**b3, a5 / k**b5) for a3, b3, a5, b5 in _MORE_PREDICTORS[stage]]
        gaps = [g3 * (3 * k**2 / n) ** math.log(g3 / g5, 5 / 3) for g3, g5 in pairs]
    return 1 / (1 - np.interp(share, [0.5, 0.875, 1], [*gaps, 0]))


def reweight(A, y, raw_beta, h, share, cutoff=3.0, like_r=False):
    """The steps of LTS that follow the search, for a design with an intercept.

    R takes every row that the refit leaves out for a normal tail.
    """
    n, k = len(y), A.shape[1] - 1
    raw = y - A @ raw_beta
    raw_scale = math.sqrt(objective(raw, h) / h) * consistency(h, n)
    raw_scale *= small_sample("raw", n, k, share)
    kept = abs(raw) <= REWEIGHT_CUTOFF * raw_scale
    beta = least_squares(A[kept], y[kept])
    residuals, count = y - A @ beta, kept.sum()
    scale = math.sqrt((residuals[kept] ** 2).sum() / (count - 1))
    if count < n:
        tails = n - count
        if not like_r:
            outside = 2 * NORMAL.cdf(-REWEIGHT_CUTOFF * raw_scale / scale / consistency(39, 40))
            expected = count * outside / (1 - outside)
            most = math.ceil(expected + 3 * math.sqrt(expected)) + k
            tails = min((abs(raw[~kept]) <= 6 * raw_scale).sum(), most)
        scale *= consistency(count, count + tails) * small_sample("refit", n, k, share)
    return SimpleNamespace(
        beta=beta,
        kept=kept,
        scale=scale,
        raw_scale=raw_scale,
        outliers=abs(residuals) > cutoff * scale,
        objective=objective(raw, h),
    )


def robust_fit(X, y, trim=0.25, cutoff=3.0, like_r=False):
    """Exact LTS, for a tiny n."""
    A = design(X)
    h = lts_rows(*A.shape, trim)
    return reweight(A, y, exhaustive_lts(A, y, h), h, 1 - trim, cutoff, like_r)
