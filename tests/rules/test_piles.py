"""Many identical rows, such as idle machines or a code for missing, in a robust fit."""

import numpy as np
import pytest

import polars_outliers as po


def line(rows):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, rows)
    return x, 2 * x + rng.normal(size=rows), rng.random(rows)


@pytest.mark.parametrize("rows", [2000, 100_000])
@pytest.mark.parametrize("idle", [0.2, 0.5, 0.7])
def test_a_pile_on_the_line_does_not_shrink_the_scale(rows, idle):
    x, y, draw = line(rows)
    active = draw > idle
    fit = po.robust_fit(x * active, y * active)
    assert fit.status == "ok"
    assert fit.scale == pytest.approx(1, rel=0.1)
    assert fit.outliers[active].mean() < 0.01


@pytest.mark.parametrize("rows", [2000, 100_000])
def test_a_pile_off_the_line_is_flagged(rows):
    x, y, draw = line(rows)
    bad = draw < 0.22
    fit = po.robust_fit(np.where(bad, 0, x), np.where(bad, -999, y))
    assert fit.outliers[bad].all()
    assert fit.outliers[~bad].mean() < 0.01
