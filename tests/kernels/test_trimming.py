"""What lines and ellipsoids share: the search, the choice of rows, and the factors."""

import itertools

import numpy as np
import pytest
from scipy import stats

from polars_outliers.kernels.trimming import factors
from polars_outliers.kernels.trimming.search import Goal, best_subsets
from polars_outliers.kernels.trimming.steps import PackedGroups
from tests.kernels.patterns import SEEDS

ONLY = np.zeros(1, np.int64)


def determinant(data, responses):
    """That of the last variables' residuals from the others."""
    scatter, given = np.cov(data), len(data) - responses
    return np.linalg.det(scatter) / np.linalg.det(scatter[:given, :given])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("responses", [1, 2, 3])
def test_the_search_against_every_subset(responses, seed):
    rng = np.random.default_rng(seed)
    data = rng.standard_t(3, (3, 12)) * [[1e-6], [1], [1e9]] + [[0], [1e6], [0]]
    packed = PackedGroups.of_usable(data.copy(), np.array([0, 12]))
    (found,) = best_subsets(packed, np.array([9]), ONLY, Goal(responses, True, seed))
    subsets = map(list, itertools.combinations(range(12), 9))
    best = min(subsets, key=lambda rows: determinant(data[:, rows], responses))
    assert np.flatnonzero(found).tolist() == best


@pytest.mark.parametrize("dimensions", [1, 2, 7])
def test_the_factors_follow_the_chi_square_distribution(dimensions):
    shares = np.array([0.5, 0.975, 0.5, 1])
    inside = stats.chi2.cdf(stats.chi2.ppf(shares, dimensions), dimensions + 2)
    np.testing.assert_allclose(factors.consistency(shares, dimensions), shares / inside)
    limit = factors.reweighting_limit(dimensions)
    assert limit == pytest.approx(stats.chi2.ppf(0.975, dimensions))
