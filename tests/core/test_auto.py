import sys

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.plans import learn
from polars_outliers.plans.task import resolve


def choices(rule, rows, calls):
    frame = pl.DataFrame({"x": pl.zeros(rows, eager=True), "g": 1})
    task = resolve(frame.schema, "x", "g", rule, None)
    return [learn.uses_kernels(frame, task, "auto") for _ in range(calls)]


@pytest.fixture(autouse=True)
def cold(monkeypatch):
    monkeypatch.delitem(sys.modules, "polars_outliers.quantiles.select", raising=False)
    monkeypatch.setattr(learn, "_values_seen", 0)


def test_repeated_large_calls_come_to_the_kernels():
    rows = learn.KERNEL_VALUES_COLD // 10
    assert choices(po.IQR(), rows, 11) == [False] * 9 + [True] * 2


def test_small_calls_never_do():
    assert not any(choices(po.IQR(), learn.KERNEL_VALUES - 1, 300))


def test_sums_do_not_depend_on_earlier_calls():
    assert not any(choices(po.ZScore(), learn.KERNEL_VALUES_COLD // 10, 11))
