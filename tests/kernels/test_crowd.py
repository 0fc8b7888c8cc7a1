"""The factors by which margins clear a crowd."""

import math

import numpy as np
import pytest

from polars_outliers.kernels.crowd import crowd_factors


def slow_factor(distances, size):
    def between(low):
        return sum(low < each <= 2 * low for each in distances)

    allowed, steps, fence = max(size / 100 + 2 * math.sqrt(size / 100) + 1, 4), 0, 1
    while between(fence) > allowed and between(2 * fence) <= 8 * between(fence):
        allowed, steps = size / 100 + 1, steps + 1
        fence = 2 ** (steps / 4)
    return fence


@pytest.mark.parametrize("seed", range(5))
def test_the_factors_are_those_of_the_slow_twin(seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice(8, 3000, p=[0.5, 0.3, 0.1, 0.05, 0.03, 0.015, 0, 0.005]).astype(np.uint32)
    distances = rng.standard_t(1 + codes % 3) * rng.uniform(0.2, 3, 8)[codes]
    distances[::7] = distances[::7].round()
    distances[:30] = [np.nan, np.inf, -np.inf] * 10
    sizes = np.bincount(codes, minlength=8)
    expected = [
        [slow_factor(sign * distances[codes == g], sizes[g]) for g in range(8)] for sign in (-1, 1)
    ]
    assert crowd_factors(distances, codes, sizes).tolist() == expected
    assert np.max(expected) > 2


def test_normal_rows_and_errors_beyond_a_gap_move_no_fence():
    distances = np.random.default_rng(0).normal(size=5000) / 3
    distances[:1000] += 10
    assert crowd_factors(distances, None, np.array([5000])).tolist() == [[1], [1]]


def test_a_few_small_errors_are_no_bridge_to_a_cluster():
    distances = np.repeat([1.9, 3], [20, 200])
    assert crowd_factors(distances, None, np.array([1000])).tolist() == [[1], [1]]


def test_only_the_side_with_the_crowd_moves():
    lower, upper = crowd_factors(np.full(100, 1.9), None, np.array([1000]))
    assert (lower.tolist(), upper.tolist()) == ([1], [2])


def test_no_groups():
    assert crowd_factors(np.empty(0), np.empty(0, np.uint32), np.empty(0, int)).shape == (2, 0)
