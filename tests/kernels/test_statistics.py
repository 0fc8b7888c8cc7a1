"""Every way to measure a column, against Polars on each group by itself."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from polars_outliers.base.batches import SIZE, Batches
from polars_outliers.base.statistics import (
    Deviation,
    LevelRequest,
    Mean,
    Medcouple,
    OffMode,
    Quantile,
)
from polars_outliers.kernels.quantiles import (
    bins,
    bounded,
    brackets,
    measure,
    passes,
    search,
    select,
)
from polars_outliers.kernels.quantiles.select import METHODS, SORTED
from polars_outliers.kernels.sources.blocks import NO_CODES, InMemory
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.scan import Reader, ScanSource
from tests import naive
from tests.kernels.patterns import COMPILED, PATTERNS, SEEDS, draw

MEDIAN = Quantile(0.5)
MAD = Quantile(0.5, around=MEDIAN)
QUARTILES = [Quantile(0.25), Quantile(0.75)]
RANKED = [
    *(Quantile(share) for share in (0.0, 0.01, 0.75, 1.0)),
    *(Quantile(0.25, method) for method in METHODS),
    OffMode(*QUARTILES, tolerance=1e-15),
]
ALL = [*RANKED, MAD, OffMode(MEDIAN, MAD, tolerance=1e-15), Mean(), Deviation()]
ROWS = 30_000 if COMPILED else 700

patterns = pytest.mark.parametrize("pattern", PATTERNS)
seeds = pytest.mark.parametrize("seed", SEEDS)


def slowly(statistic, values):
    match statistic:
        case Quantile(share, method, around):
            ranked = (values - (slowly(around, values) or 0)).abs() if around else values
            return ranked.quantile(share, method)
        case Mean():
            return values.mean()
        case Deviation():
            return values.std()
    if values.is_empty():
        return None
    if isinstance(statistic, OffMode):
        common, edge = slowly(statistic.common, values), slowly(statistic.edge, values)
        floor, distances = statistic.tolerance * abs(common), (values - common).abs()
        others = distances.filter(distances > floor)
        flat = (edge if statistic.edge.around else edge - common) <= floor
        size = np.log(2) if statistic.logged else abs(common)
        return naive.typical_off_mode(others.to_numpy(), size, statistic.logged) if flat else None
    centred = np.sort(values) - np.median(values.to_numpy())
    ups, downs = centred[centred >= 0], centred[centred <= 0][::-1]
    ties = np.count_nonzero(centred == 0)
    pairs = [
        (up + down) / (up - down) if up != down else np.sign(i + j - ties + 1)
        for i, up in enumerate(ups)
        for j, down in enumerate(downs)
    ]
    return np.median(pairs)


def job_of(statistics, log=False):
    own = (replace(each, logged=log) if isinstance(each, OffMode) else each for each in statistics)
    return LevelRequest("x", {str(each): each for each in own}, log)


def check(answer, request, values, codes):
    groups = [values[(codes == g) & np.isfinite(values)] for g in range(len(answer["n"]))]
    if request.log:
        assert answer["zeros"].tolist() == [np.sum(group == 0) for group in groups]
        assert answer["negatives"].tolist() == [np.sum(group < 0) for group in groups]
    groups = [pl.Series(own[own > 0]).log() if request.log else pl.Series(own) for own in groups]
    assert answer["n"].tolist() == list(map(len, groups))
    for field, statistic in request.statistics.items():
        expected = np.array([slowly(statistic, group) for group in groups], float)
        if isinstance(statistic, Quantile | OffMode):
            np.testing.assert_array_equal(answer[field], expected, field)
        else:
            size = max(1, *(group.abs().max() or 0 for group in groups))
            error = 1e-13 if statistic == Medcouple() else 1e-14 * size
            np.testing.assert_allclose(answer[field], expected, 1e-12, error, err_msg=field)


def in_memory(request, values, codes, groups):
    found = Groups.of_codes(codes, groups) if groups > 1 else Groups.single(len(values))
    answers = measure.measure_levels({"x": pl.Series(values)}, found, {"job": request})
    check(answers["job"], request, values, codes)


def by_passes(request, values, codes, groups, max_values):
    """Check the answer, and count the passes."""
    reads = []

    class Counted(InMemory):
        def fold(self, names, step, merge):
            reads.append(names)
            return super().fold(names, step, merge)

    source = Counted({"x": values}, len(values), codes if groups > 1 else NO_CODES, block_rows=4999)
    sizes = np.bincount(codes, minlength=groups)
    check(
        bounded.measure_source(source, sizes, {"job": request}, max_values)["job"],
        request,
        values,
        codes,
    )
    return len(reads)


@pytest.fixture
def always_bins(monkeypatch):
    monkeypatch.setattr(measure, "FEWEST_ROWS", 1)
    monkeypatch.setattr(measure, "LARGE_GROUP", 1)
    monkeypatch.delattr(measure, "_measure_small")


@seeds
@pytest.mark.parametrize("statistics", [RANKED, [*ALL, Medcouple()]], ids=["ranked", "all"])
@patterns
def test_small_groups(pattern, statistics, seed):
    values, codes = draw(pattern, seed, 500 if COMPILED else 150, 10)
    in_memory(job_of(statistics, log=seed % 2 == 1), values, codes, 11)


@seeds
@patterns
def test_selection_in_place(pattern, seed):
    rng = np.random.default_rng(seed)
    for size in [*range(1, 100, 1 if COMPILED else 9), 1000]:
        values = np.nan_to_num(PATTERNS[pattern](rng, size), posinf=np.inf, neginf=-np.inf)
        ordered, rank = np.sort(values), int(rng.integers(size))
        found = np.empty(2)
        select.select_ranks(
            values,
            np.array([0]),
            np.array([size]),
            np.zeros(2, np.uint32),
            np.minimum([rank, rank + 1], size - 1),
            np.empty(SORTED),
            found,
        )
        assert found.tolist() == [ordered[rank], ordered[min(rank + 1, size - 1)]]
        np.testing.assert_array_equal(np.sort(values), ordered)
        assert size <= SORTED or values[: rank + 1].max() == ordered[rank]


@seeds
@pytest.mark.parametrize("groups", [1, 12])
@patterns
def test_bins_in_memory(pattern, groups, seed, always_bins):
    values, codes = draw(pattern, seed, ROWS, groups)
    in_memory(job_of(ALL, log=seed % 2 == 1), values, codes, groups)


@pytest.mark.parametrize("in_registers", [True, False])
@pytest.mark.parametrize("rows", [0, 63, 2048, 4300])
@pytest.mark.parametrize(("groups", "shift"), [(1, 8), (3, 5), (128, 8), (300, 6), (900, 8)])
def test_rows_are_picked_by_their_bins(groups, shift, rows, in_registers, monkeypatch):
    monkeypatch.setattr(bins, "_looks_up_bytes", lambda: in_registers)
    monkeypatch.setattr(bins, "_MOST_STEPS", np.inf)
    rng = np.random.default_rng(rows)
    layout = bins.Layout(shift, False, np.ones((groups, 2)), np.ones((0, groups, 2)), 2)
    codes = rng.integers(0, groups, rows, np.uint32)
    own = rng.integers(0, 1 << shift, rows, np.uint8)
    wanted = rng.random((groups, 1 << shift)) < rng.choice([0, 0.1, 0.9, 1], (groups, 1))
    wanted[:, : bins.FIRST] = wanted[:, -1] = False
    expected = np.flatnonzero(wanted[codes, own])
    found, bin_ids = bins.Histogram(layout, rows).pick(
        own, codes if groups > 1 else NO_CODES, wanted.ravel(), len(expected)
    )
    assert found.tolist() == expected.tolist()
    assert bin_ids.tolist() == (codes << shift | own)[expected].tolist()


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
@pytest.mark.parametrize("rows", [2**16 - 1, 2**16])
def test_a_bin_that_holds_a_whole_group(rows, always_bins):
    codes = np.repeat(np.arange(2, dtype=np.uint32), [rows, 500])
    in_memory(job_of(QUARTILES), codes + 1.0, codes, 2)


@seeds
@pytest.mark.parametrize("errors", [4, 0.3], ids=["hit", "missed"])
@patterns
def test_brackets(pattern, errors, seed, always_bins, monkeypatch):
    monkeypatch.setattr(passes, "STANDARD_ERRORS", errors)
    monkeypatch.setattr(brackets, "_MOST_INSIDE", np.inf)
    if errors == 4:
        monkeypatch.delattr(search, "BinCounter")
    in_memory(job_of(ALL), *draw(pattern, seed, ROWS + seed, 1), 1)


@pytest.mark.parametrize("statistics", [[], [Mean()]], ids=["none", "mean"])
def test_counts_need_no_quantile(statistics, always_bins):
    in_memory(job_of(statistics, log=True), *draw("holes", 0, ROWS, 3), 3)


def test_a_giant_among_small_groups(monkeypatch):
    monkeypatch.setattr(measure, "_GIANT", 200)
    values, codes = draw("holes", 0, 800, 8)
    in_memory(job_of(ALL, log=True), values, (codes + 3) % 8, 8)


@seeds
@pytest.mark.parametrize("groups", [1, 5])
@patterns
def test_bins_in_passes(pattern, groups, seed):
    values, codes = draw(pattern, seed, ROWS, groups)
    by_passes(
        job_of(ALL, log=seed % 2 == 1), values, codes, groups, max_values=2000 << 3 * (seed // 2)
    )


@patterns
@pytest.mark.parametrize("end", [0, 1], ids=["low", "high"])
def test_a_sample_that_misleads(pattern, end, monkeypatch, always_bins):
    values, codes = draw(pattern, 0, ROWS, 1)

    def extremes(block, chances):
        order = np.argsort(block.values("x")).astype(np.uint32)
        return order[-20:] if end else order[:20]

    for module in (measure, bounded):
        monkeypatch.setattr(module, "pick_by_chance", extremes)
    monkeypatch.setattr(search, "_SMALL_BIN", 8)
    in_memory(job_of(RANKED), values, codes, 1)
    assert by_passes(job_of(QUARTILES), values, codes, 1, max_values=ROWS // 30) <= 12


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
@pytest.mark.parametrize(
    ("pattern", "most"),
    [
        ("random", 1),
        ("constant", 1),
        ("two clusters", 1),
        ("mostly zero", 1),
        ("sorted", 4),
        ("by group", 3),
    ],
)
def test_passes_over_a_scan(pattern, most):
    values, codes = draw(pattern.replace("by group", "random"), 0, 1_000_000, 3)
    codes = np.sort(codes) if pattern == "by group" else codes
    reads = []

    class Counted(ScanSource):
        def fold(self, names, step, merge):
            reads.append(names)
            return super().fold(names, step, merge)

    table, keys, max_values = (
        Batches.of(pl.LazyFrame({"g": codes, "x": values})),
        {"key": "g"},
        200_000,
    )
    groups, request = table.group_sizes(keys), job_of(QUARTILES)
    scan = Counted(table, Reader(keys, groups, max_values, whole=False), ["x"])
    answers = bounded.measure_source(scan, groups[SIZE].to_numpy(), {"job": request}, max_values)
    check(answers["job"], request, values, codes)
    assert len(reads) <= most


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("size", [1e-320, 1.7e308])
def test_the_ends_of_the_number_line(size, log, always_bins):
    rng = np.random.default_rng(0)
    values, codes = rng.uniform(-1, 1, ROWS) * size, np.zeros(ROWS, np.uint32)
    in_memory(job_of(RANKED, log), values, codes, 1)
    by_passes(job_of(RANKED, log), values, codes, 1, max_values=300)
