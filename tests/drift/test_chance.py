"""The allowance for chance: its bounds against SciPy, and a quick form of the simulation."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_outliers as po
from benchmarks.false_alarms import NOISE, RULES, simulate
from polars_outliers.engine.drift import DriftMeter
from polars_outliers.engine.judging import judge
from polars_outliers.job.drift_guard import surprise


def test_surprise_bounds_the_tail_closely():
    rng = np.random.default_rng(0)
    for values, inside, outside in np.exp(rng.uniform(0, 6, (300, 3))).astype(int).tolist():
        count = int(rng.integers(values + 1))
        tail = stats.betabinom.pmf(np.arange(count, values + 1), values, inside, outside).sum()
        bound = np.exp(-surprise(count, values, inside, outside))
        assert bound >= tail * (1 - 1e-9)
        assert bound <= 1.5 * tail or tail > 1e-3 or outside < 3


@pytest.mark.parametrize("backend", ["polars", "numba"])
def test_tallies_leave_out_ties_and_what_is_not_finite(backend):
    model = po.fit(pl.DataFrame({"x": [0.0, 0.1, 0.2, 0.3, 0.4]}))
    values = [0.0, 0.1, 0.2, 0.2, 0.25, 0.3, 9, 9, None, np.nan, np.inf]
    batch = pl.DataFrame({"x": pl.Series(values, dtype=pl.Float32)})
    found = DriftMeter(model.parameters).count(judge(batch, model.parameters, backend), 2)
    assert found.select("^below.*$").row(0) == (1, 2, 5)
    assert found.select("^above.*$").row(0) == (6, 4, 2)


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(("groups", "largest", "trials"), [(10, 300, 60), (10_000, 20, 1)])
@pytest.mark.parametrize("rule", ["IQR", "RobustFit"])
def test_good_batches_pass(rule, noise, groups, largest, trials):
    assert simulate(RULES[rule], NOISE[noise], groups, largest, trials)["stopped"] == 0


def test_the_limit_alone_would_stop_most_of_them():
    assert simulate(po.IQR(), NOISE["normal"], 10, 300, 60)["plain"] > 30


def test_groups_too_small_to_tell_alone_are_stopped_together():
    def cents(batch):
        return batch.with_columns(pl.col("y") / 100)

    assert simulate(po.IQR(), NOISE["normal"], 300, 6, 5, spoil=cents)["stopped"] == 5


def test_one_bad_group_among_many_is_stopped():
    def stuck(batch):
        largest = pl.col("g") == batch["g"].mode()[0]
        return batch.with_columns(y=pl.when(largest).then(pl.median("y").over("g")).otherwise("y"))

    assert simulate(po.IQR(), NOISE["normal"], 100, 3000, 1, spoil=stuck)["stopped"] == 1
