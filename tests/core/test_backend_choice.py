"""`backend="auto"` takes the kernels only where they repay getting ready."""

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.base import kernel_cache
from polars_outliers.engine import judging
from polars_outliers.engine.judging import REPAYS_LOADING, Work, uses_kernels
from polars_outliers.engine.task import resolve_task

LARGE = REPAYS_LOADING // 10
SCHEMA = {"x": pl.Float64(), "y": pl.Float64(), "g": pl.Int64()}


@pytest.fixture
def choices(monkeypatch, tmp_path):
    """Give the choices of a new process, whose cache is empty."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "are_on_disk", lambda: False)
    monkeypatch.setattr(kernel_cache, "loaded_modules", set())
    monkeypatch.setattr(judging, "_values_seen", 0)

    def choices(rows, calls, rule=None, learning=True):
        task = resolve_task(SCHEMA, "x", "g", rule or po.IQR())
        return [uses_kernels(task, rows, "auto", Work(learning, True)) for _ in range(calls)]

    return choices


def test_repeated_large_calls_come_to_the_kernels(choices):
    assert choices(LARGE, 11) == [False] * 9 + [True] * 2


def test_a_job_that_repays_loading_compiles_what_later_runs_will_load(choices):
    assert choices(REPAYS_LOADING, 1) == [True]


def test_a_job_does_not_wait_for_a_compile_that_cannot_be_kept(choices, tmp_path):
    (tmp_path / "cache").write_text("A file is in the folder's way.")
    assert not any(choices(LARGE, 11))


def test_a_small_job_makes_no_cache(choices, tmp_path):
    assert choices(10, 1) == [False]
    assert not (tmp_path / "cache").exists()


def test_loaded_kernels_take_any_job_but_one_whose_sums_must_repeat(choices, monkeypatch):
    monkeypatch.setattr(kernel_cache, "are_loaded", lambda: True)
    assert all(choices(10, 2))
    assert not any(choices(LARGE, 11, po.ZScore()))


def test_a_model_of_lines_takes_the_kernels_sooner_than_one_of_levels(choices):
    rules = po.IQR(), po.RobustFit("y")
    assert [choices(2 * LARGE, 1, rule, learning=False) for rule in rules] == [[False], [True]]
