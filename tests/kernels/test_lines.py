"""The ways to trim a line: in one kernel call, in bands, and by exact passes."""

from dataclasses import replace

import numpy as np
import pytest

from polars_outliers.base.statistics import LineJob
from polars_outliers.base.tolerance import EPSILON
from polars_outliers.regression import large
from polars_outliers.regression.line import LEVEL, TERMS
from polars_outliers.regression.lines import fit_one
from polars_outliers.regression.recipes import robust_recipe, trim_recipe
from polars_outliers.regression.sweeps import Sweeper
from tests.kernels.patterns import COMPILED, SEEDS

ROWS = 20_000 if COMPILED else 300
ROUNDS = 6 if COMPILED else 2
KINDS = ["plain", "huge response", "far rows", "collinear", "repeats", "holes", "far centre"]


def draw(kind, seed, p):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, p))
    if kind == "collinear":
        x[:, 1:] = x[:, :1] + x[:, 1:] / 1000
    y = 3 + x.sum(axis=1) + rng.normal(size=ROWS) + 20 * (rng.random(ROWS) < 0.05)
    if kind == "huge response":
        y[5] = 1e9
    if kind == "far rows":
        x[:3] *= 1e4
    if kind == "repeats":
        x, y = np.repeat(x[:30], ROWS // 30, axis=0), np.repeat(y[:30], ROWS // 30)
    if kind == "holes":
        x[::11, 0], y[::7], y[3] = np.nan, np.nan, np.inf
    return x + 1e6 * (kind == "far centre"), y


def job_for(x, recipe):
    names = tuple(map(str, range(x.shape[1])))
    return LineJob("y", names, (EPSILON,) * (len(names) + 1), recipe)


def fitted(line, x):
    centre, coef, _ = line[TERMS:].reshape(3, -1)
    return line[LEVEL] + (x - centre) @ coef


def slowly(x, y, trim, rounds):
    usable = np.isfinite(x).all(axis=1) & np.isfinite(y)
    design = np.column_stack([np.ones(len(y)), x - x[usable].mean(axis=0)])
    rows = kept = np.flatnonzero(usable)
    for _ in range(rounds + 1):
        values = (design * np.linalg.lstsq(design[kept], y[kept])[0]).sum(axis=1)
        order = np.argsort(np.abs(y - values)[rows], kind="stable")
        kept = rows[order[: len(rows) - int(trim * len(rows))]]
    return values, ((y - values)[kept] ** 2).sum()


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.parametrize(("p", "order"), [(1, "C"), (2, "F"), (5, "C")])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["kernel", "bands", "passes"])
def test_trimming(way, kind, p, order, seed, monkeypatch):
    x, y = draw(kind, seed, p)
    job = job_for(x, trim_recipe(p + 1, 0.125, ROUNDS, None))
    if way == "kernel":
        trace = fit_one(np.ascontiguousarray(np.vstack([x.T, y])), job)
    else:
        if way == "passes":
            monkeypatch.setattr(large, "plan_band", lambda *_: None)
        sweeper = Sweeper.of_arrays(np.asarray(x, order=order), y, job)
        source = replace(sweeper.source, block_rows=ROWS // 3)
        trace = large.fit_large(replace(sweeper, source=source))
    values, objective = slowly(x, y, 0.125, ROUNDS)
    np.testing.assert_allclose(fitted(trace.line, x), values, rtol=1e-7, atol=1e-7)
    assert trace.objective == pytest.approx(objective, rel=1e-8)


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
def test_later_rounds_make_no_pass(monkeypatch):
    x, y = (
        np.concatenate(parts)
        for parts in zip(*(draw("plain", s, 2) for s in range(25)), strict=True)
    )
    fold, reads = Sweeper.fold, []
    monkeypatch.setattr(Sweeper, "fold", lambda *given: reads.append(1) or fold(*given))
    trace = large.fit_large(Sweeper.of_arrays(x, y, job_for(x, trim_recipe(3, 0.1, None, None))))
    assert trace.converged
    assert len(reads) <= 4 < len(trace.history)


def test_both_robust_fits_find_the_line():
    x, y = (values[: ROWS if COMPILED else 24] for values in draw("plain", 0, 1))
    y[:3] += 50
    job = job_for(x, robust_recipe(2, 0.25, 3.0, 0, None))
    small = fit_one(np.ascontiguousarray(np.vstack([x.T, y])), job)
    swept = large.fit_large(Sweeper.of_arrays(x, y, job))
    assert swept.objective == pytest.approx(small.objective, rel=1e-3)
    for trace in (small, swept):
        assert np.abs(fitted(trace.line, x) - 3 - x[:, 0]).mean() < 4 / np.sqrt(len(y))


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
@pytest.mark.parametrize("seed", SEEDS)
def test_copies_of_the_best_line_are_run_on_all_rows_once(seed, monkeypatch):
    x, y = draw("plain", seed, 2)
    descend, runs = large._Fit._descend, []
    monkeypatch.setattr(large._Fit, "_descend", lambda *given: runs.append(1) or descend(*given))
    large.fit_large(Sweeper.of_arrays(x, y, job_for(x, robust_recipe(3, 0.25, 3.0, 0, None))))
    assert len(runs) == 1
