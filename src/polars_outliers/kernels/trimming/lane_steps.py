"""Concentration steps for sixteen fits at once, one in each vector lane.

A row holds a 1 for the intercept, the predictors, and then the responses, in units of their
spread. A fit has a vector of weights for each response. A row's distance is the sum of the squares
of its products with those: the squared residual of a line, or the squared Mahalanobis distance.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import random_below
from polars_outliers.kernels.jit import Floats, helper
from polars_outliers.kernels.lanes import (
    LANES,
    aligned,
    double,
    fill,
    load,
    root,
    single,
    store,
    tally,
    where,
)

# Rows and variables are taken four at a time, which gives the processor eight sums to overlap.
BLOCK = 4
# The products of this many rows are taken while those stay in the first cache.
_CHUNK = 64
# A row at up to the first distance lies on its fit. None counts as farther than the second.
_NEAREST, _FARTHEST = 1e-12, 1e24
# A variable of which the earlier ones leave less than this share unexplained depends on them.
_DEPENDENT = 1e-13


class LaneFits(NamedTuple):
    """Sixteen fits, and what a step computes on the way. The last axis is always the lane."""

    weights: Floats  # By response and variable.
    scores: Floats  # The determinant, or for an exact fit minus the rows on it. Lower is better.
    singular: Floats  # 1 where the rows don't determine the fit.
    cuts: Floats  # The distance within which rows were kept.
    distances: NDArray[np.float32]  # By row.
    shares: Floats  # By row of a chunk: how much of it is kept.
    terms: Floats  # By row of a chunk, or by variable: one factor of the products.
    sums: Floats  # By two variables: the lower triangle of their cross-products.
    factor: Floats  # Those as L D L', with D on the diagonal and D L' above it.


def new_fits(rows: int, variables: int, responses: int) -> LaneFits:
    """Make room for steps on up to this many rows."""
    scores, singular, cuts = aligned(3, LANES)
    return LaneFits(
        weights=aligned(responses, variables, LANES),
        scores=scores,
        singular=singular,
        cuts=cuts,
        distances=aligned(rows + BLOCK, LANES, dtype=np.float32),
        shares=aligned(_CHUNK, LANES),
        terms=aligned(max(_CHUNK, variables), LANES),
        sums=aligned(variables, variables + BLOCK, LANES),
        factor=aligned(variables, variables, LANES),
    )


@helper
def _solve(fits: LaneFits) -> None:
    """Turn the sums into weights and scores."""
    sums, factor, weights = fits.sums, fits.factor, fits.weights
    responses, variables = len(weights), len(sums)
    singular, score = fill(0.0), fill(1.0)
    for j in range(variables):
        pivot = load(sums, j, j)
        least = pivot * _DEPENDENT + 1e-100
        for k in range(j):
            rest = load(sums, j, k)
            for i in range(k):
                rest -= load(factor, i, j) * load(factor, k, i)
            ratio = rest / load(factor, k, k)
            store(rest, factor, k, j)
            store(ratio, factor, j, k)
            pivot -= rest * ratio
        # A line may pass through all its rows, whereas an ellipsoid needs a volume.
        if j < variables - 1 or responses > 1:
            singular = where(least < pivot, singular, 1.0)
        pivot = where(least < pivot, pivot, least)
        store(pivot, factor, j, j)
        response = j - (variables - responses)
        if response >= 0:
            score = score * pivot
            store(1.0 / root(pivot) if responses > 1 else fill(1.0), weights, response, j)
            for k in range(j - 1, -1, -1):
                weight = fill(0.0)
                for i in range(k + 1, j + 1):
                    weight -= load(weights, response, i) * load(factor, i, k)
                store(weight, weights, response, k)
    store(singular, fits.singular)
    store(score, fits.scores)


@helper
def start(rows: Floats, n: int, seed: int, counter: int, fits: LaneFits) -> bool:
    """Fit random ones of n rows: as few as give full rank. Tells whether any lane got there."""
    sums, terms, singular = fits.sums, fits.terms, fits.singular
    variables = len(sums)
    store(fill(1.0), singular)
    drawn, wanted, lacking = 0, variables - (len(fits.weights) == 1), LANES
    # Drawing with replacement, this many draws find a row that is the only one of its kind.
    while lacking and drawn < 4 * n:
        while drawn < wanted:
            for lane in range(LANES):
                row = random_below(seed, (counter << 32) + drawn * LANES + lane, n)
                for j in range(variables):
                    terms[j, lane] = rows[row, j] * singular[lane]
            for j in range(variables):
                for k in range(j + 1):
                    before = load(sums, j, k) if drawn else fill(0.0)
                    store(before + load(terms, j) * load(terms, k), sums, j, k)
            drawn += 1
        _solve(fits)
        wanted += 1 + drawn // 4
        lacking = 0
        for lane in range(LANES):
            lacking += singular[lane] > 0
    return lacking < LANES


@helper
def step(rows: Floats, n: int, h: int, halvings: int, fits: LaneFits) -> None:
    """Refit each lane to the h nearest of n rows.

    The cut is not selected but bracketed, by halving its logarithm's range. The rows within the
    last bracket each count in part, so that the shares add up to h.
    """
    weights, distances, shares, terms = fits.weights, fits.distances, fits.shares, fits.terms
    sums, responses, variables = fits.sums, len(weights), len(fits.sums)
    for i in range(0, n, BLOCK):
        d0 = d1 = d2 = d3 = fill(0.0)
        for response in range(responses):
            r0 = r1 = r2 = r3 = fill(0.0)
            for j in range(variables - responses + response + 1):
                weight = load(weights, response, j)
                r0 = r0 + weight * rows[i, j]
                r1 = r1 + weight * rows[i + 1, j]
                r2 = r2 + weight * rows[i + 2, j]
                r3 = r3 + weight * rows[i + 3, j]
            d0, d1, d2, d3 = d0 + r0 * r0, d1 + r1 * r1, d2 + r2 * r2, d3 + r3 * r3
        store(single(where(d0 < _FARTHEST, d0, _FARTHEST)), distances, i)
        store(single(where(d1 < _FARTHEST, d1, _FARTHEST)), distances, i + 1)
        store(single(where(d2 < _FARTHEST, d2, _FARTHEST)), distances, i + 2)
        store(single(where(d3 < _FARTHEST, d3, _FARTHEST)), distances, i + 3)

    # Invariant: `within_low` < h rows lie within `low`, and `within_high` >= h within `high`.
    low, high = fill(_NEAREST), fill(_FARTHEST)
    within_low, within_high = fill(0.0), fill(float(n))
    for _ in range(halvings):
        middle = root(low * high)
        limit, counts = single(middle), fill(np.int32(0))
        for i in range(n):
            counts = tally(counts, load(distances, i) <= limit)
        within = double(counts)
        few = within < h
        low, within_low = where(few, middle, low), where(few, within, within_low)
        high, within_high = where(few, high, middle), where(few, within_high, within)
    exact = low <= _NEAREST
    inner, outer = single(where(exact, -1.0, low)), single(high)
    # Shares that add up to 1 keep the determinant of many responses in range.
    whole, part = fill(1 / h), (h - within_low) / ((within_high - within_low) * h)
    for first in range(0, n, _CHUNK):
        some = rows[first : min(first + _CHUNK, n)]
        for i in range(len(some)):
            distance = load(distances, first + i)
            store(where(distance <= inner, whole, where(distance <= outer, part, 0.0)), shares, i)
        for j in range(variables):
            for i in range(len(some)):
                store(load(shares, i) * some[i, j], terms, i)
            for k in range(0, j + 1, BLOCK):
                s0 = s1 = s2 = s3 = fill(0.0)
                if first:
                    s0, s1 = load(sums, j, k), load(sums, j, k + 1)
                    s2, s3 = load(sums, j, k + 2), load(sums, j, k + 3)
                for i in range(len(some)):
                    term = load(terms, i)
                    s0 = s0 + term * some[i, k]
                    s1 = s1 + term * some[i, k + 1]
                    s2 = s2 + term * some[i, k + 2]
                    s3 = s3 + term * some[i, k + 3]
                store(s0, sums, j, k)
                store(s1, sums, j, k + 1)
                store(s2, sums, j, k + 2)
                store(s3, sums, j, k + 3)
    _solve(fits)
    score = where(exact, 0.0 - within_high, load(fits.scores))
    if responses == 1:
        score = where(load(fits.singular) < 1.0, score, np.inf)
    store(score, fits.scores)
    store(double(outer), fits.cuts)
