"""Under every rule, a group whose status says that it was judged has fences that hold."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.rules import RULES
from tests.core.support import each

JUDGED = ["ok", "coarse"]
PLAIN = [
    po.IQR(),
    po.AdjustedIQR(),
    po.MAD(),
    po.ZScore(),
    po.ESD(),
    po.Percentile(0.05, 0.95),
    po.TrimFit("t", 0.1),
    po.RobustFit("t"),
    po.Hampel(),
    po.MCD(),
]
EVERY_RULE = [po.Auto(), *PLAIN, *(replace(rule, log=True) for rule in PLAIN)]


def awkward(seed, groups=120):
    """Groups of two amounts on a line, in which huge values, zeros and ties replace some."""
    rng, parts = np.random.default_rng(seed), []
    for g in range(groups):
        n = rng.choice([4, 12, 45, 130])
        t = rng.uniform(1, 5, n)
        x, y = 10 + 2 * t + rng.normal(size=(2, n))
        for values in (x, y)[: rng.integers(1, 3)]:
            for _ in range(rng.integers(1, 3)):
                odd = rng.choice([0, 0, 15, 15, 1e155, 1e200, 1.797e308, -1.797e308, 1e-300])
                count = rng.choice([1, 2, n // 5, n // 2, n - 3, n])
                values[rng.choice(n, count, replace=False)] = odd
        size = (
            rng.choice([1, 1, 1, 1, 1e-200, 1e200]) if max(abs(x).max(), abs(y).max()) < 99 else 1
        )
        parts.append(pl.DataFrame({"g": g, "t": t, "x": x * size, "y": y * size}))
    return pl.concat(parts)


def assert_judged(fences, summary):
    table = fences.join(summary.drop("status"), on=["g", "column"])
    judged = table.filter(pl.col("status").is_in(JUDGED))
    assert judged.height > 10
    numbers = judged.unnest(pl.selectors.struct(), separator=".").select(pl.selectors.float())
    lacking = numbers.select(pl.any_horizontal(~pl.all().is_finite().fill_null(False))).to_series()
    assert judged.filter(lacking).rows(named=True) == []
    flagged, rows = pl.col("below") + pl.col("above"), pl.col("rows")
    assert judged.filter(pl.col("unjudged") == rows).rows(named=True) == []
    assert judged.filter(2 * pl.col("n") < rows, 4 * flagged > rows).rows(named=True) == []
    assert table.filter(~pl.col("status").is_in(JUDGED), flagged > 0).rows(named=True) == []


def test_every_rule_that_learns_is_tried():
    assert {type(rule) for rule in EVERY_RULE} == {kind for kind in RULES.values() if kind.learns}


@each("rule", EVERY_RULE)
def test_on_both_back_ends(run_both, rule):
    frame = awkward(len(repr(rule)))
    tables = (
        run_both(verb, frame, ["x", "y"], by="g", rule=rule) for verb in (po.fences, po.summary)
    )
    assert_judged(*tables)


@each("rule", EVERY_RULE)
def test_within_a_memory_budget(rule):
    frame = awkward(1)
    model = po.fit(frame.lazy(), ["x", "y"], by="g", rule=rule, memory="16MiB")
    assert_judged(model.fences, model.summary(frame))


@each("rule", [po.ZScore(), po.ESD()])
@pytest.mark.parametrize("huge", [1e200, 1.797e308])
@pytest.mark.parametrize("rows", [100, 600_000])
def test_sums_that_overflow_leave_a_group_unjudged(run_both, rule, huge, rows):
    frame = pl.DataFrame({"x": np.r_[np.random.default_rng(0).normal(size=rows), 1000, huge]})
    assert run_both.fences(frame, rule=rule) == [("singular", None, None)]
    bounded = po.fit(frame.lazy(), "x", rule=rule, memory="256MiB")
    assert bounded.fences["status"].item() == "singular"
