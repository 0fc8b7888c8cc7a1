"""`Model.drift` against NumPy, for every rule and every kind of frame."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.engine import judging
from polars_outliers.engine.task import resolve_task
from tests.core import test_format_version_1 as format_1

pytestmark = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")

LEVELS = [po.IQR(), po.AdjustedIQR(), po.MAD(), po.ZScore(), po.Percentile(), po.ESD()]
VARYING = [po.RobustFit("x"), po.TrimFit("x", 0.1), po.Hampel(), po.MCD()]
LOGGED = [po.IQR(log=True), po.ZScore(log=True), po.RobustFit("x", log=["x", "y"])]
DATA = Path(__file__).parents[1] / "data"


def table(seed, groups="abc", rows=1500, noise=1.0, shift=0.0):
    rng = np.random.default_rng(seed)
    size = rows * len(groups)
    x = rng.normal(50, 2, size)
    y = x + shift + noise * rng.standard_normal(size)
    return pl.DataFrame({"g": rng.permutation(list(groups) * rows), "x": x, "y": y})


def fit(frame, rule, **options):
    columns = ["x", "y"] if rule == po.MCD() else "y"
    return po.fit(frame, columns, rule=rule, **{"by": "g", **options})


def quartiles(values):
    return np.quantile(values[np.isfinite(values)], [0.25, 0.5, 0.75])


@pytest.mark.parametrize("rule", LEVELS + VARYING + LOGGED, ids=repr)
def test_the_history_has_not_drifted(rule, tmp_path):
    history = table(0)
    fit(history, rule).save(tmp_path / "m.parquet")
    found = po.load(tmp_path / "m.parquet").drift(history)
    np.testing.assert_allclose(found["shift"], 0, atol=1e-9)
    np.testing.assert_allclose(found["ratio"], 1, atol=1e-9)


@pytest.mark.parametrize("backend", ["polars", "numba"])
@pytest.mark.parametrize(
    ("rule", "spread"),
    [
        (po.IQR(), lambda v: np.ptp(quartiles(v))),
        (po.MAD(), lambda v: 1.4826 * np.median(abs(v - np.median(v)))),
        (po.ZScore(), lambda v: v.std(ddof=1)),
        ([po.Range(0), po.IQR(log=True)], lambda v: np.ptp(quartiles(v))),
    ],
)
def test_levels_match_numpy(rule, spread, backend):
    history, batch = table(0), table(1, noise=4, shift=3)
    batch[0, "y"], batch[1, "y"], batch[2, "y"] = np.nan, None, np.inf
    scale = np.log if isinstance(rule, list) else np.asarray
    for row in fit(history, rule).drift(batch, backend=backend).iter_rows(named=True):
        old, new = (scale(each.filter(g=row["g"])["y"].to_numpy()) for each in (history, batch))
        assert row["shift"] == pytest.approx((quartiles(new)[1] - np.median(old)) / spread(old))
        assert row["ratio"] == pytest.approx(np.ptp(quartiles(new)) / np.ptp(quartiles(old)))
        assert (row["rows"], row["missing_share"]) == (len(new), np.isnan(new).mean())


def test_a_line_matches_numpy():
    history, batch = table(0), table(1, noise=3, shift=-5)
    model = fit(history, po.RobustFit("x"))
    for line, row in zip(model.fences.to_dicts(), model.drift(batch).to_dicts(), strict=True):
        residual = pl.col("y") - line["intercept"] - line["coef"]["x"] * pl.col("x")
        old, new = (
            quartiles(each.filter(g=row["g"]).select(residual).to_numpy())
            for each in (history, batch)
        )
        assert row["ratio"] == pytest.approx(np.ptp(new) / np.ptp(old))
        assert row["shift"] == pytest.approx((new[1] - old[1]) / np.ptp(old) * 1.349, rel=1e-4)


@pytest.mark.parametrize("rule", [po.RobustFit("x"), po.MCD()], ids=repr)
def test_a_move_along_the_line_is_no_drift(rule):
    moved = table(1).with_columns(pl.col("x", "y") + 1.5)
    found = fit(table(0), rule).drift(moved).filter(column="y")
    assert found["shift"].abs().max() < 0.2
    np.testing.assert_allclose(found["ratio"], 1, atol=0.15)


def test_windows_see_the_noise_and_not_the_level():
    batch = table(1).with_columns(pl.col("y") * 0.45 + 1000)
    found = fit(table(0), po.Hampel()).drift(batch)
    np.testing.assert_allclose(found["ratio"], 0.45, atol=0.05)
    np.testing.assert_allclose(found["shift"], 0, atol=0.05)


@pytest.mark.parametrize("by", ["g", None])
@pytest.mark.parametrize("rule", [po.IQR(), po.ZScore(log=True), *VARYING[::2], po.MCD()], ids=repr)
def test_every_way_gives_the_same(rule, by):
    history, batch = table(0), table(1, "bcd", 6000, noise=2)
    model = fit(history, rule, by=by)
    expected = model.drift(batch)
    assert model.drift(batch.lazy()).collect_schema() == expected.schema
    assert_frame_equal(model.drift(batch.lazy()).collect(), expected)
    assert_frame_equal(model.drift(batch.lazy(), memory="1MiB").collect(), expected)
    assert_frame_equal(pl.from_pandas(model.drift(batch.to_pandas())), expected)
    assert_frame_equal(fit(history.lazy(), rule, by=by, memory="1MiB").drift(batch), expected)
    nothing = model.drift(batch.clear())
    assert nothing["absent"].all()
    assert nothing.schema == expected.schema
    assert_frame_equal(model.drift(batch.clear().lazy(), memory="1MiB").collect(), nothing)


def test_absent_and_new_groups():
    model = fit(table(0, ["a", "b", None], 50), po.IQR())
    found = model.drift(table(1, "bz", 50))
    assert found.select("g", "status", "rows", "missing_share", "absent", "new").rows() == [
        ("a", "ok", 0, None, True, False),
        ("b", "ok", 50, 0, False, False),
        ("z", "unseen", 50, 0, False, True),
        (None, "ok", 0, None, True, False),
    ]
    assert found["ratio"].is_null().to_list() == [True, False, True, True]


@pytest.mark.parametrize(
    ("learned", "own"),
    [
        (pl.Series(["a", "b"]), pl.Series(["b"], dtype=pl.Enum(["b"]))),
        (pl.Series([-300, 7]), pl.Series([7], dtype=pl.UInt8)),
        (pl.Series([0.5, 7]), pl.Series([7])),
        (
            pl.Series([dt.date(2024, 1, 1), dt.date(2024, 1, 2)]),
            pl.Series([dt.datetime(2024, 1, 2)]),
        ),
    ],
)
def test_an_absent_key_that_the_batch_cannot_hold(learned, own):
    def frame(keys):
        return keys.to_frame("g").join(pl.DataFrame({"y": range(9)}), how="cross")

    model = fit(frame(learned), po.IQR())
    found = model.drift(frame(own))
    assert found.select("absent", "ratio").rows() == [(True, None), (False, 1)]
    assert found["g"].cast(learned.dtype).equals(learned)
    assert_frame_equal(model.drift(frame(own).lazy()).collect(), found)


def test_an_absent_category_of_pandas():
    batch = table(1, "b", 50).to_pandas().astype({"g": "category"})
    assert fit(table(0, "ab", 50), po.IQR()).drift(batch)["g"].tolist() == ["a", "b"]


@pytest.mark.parametrize("rule", [po.IQR(), po.ZScore(), *VARYING[::2], po.MCD()], ids=repr)
def test_a_fallback_group_is_compared_with_all_rows(rule):
    found = fit(table(0), rule, fallback="overall").drift(table(1, "z", 3000))
    row = found.filter(g="z", column="y").row(0, named=True)
    assert (row["status"], row["new"]) == ("fallback", True)
    assert (row["shift"], row["ratio"]) == pytest.approx((0, 1), abs=0.12)


def test_a_coarse_group_counts_in_its_strays():
    history = pl.DataFrame({"y": [0.0] * 90 + [2.0] * 9 + [3.0]})
    model = po.fit(history)
    assert model.drift(history).select("status", "shift", "ratio").row(0) == ("coarse", 0, 1)
    assert model.drift(pl.DataFrame({"y": range(41)})).select("shift", "ratio").row(0) == (10, 10)


def test_what_has_nothing_to_compare_is_null():
    history = pl.DataFrame(
        {"flat": [1.0] * 9, "fixed": range(9), "gone": range(9), "few": range(9)}
    )
    rules = dict.fromkeys(history.columns, po.IQR()) | {"fixed": po.Range(0)}
    batch = history.with_columns(gone=None, few=pl.when(pl.col("few") < 3).then("few"))
    found = po.fit(history, rule=rules).drift(batch).select("missing_share", "shift", "ratio")
    assert found.rows() == [(0, None, None), (0, None, None), (1, None, None), (2 / 3, -0.75, None)]
    assert po.fit(history, rule=po.Range(0)).drift(history)["shift"].null_count() == 4


def test_times_in_another_unit_and_awkward_names():
    times = pl.datetime_range(dt.date(2024, 1, 1), dt.date(2024, 1, 9), "1d", eager=True)
    history = pl.DataFrame({"absent": "a", "^x$": times})
    batch = pl.DataFrame({"absent": "a", "^x$": (times + dt.timedelta(8)).dt.cast_time_unit("ms")})
    found = po.fit(history, "^x$", by="absent").drift(batch)
    assert found.select("absent", "shift", "ratio", "absent_").row(0) == ("a", 2, 1, False)


@pytest.mark.parametrize("rule", [*LEVELS[:5], po.Percentile(None), po.RobustFit("x")], ids=repr)
@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_a_model_without_quartiles_or_centre(rule):
    """As format 1 has them."""
    history = table(0, rows=5000)
    task = resolve_task(history.schema, "y", "g", rule, None, None, centred=False)
    model = po.Model(judging.fit(history, task))
    same, moved = model.drift(history), model.drift(history.with_columns(pl.col("y") + 40))
    np.testing.assert_allclose(same["shift"], 0, atol=0.06)
    np.testing.assert_allclose([same["ratio"], moved["ratio"]], 1, atol=0.06)
    assert moved["shift"].min() > 2


def test_a_file_of_format_1():
    model, history = po.load(DATA / "model_v1.parquet"), format_1.history()
    found = model.drift(history.with_columns(pl.col("iqr") * 3)).filter(text="a")
    by_column = {row[0]: row[1:] for row in found.select("column", "shift", "ratio").rows()}
    assert (by_column["iqr"], by_column["listed"]) == ((2, 3), (0, 1))
    assert by_column["day"] == (None, None)
    assert by_column["mad"] == pytest.approx((0, 1), abs=1e-4)
    assert by_column["robust"] == pytest.approx((0, 1), abs=0.5)


@pytest.mark.parametrize("window", [7, "6h"])
@pytest.mark.parametrize("center", [True, False])
def test_windows_match_pandas_and_leave_out_the_ends(window, center):
    def series(seed, rows):
        steps = np.random.default_rng(seed).normal(1, 1, rows)
        hours = pl.Series(np.arange(rows) * 3_600_000).cast(pl.Datetime("ms"))
        return pl.DataFrame({"t": hours, "y": steps.cumsum()})

    def spread(frame):
        y = frame["y"].to_pandas()
        return np.ptp((y - y.rolling(7, center=center).median()).quantile([0.125, 0.875]))

    history, batch = series(0, 500), series(1, 40)
    model = po.fit(history, "y", order_by="t", rule=po.Hampel(window, center=center))
    found = model.drift(batch.sample(fraction=1, shuffle=True, seed=0))
    assert found["ratio"].item() == pytest.approx(spread(batch) / spread(history))
    assert model.drift(batch.head(6)).select("shift", "ratio").row(0) == (None, None)


def test_windows_within_a_budget_get_whole_groups():
    history, batch = table(0), table(1, ["a", "b", "c", None], 25_000, noise=2)
    model = fit(history, po.Hampel())
    assert_frame_equal(model.drift(batch.lazy(), memory="1MiB").collect(), model.drift(batch))
    with pytest.raises(po.OutlierError, match="whole group"):
        model.drift(batch.with_columns(g=pl.lit("a")), memory="1MiB")


def test_a_model_of_no_groups():
    assert fit(table(0).clear(), po.RobustFit("x")).drift(table(1))["new"].all()


def test_both_engines_give_a_line_the_same_residuals():
    batch = table(1, "bcd")
    batch[0, "x"], batch[1, "x"], batch[2, "y"], batch[3, "y"] = None, np.inf, -1, np.inf
    model = fit(table(0), LOGGED[-1])
    both = (model.drift(batch, backend=backend) for backend in ("polars", "numba"))
    assert_frame_equal(*both, check_exact=True)


def test_an_ellipsoid_matches_numpy():
    history, batch = table(0, "a"), table(1, "a", shift=0.2)
    batch[0, "y"] = None
    model = po.fit(history, ["x", "y"], rule=po.MCD(cutoff=9))
    x, y = model.fences.to_dicts()
    slope = y["cov"]["x"] / x["cov"]["x"]
    residual = pl.col("y") - y["center"] - slope * (pl.col("x") - x["center"])
    old, new = (quartiles(each.select(residual).to_numpy()) for each in (history, batch))
    shift, ratio = model.drift(batch).select("shift", "ratio").row(1)
    assert ratio == pytest.approx(np.ptp(new) / np.ptp(old))
    assert shift == pytest.approx((new[1] - old[1]) / np.ptp(old) * 1.349, rel=1e-4)
