"""Both ways to measure a column, against sorting each group."""

import numpy as np
import pytest

from polars_outliers.base.statistics import Deviation, Mean, Medcouple, Quantile
from polars_outliers.quantiles import passes
from polars_outliers.quantiles.levels import measure_columns
from polars_outliers.sources.blocks import NO_CODES, InMemory
from polars_outliers.sources.grouping import Groups
from tests.kernels.patterns import COMPILED, PATTERNS, SEEDS

WANTED = {
    *(Quantile(share) for share in (0.0, 0.01, 0.25, 0.75, 1.0)),
    *(Quantile(0.25, method) for method in ("lower", "higher", "midpoint")),
    Quantile(0.5, around=Quantile(0.5)),
    Mean(),
    Deviation(),
}


def slowly(statistic, values):
    if len(values) <= (statistic == Deviation()) * 1:
        return np.nan
    match statistic:
        case Quantile(share, method, around):
            ranked = values if around is None else np.abs(values - slowly(around, values))
            return np.quantile(ranked, share, method=method)
        case Mean():
            return values.mean()
        case Deviation():
            return values.std(ddof=1)
    centred = np.sort(values) - np.median(values)
    ups, downs = centred[centred >= 0], centred[centred <= 0][::-1]
    ties = np.count_nonzero(centred == 0)
    pairs = [
        (up + down) / (up - down) if up != down else np.sign(i + j - ties + 1)
        for i, up in enumerate(ups)
        for j, down in enumerate(downs)
    ]
    return np.median(pairs)


def check(found, wanted, values, codes):
    counts, results = found
    groups = [values[(codes == g) & np.isfinite(values)] for g in range(len(counts))]
    assert counts.tolist() == list(map(len, groups))
    for statistic in wanted:
        expected = [slowly(statistic, group) for group in groups]
        np.testing.assert_allclose(results[statistic], expected, 1e-12, 1e-13, err_msg=statistic)


def draw(pattern, seed, rows, groups):
    rng = np.random.default_rng(seed)
    codes = np.minimum(rng.geometric(min(3 / groups, 1), rows), groups) - 1
    return PATTERNS[pattern](rng, rows), codes.astype(np.uint32)


def by_passes(values, codes, groups, room):
    reads = []

    class Counted(InMemory):
        def fold(self, names, step, merge):
            reads.append(names)
            return super().fold(names, step, merge)

    source = Counted({"x": values}, len(values), codes if groups > 1 else NO_CODES, block_rows=999)
    found = passes.measure_passes(source, np.bincount(codes, minlength=groups), {"x": WANTED}, room)
    check(found["x"], WANTED, values, codes)
    return len(reads)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_groups_moved_together(pattern, seed):
    values, codes = draw(pattern, seed, 1200 if COMPILED else 300, 10)
    wanted = WANTED | {Medcouple()}
    found = measure_columns({"x": values}, Groups.of_codes(codes, 11), {"x": wanted})
    check(found["x"], wanted, values, codes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("groups", [1, 5])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_brackets_from_a_sample(pattern, groups, seed):
    values, codes = draw(pattern, seed, 30_000 if COMPILED else 1100, groups)
    # Two passes for the quantiles, two for those of the distances, and one for the sums.
    assert by_passes(values, codes, groups, room=10**6) <= 5


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("end", [0, 1], ids=["low", "high"])
def test_a_bracket_that_misses_widens(pattern, end, monkeypatch):
    values, codes = draw(pattern, 0, 20_000 if COMPILED else 1100, 1)

    def extremes(block, stride):
        order = np.argsort(block.values("x")).astype(np.uint32)
        return order[-200:] if end else order[:200]

    monkeypatch.setattr(passes, "pick_rows", extremes)
    assert by_passes(values, codes, 1, room=4000) > 5 or pattern != "random"


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
@pytest.mark.parametrize("pattern", PATTERNS)
def test_an_overfull_bracket_narrows(pattern):
    values, codes = draw(pattern, 0, 200_000, 1)
    assert by_passes(values, codes, 1, room=2000) > 5 or pattern != "random"
