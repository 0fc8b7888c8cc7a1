"""The ways to trim a line: in one kernel call, in bands, and by exact passes."""

from dataclasses import replace

import numpy as np
import pytest

from polars_outliers.base.statistics import LineRequest
from polars_outliers.base.tolerance import EPSILON
from polars_outliers.kernels.regression import columns, large_group
from polars_outliers.kernels.regression.fit import fit_lines
from polars_outliers.kernels.regression.passes import Passes
from polars_outliers.kernels.regression.residuals import new_lines
from polars_outliers.kernels.regression.small_groups import SmallGroups
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.trimming.steps import PackedGroups
from polars_outliers.rules.regression import robust_recipe, trim_recipe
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
    return LineRequest("y", names, (EPSILON,) * (len(names) + 1), recipe)


def fitted(fit, x):
    (line,) = fit.lines
    return line["centre"][-1] + (x - line["centre"][:-1]) @ line["coef"][:-1]


def at_hand(x, y, request):
    packed = PackedGroups.of_usable(
        np.ascontiguousarray(np.vstack([x.T, y])), np.array([0, len(y)])
    )
    return fit_lines(SmallGroups(packed, request))


def by_passes(passes):
    return fit_lines(large_group.LargeGroup(passes), remember=True)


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
    request = job_for(x, trim_recipe(p + 1, 0.125, ROUNDS, None))
    if way == "kernel":
        fit = at_hand(x, y, request)
    else:
        if way == "passes":
            monkeypatch.setattr(large_group, "plan_zone", lambda *_: None)
        passes = Passes.of_arrays(np.asarray(x, order=order), y, request)
        source = replace(passes.source, block_rows=ROWS // 3)
        fit = by_passes(replace(passes, source=source))
    values, objective = slowly(x, y, 0.125, ROUNDS)
    np.testing.assert_allclose(fitted(fit, x), values, rtol=1e-7, atol=1e-7)
    assert fit.objective[0] == pytest.approx(objective, rel=1e-8)


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize("block_rows", [1, 7, 40])
def test_a_gate_keeps_the_first_of_tied_rows_in_any_block(block_rows, seed):
    x, y = np.zeros((24, 1)), np.random.default_rng(seed).choice([-2, 0, 1, 2, np.nan], 24)
    passes = Passes.of_arrays(x, y, job_for(x, trim_recipe(2, 0.125, 1, None)))
    passes = replace(passes, source=replace(passes.source, block_rows=block_rows))
    line, usable = np.zeros_like(new_lines(1, 2)[0]), int(np.isfinite(y).sum())
    for h in range(1, usable + 1, 1 if COMPILED else 8):
        gate = passes.exact_gate(line, h, usable)
        kept = (abs(y) < gate.high) | (abs(y) == gate.high) & (np.arange(24) <= gate.last)
        assert set(np.flatnonzero(kept)) == set(np.argsort(abs(y), kind="stable")[:h])


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
def test_later_rounds_make_no_pass(monkeypatch):
    x, y = (
        np.concatenate(parts)
        for parts in zip(*(draw("plain", s, 2) for s in range(25)), strict=True)
    )
    fold, reads = Passes.fold, []
    monkeypatch.setattr(Passes, "fold", lambda *given: reads.append(1) or fold(*given))
    fit = by_passes(Passes.of_arrays(x, y, job_for(x, trim_recipe(3, 0.1, None, None))))
    assert fit.converged[0]
    assert len(reads) <= 4 < len(fit.history)


def test_both_robust_fits_find_the_line():
    x, y = (values[: ROWS if COMPILED else 24] for values in draw("plain", 0, 1))
    y[:3] += 50
    request = job_for(x, robust_recipe(2, 0.25, 3.0, 0, None))
    small = at_hand(x, y, request)
    swept = by_passes(Passes.of_arrays(x, y, request))
    assert swept.objective == pytest.approx(small.objective, rel=1e-3)
    for fit in (small, swept):
        assert np.abs(fitted(fit, x) - 3 - x[:, 0]).mean() < 4 / np.sqrt(len(y))


@pytest.mark.parametrize("responses", ["rounded", "exact", "growing", "piled", "swamped"])
def test_a_group_gets_the_same_line_alone_and_among_others(responses):
    rng = np.random.default_rng(0)
    sizes = [0, 3, 17, 101] if COMPILED else [0, 3, 17]
    codes = rng.permutation(np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes))
    x, noise = rng.integers(0, 10, len(codes)).astype(float), rng.normal(size=len(codes))
    if responses == "piled":
        x[::3] = noise[::3] = 0
    y = {
        "rounded": np.round(2 * x + 0.7 * noise),
        "exact": np.round(2 * x + 0.3 * noise),
        "growing": x * (1 + noise / 10),
        "swamped": np.where(noise > 0.4, 9999, 2 * x + noise),
    }.get(responses, x + noise)
    request = job_for(x[:, None], robust_recipe(2, 0.25, 3.0, 0, None))
    together = columns.fit_groups([x, y], Groups.of_codes(codes, len(sizes)), request)
    for g, size in enumerate(sizes):
        alone = columns.fit_groups([x[codes == g], y[codes == g]], Groups.single(size), request)
        for field in request.fields:
            np.testing.assert_array_equal(together[field][g], alone[field][0], field)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_candidates_are_the_rows_beyond_each_groups_margin(seed):
    rng = np.random.default_rng(seed)
    names = ["level", "centre0", "coef0", "low_margin", "high_margin"]
    line = {name: rng.normal(size=3) for name in names}
    line |= {"low_slope": np.array([-0.5, np.nan, np.nan]), "high_slope": np.array([1, 1, np.nan])}
    line |= {"lower_factor": np.array([2, np.nan, np.nan]), "upper_factor": np.full(3, 1.5)}
    line |= {"margin": np.array([1, 2, np.nan]), "slack": np.zeros(3), "drift0": np.zeros(3)}
    codes, (x, y) = rng.integers(0, 3, 300).astype(np.uint32), 3 * rng.normal(size=(2, 300))
    x[::7], y[::11], y[::13] = np.nan, np.nan, np.inf
    own = {name: values[codes] for name, values in line.items()}
    height = own["coef0"] * (x - own["centre0"])
    ends = [own[f"{end}_margin"] + own[f"{end}_slope"] * height for end in ("low", "high")]
    residuals = y - own["level"] - height
    factors = np.fmax(np.where(residuals > 0, own["upper_factor"], own["lower_factor"]), 1)
    beyond = abs(residuals) > factors * np.fmax.reduce([own["margin"], *ends])
    found = columns.find_candidates([x, y], codes, line)
    unjudged = np.isnan(x) & ~np.isnan(y) & (codes < 2)
    np.testing.assert_array_equal(found.outliers, np.flatnonzero(beyond & np.isfinite(y)))
    np.testing.assert_array_equal(found.candidates, np.flatnonzero(np.isinf(y) & ~unjudged))
    np.testing.assert_array_equal(found.unjudged, np.flatnonzero(unjudged))
