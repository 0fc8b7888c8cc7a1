import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.rules.covariance import naive

RULE, NAMES = po.MCD(), list("abcd")
unjudged = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")


def table(X, size=None):
    frame = pl.DataFrame(X, [*NAMES, *"efghijkl"][: X.shape[1]], orient="row")
    return frame.with_columns(g=pl.int_range(pl.len()) // size) if size else frame


def related(n, p=4, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 1)) + 0.2 * rng.normal(size=(n, p))


def cells(frame, rule=RULE, **options):
    return set(po.outliers(frame, rule=rule, **options).select("row", "column").rows())


def share(frame, rule=RULE, **options):
    return len({row for row, _ in cells(frame, rule, **options)}) / frame.height


@pytest.mark.parametrize("seed", range(3))
def test_the_blamed_cells_and_their_fences_are_those_of_the_plain_way(seed):
    X, rng = related(400, seed=seed), np.random.default_rng(seed)
    X += (rng.random(X.shape) < 0.02) * rng.normal(0, 8, X.shape)
    X[:8] += rng.normal(0, 3, (8, 4))
    X[rng.random(X.shape) < 0.05] = np.nan
    fit, frame = po.robust_cov(X), table(X)
    plain, in_doubt = {}, set()
    for i, row in enumerate(X):
        blamed, doubted = naive.blame(row, fit.center, fit.cov)
        plain |= {
            (i, NAMES[j]): (at, at - margin, at + margin) for j, (at, margin) in blamed.items()
        }
        in_doubt |= {(i, NAMES[j]) for j in doubted}
    good = X[np.isfinite(fit.distances) & ~fit.outliers]
    spans = dict(zip(NAMES, zip(good.min(axis=0), good.max(axis=0), strict=False), strict=False))
    mended = po.clean(frame, NAMES, rule=RULE, action="expected")
    found = po.outliers(frame, rule=RULE).select("row", "column", "lower", "upper").rows()
    assert {(row, name) for row, name, *_ in found} == set(plain)
    for row, name, *fences in found:
        centre, *limits = plain[row, name]
        assert fences == pytest.approx(limits)
        old_gap, new_gap = (
            abs(at - np.clip(at, *spans[name])) for at in (frame[row, name], centre)
        )
        is_written = (row, name) not in in_doubt and new_gap <= old_gap
        assert mended[row, name] == (pytest.approx(centre) if is_written else None)
    assert 0 < len(in_doubt) < len(plain)
    assert (mended.to_numpy() != X).sum() == len(plain) + np.isnan(X).sum()


def test_a_diamond_s_depth_is_mended(shared):
    diamonds, names = pl.read_parquet(shared / "real" / "diamonds.parquet"), ["carat", *"xyz"]
    model = po.fit(diamonds, names, rule=po.MCD(log=True))
    found = model.outliers(diamonds)
    assert found.filter(row=48410)["column"].to_list() == ["z"]
    assert found["row"].n_unique() < 0.05 * diamonds.height
    mended = model.clean(diamonds, action="expected")[names]
    assert mended.row(48410) == pytest.approx((0.51, 5.11, 5.15, 3.2), abs=0.06)
    assert mended.min_horizontal().min() > 0


@pytest.mark.parametrize("log", [False, True])
def test_a_typo_is_found_in_every_cut_of_diamonds(shared, log):
    diamonds, names = pl.read_parquet(shared / "real" / "diamonds.parquet"), ["carat", *"xyz"]
    rows = diamonds.with_row_index().group_by("cut").agg(pl.col("index").get(50))["index"]
    diamonds[rows, "z"] = diamonds["z"][rows] * 10
    model = po.fit(diamonds, names, by="cut", rule=po.MCD(log=log))
    found = model.outliers(diamonds)
    assert found.filter(pl.col("row").is_in([*rows, 48410]))["column"].to_list() == ["z"] * 6
    assert found["row"].n_unique() < 0.01 * diamonds.height
    assert set(model.fences["status"]) == {"coarse"}


@pytest.mark.parametrize("size", [300, 30_000])
def test_a_long_tail_is_judged_for_gross_errors_only(size):
    X = np.exp(related(30_000, 3))
    X[::100, 1] = -999
    model = po.fit(frame := table(X, size), list("abc"), by="g", rule=RULE)
    assert set(model.fences["status"]) == {"coarse"}
    found = set(model.outliers(frame).select("row", "column").rows())
    assert {(row, "b") for row in range(0, len(X), 100)} <= found
    assert len({row for row, _ in found}) < (0.01 + 0.015) * len(X)


def test_a_column_with_many_zeros_keeps_its_tail():
    z = np.random.default_rng(0).normal(size=(2000, 3))
    assert share(table(np.c_[z[:, 1:], (z[:, 0] > 0.3) * np.exp(2 * z[:, 0])])) < 0.02


@pytest.mark.parametrize("size", [2000, 60_000])
@pytest.mark.parametrize(("shift", "status"), [(3, "coarse"), (100, "poor_fit")])
@unjudged
def test_incomplete_rows_of_another_kind_are_not_condemned(size, shift, status):
    X = related(size)
    X[size // 2 :] += [np.nan, shift, shift, shift]
    assert set(po.fences(table(X), rule=RULE)["status"]) == {status}
    assert share(table(X)) < 0.012


def test_storms_without_a_hurricane_s_diameter_stay(shared):
    names = ["wind", "pressure", "hurricane_force_diameter"]
    assert share(pl.read_parquet(shared / "tables/storms.parquet")[names], po.MCD(log=True)) < 0.01


@pytest.mark.parametrize("action", ["expected", "cap"])
def test_no_size_or_weight_is_invented(shared, action):
    diamonds = pl.read_parquet(shared / "real/diamonds.parquet")[["carat", *"xyz"]]
    diamonds[diamonds["x"].arg_min(), "carat"] = 9999
    mended = po.clean(diamonds, diamonds.columns, rule=RULE, action=action)
    assert mended.min_horizontal().min() >= 0


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rule", [RULE, po.RobustFit("lot")], ids=["MCD", "line"])
def test_no_sign_is_invented_among_amounts_with_zeros(rule, sign):
    lot, basement = np.random.default_rng(0).normal([[900], [400]], 300, (2, 500))
    basement = np.append(basement.clip(0)[1:], -9999)
    frame = pl.DataFrame({"lot": lot, "basement": sign * basement})
    columns = frame.columns if rule is RULE else "basement"
    assert po.clean(frame, columns, rule=rule, action="cap")["basement"][-1] is None


@pytest.mark.parametrize("sign", [1, -1])
def test_sizes_of_zero_are_blamed_and_the_weight_stays(shared, sign):
    diamonds = sign * pl.read_parquet(shared / "real/diamonds.parquet")[["carat", *"xyz"]]
    lost = diamonds["x"] == 0
    mended = po.clean(diamonds, diamonds.columns, rule=RULE, action="null").filter(lost)
    expected = diamonds.filter(lost).select(pl.all().replace(0, None))
    assert mended.equals(expected)


@pytest.mark.parametrize("action", ["expected", "cap"])
def test_where_either_cell_explains_the_row_neither_gets_a_value(shared, action):
    real = pl.read_parquet(shared / "real/diamonds.parquet")[["price", "carat"]]
    typos = real.with_columns(pl.col("price") * np.where(np.arange(real.height) % 100, 1, 10))
    model = po.fit(typos, real.columns, rule=po.MCD(log=True))
    flags, mended = model.flag(typos)[::100], model.clean(typos, action=action)[::100]
    assert flags["price_outlier"].all()
    assert 0 < flags["carat_outlier"].sum() < flags.height
    assert mended["price"].is_null().equals(flags["carat_outlier"], check_names=False)
    assert (mended["carat"] == real["carat"][::100]).all()


def test_errors_beyond_a_gap_are_caught_beside_a_long_tail(shared):
    flights = pl.read_parquet(shared / "real/flights.parquet")[
        ["air_time", "distance"]
    ].drop_nulls()
    wrong = np.arange(flights.height) % 100 == 0
    typos = flights.with_columns(pl.col("air_time") * np.where(wrong, 10, 1))
    flags = po.flag(typos, typos.columns, rule=RULE)
    assert flags["air_time_outlier"].to_numpy()[wrong].all()
    assert (flags["air_time_outlier"] | flags["distance_outlier"]).to_numpy()[~wrong].mean() < 0.01


def test_the_textbook_s_ellipsoid_is_not_widened_and_says_so():
    fit = po.robust_cov(np.exp(related(3000, 3)))
    assert (fit.status, fit.outliers.mean() > 0.1) == ("poor_fit", True)


@unjudged
@pytest.mark.parametrize("p", [2, 3, 6])
def test_about_a_hundredth_of_clean_rows_are_flagged_in_the_smallest_groups(p):
    frame = table(related(12_000, p), 20 * p)
    assert share(frame, by="g") < 0.014
    assert (po.fences(frame, by="g", rule=RULE)["status"] == "ok").mean() > 0.97
    assert po.fences(frame.head(20 * p - 1), by="g", rule=RULE)["status"][0] == "too_small"


def test_flags_do_not_depend_on_units():
    X = related(600)
    X[::37, 2] += 3
    assert cells(table(X * [1e-9, -1, 1e12, 2.54] + [0, 1e6, 0, 32], 200), by="g") == cells(
        table(X, 200), by="g"
    )


def test_each_group_is_fitted_as_if_alone():
    sizes = [100, 3, 25_000, 90, 12_000]
    keys = np.random.default_rng(0).permutation(np.repeat(np.arange(5), sizes))
    X = related(len(keys)) * (keys[:, None] + 1)
    X[::101, 1] = np.nan
    fences = po.fences(table(X).with_columns(g=keys), by="g", rule=RULE)
    for key in 0, 2, 3, 4:
        own, fit = fences.filter(g=key), po.robust_cov(X[keys == key])
        assert own["center"].to_numpy() == pytest.approx(fit.center)
        assert own["cov"].struct.unnest().to_numpy() == pytest.approx(fit.cov)


SHAPES = {
    "skewed": lambda z: np.exp(z),
    "heavy": lambda z: z**3,
    "curved": lambda z: np.c_[z[:, 0], z[:, 0] ** 2 + z[:, 1] / 4],
    "cubic": lambda z: np.exp(z[:, :1] * [1, 3] / 8 + z[:, 1:] / 300),
    "constant": lambda z: np.c_[z, np.full(len(z), 0.1)],
    "collinear": lambda z: np.c_[z, z @ [0.3, 1.7, 1]],
    "rounded sum": lambda z: np.c_[z, z[:, 0] + z[:, 1]].round(2),
    **{f"rounded {s}": lambda z, s=s: np.round(s * z) for s in (0.3, 0.45, 0.55, 0.7, 2)},
    **{f"zeros {t}": lambda z, t=t: np.c_[z[:, 1:], (z[:, 0] - t).clip(0)] for t in (0, 0.5, 1.5)},
    "tolls": lambda z: np.c_[z[:, 1:], (z[:, 0] > 0.55) * (50 + z[:, 0])],
}


@unjudged
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [150, 1500])
def test_data_that_is_no_ellipsoid_keeps_its_rows(shape, size):
    X = SHAPES[shape](np.random.default_rng(0).normal(size=(3000, 3)))
    assert share(table(X, size), by="g") < (0.01 if "round" in shape else 0.04)


def test_orders_keep_their_rows_and_a_wrong_total_is_found():
    rng = np.random.default_rng(0)
    quantity, price = rng.integers(1, 20, 1000), rng.lognormal(2, 0.5, 1000).round(2)
    X = np.c_[quantity, price, (quantity * price * 1.0825).round(2)]
    X[3, 2] *= 10
    # One relation ties the three, so any of them could be the wrong one.
    for cutoff in 3, 6:
        assert cells(table(X), po.MCD(log=True, cutoff=cutoff)) == {(3, name) for name in "abc"}


def test_gross_errors_are_caught_among_rounded_readings_and_in_numbers():
    X = np.round(2 * related(1000))
    X[::5, 1] += 30
    assert {(row, "b") for row in range(0, 1000, 5)} <= cells(table(X))
    assert share(table(X)) < 0.21


def test_the_smallest_of_rounded_amounts_are_no_outliers_on_a_log_scale():
    X = np.exp(related(3000, 3) / 4 + np.linspace(0, 1, 3000)[:, None] * 4).round(1)
    X[:, 0] = np.ceil(X[:, 0] / 4)
    X[9, 0] = 100
    found = cells(table(X), po.MCD(log=True))
    assert {row for row, name in found if name == "a" and X[row, 0] not in range(4, 99)} == {9}


@pytest.mark.parametrize("value", [np.inf, -1e308, 1e150, 1e9])
def test_a_huge_value_leaves_its_neighbours_alone(value):
    X = related(300)
    before, X[5, 2] = X[5].copy(), value
    mended = po.clean(table(X), NAMES, rule=RULE, action="expected").row(5)
    assert mended == pytest.approx(before, abs=0.6)
    assert np.delete(mended, 2).tolist() == np.delete(before, 2).tolist()


def test_a_row_with_one_cell_capped_passes():
    X = related(300)
    X[1::30, 0] += 5
    model = po.fit(frame := table(X).cast({"a": pl.Float32}), NAMES, rule=RULE)
    assert model.outliers(model.clean(frame, action="cap")).is_empty()


def test_some_columns_are_judged_beside_their_partners():
    X = related(300)
    X[3, 0], X[4, 1] = X[3, 0] + 5, X[4, 1] + 5
    model = po.fit(frame := table(X), NAMES, rule=RULE)
    expected = frame.with_columns(model.clean(frame, action="null")["b"])
    assert_frame_equal(model.only(["b"]).clean(frame, action="null"), expected)
    assert expected[4, "b"] is None


def test_times_are_columns_like_any_other():
    X = (related(200, 2) * 1e6 + 1.7e12).astype(np.int64)
    X[9, 1] += 9_000_000
    frame = table(X).cast(pl.Datetime("ms"))
    model = po.fit(frame, ["a", "b"], rule=RULE)
    for own in frame, frame.cast({"a": pl.Datetime("us")}):
        assert set(model.outliers(own).select("row", "column").rows()) == cells(table(X))


@pytest.mark.parametrize("count", [1, 51])
def test_too_few_or_too_many_columns(count):
    with pytest.raises(po.OutlierError, match=f"2 to 50 columns together, not {count}"):
        po.flag(pl.DataFrame(np.ones((5, count))).lazy(), rule=RULE)
