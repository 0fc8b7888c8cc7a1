"""`backend="auto"` takes the kernels only where they repay getting ready."""

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.engine import judging as choice
from polars_outliers.engine.judging import REPAYING, Work, uses_kernels
from polars_outliers.engine.task import resolve

LARGE = REPAYING["cached"] // 10


@pytest.fixture
def choices(monkeypatch):
    def choices(state, rows, calls, rule=None):
        monkeypatch.setattr(choice, "kernel_state", lambda: state)
        monkeypatch.setattr(choice, "_values_seen", 0)
        task = resolve({"x": pl.Float64(), "g": pl.Int64()}, "x", "g", rule or po.IQR())
        return [uses_kernels(task, rows, "auto", Work(True, True)) for _ in range(calls)]

    return choices


def test_repeated_large_calls_come_to_the_kernels(choices):
    assert choices("cached", LARGE, 11) == [False] * 9 + [True] * 2


def test_a_job_does_not_wait_for_a_compile_that_it_cannot_repay(choices):
    assert not any(choices("uncompiled", LARGE, 11))


def test_loaded_kernels_take_any_job(choices):
    assert all(choices("loaded", 10, 2))


def test_the_digits_of_sums_do_not_depend_on_earlier_calls(choices):
    assert not any(choices("loaded", LARGE, 11, po.ZScore()))


def test_a_model_of_lines_takes_the_kernels_sooner_than_one_of_levels(monkeypatch):
    monkeypatch.setattr(choice, "kernel_state", lambda: "cached")
    monkeypatch.setattr(choice, "_values_seen", 0)
    schema, applying = {"x": pl.Float64(), "y": pl.Float64()}, Work(False, True)
    tasks = (resolve(schema, "y", None, rule) for rule in (po.IQR(), po.RobustFit("x")))
    assert [uses_kernels(task, 2 * LARGE, "auto", applying) for task in tasks] == [False, True]
