"""The action "expected": an outlier becomes its rule's centre."""

from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import DTYPES, INF, NAN, ROOT, B, column, each


def expected(run, frame, **options):
    return run(po.clean, frame, "x", action="expected", **options)["x"].to_list()


@each("dtype", DTYPES)
def test_the_median_comes_in_the_columns_type(run_both, dtype):
    assert expected(run_both, column(B, dtype)) == column([*B[:4], 12], dtype)["x"].to_list()


def test_it_rounds_and_leaves_missing_values(run):
    assert expected(run, column([10, 11, 12, 15, 16, 99, None]))[5:] == [14, None]
    prices = column([Decimal(x) for x in ("1.00", "1.01", "1.02", "1.05", "1.06", "9.00")])
    assert expected(run, prices)[-1] in (Decimal("1.03"), Decimal("1.04"))
    assert np.isnan(expected(run, column([*B, NAN], pl.Float64))[-1])


def test_each_rule_has_its_own_centre(run_both):
    frame = column([*range(20), 200], pl.Float64)
    centres = {po.MAD(): 10, po.Percentile(None, 0.96, min_rows=5): 10, po.ZScore(): 390 / 21}
    for rule, centre in centres.items():
        assert expected(run_both, frame, rule=rule)[-1] == pytest.approx(centre)
    both = [po.Range(0, 50), po.ZScore(k=4.3), po.MAD()]
    assert expected(run_both, frame, rule=both)[-1] == pytest.approx(390 / 21)
    assert expected(run_both, column([1, 10, 100, 1e3, 1e12]), rule=po.IQR(log=True))[
        -1
    ] == pytest.approx(100)


def test_a_line_gives_its_fitted_value(run_lines):
    frame = pl.DataFrame({"t": range(12), "x": [0, 2, 4, 6, 800, *range(10, 24, 2)]})
    assert expected(run_lines, frame, rule=po.RobustFit("t")) == list(range(0, 24, 2))


def test_with_nothing_to_fill_from_it_gives_null(run):
    assert expected(run, column([1, INF])) == [1, None]


def test_a_saved_model_fills_a_batch_of_one_row(run, tmp_path):
    po.fit(column(B), "x").save(tmp_path / "model")
    assert run(po.load(tmp_path / "model").clean, column([99]), action="expected").item() == 12


@each("lazy", [False, True])
def test_without_a_centre_the_error_says_what_to_do(lazy):
    frame = column(B).lazy() if lazy else column(B)
    with pytest.raises(po.OutlierError, match="add a rule"):
        po.clean(frame, "x", rule=po.Range(0, 99), action="expected")
    old, batch = (
        po.load(ROOT / "tests/data/model_v1_ungrouped.parquet"),
        pl.DataFrame({"temp": [50.0]}),
    )
    with pytest.raises(po.OutlierError, match="fit the model again"):
        old.clean(batch.lazy() if lazy else batch, action="expected", columns="temp")


def test_dates_round_to_days(run):
    days = column([date(2024, 1, d) for d in (1, 2, 3, 4)] + [date(2030, 1, 1)])
    assert expected(run, days)[-1] == date(2024, 1, 3)


@pytest.mark.parametrize(
    ("action", "new"), [("expected", "1234.65"), ("cap", "1234.85"), ("interpolate", "1234.625")]
)
def test_a_long_decimal_gets_no_digits_of_noise(run, action, new):
    values = map(Decimal, ["1234.6", "99999.1", "1234.65", "1234.7", "1234.5"])
    frame = pl.DataFrame({"x": pl.Series(values, dtype=pl.Decimal(38, 18))})
    assert run(po.clean, frame, "x", action=action)["x"][1] == Decimal(new)
