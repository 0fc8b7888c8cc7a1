import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import polars_outliers as po
from polars_outliers.sklearn import MCDDetector, OutlierCapper, RobustRegressor, TrimmedRegressor

B = [10, 11, 12, 13, 50]
REGRESSORS = [TrimmedRegressor, RobustRegressor]
SHOPS = {"shop": list("aaaaabbbbb"), "x": B + [10 * x for x in B], "id": [*range(9), 999]}
CAPPED = [10, 11, 12, 13, 16, 100, 110, 120, 130, 160]
tiny_data = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")


@tiny_data
@estimator_checks.parametrize_with_checks(
    [OutlierCapper(), TrimmedRegressor(), RobustRegressor(), MCDDetector()]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@tiny_data
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_global_set_output_transform_polars,
    ],
)
def test_checks_of_feature_names_and_output(check):
    check("OutlierCapper", OutlierCapper())


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("columns", "by"), [("x", "shop"), ([1], 0), (-2, ["shop"])])
def test_a_frame_is_capped_by_group_and_keeps_its_kind(kind, columns, by):
    capper = OutlierCapper(columns, by=by)
    assert capper.fit_transform(kind(SHOPS)).equals(kind(SHOPS | {"x": CAPPED}))
    assert capper.get_feature_names_out().tolist() == list(SHOPS)


@pytest.mark.parametrize("source", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("name", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_keeps_each_column_s_type(source, name, kind):
    capper = OutlierCapper("x", by="shop").set_output(transform=name)
    assert capper.fit_transform(source(SHOPS)).equals(kind(SHOPS | {"x": CAPPED}))


def test_fences_come_from_the_training_rows_and_survive_pickling():
    capper = pickle.loads(pickle.dumps(OutlierCapper().fit(pd.DataFrame({7: B}))))
    new = pd.DataFrame({7: [np.nan, 12, 500, 600, np.inf]}, index=list("abbcd"))
    assert_frame_equal(capper.transform(new), new.clip(upper=16))


def test_arrays_take_positions_and_stay_unchanged():
    X = np.column_stack([np.repeat([0, 1], 5), SHOPS["x"], SHOPS["id"]]).astype(float)
    result = OutlierCapper(by=0, rule={1: po.IQR()}).fit_transform(X)
    assert result.T.tolist() == [X[:, 0].tolist(), CAPPED, SHOPS["id"]]
    assert X[:, 1].tolist() == SHOPS["x"]


def test_an_unseen_group_is_kept_or_falls_back():
    train, new = pl.DataFrame({"shop": "a", "x": B}), pl.DataFrame({"shop": "z", "x": 999})
    with pytest.warns(po.UnjudgedWarning, match="unseen"):
        assert OutlierCapper(by="shop").fit(train).transform(new)["x"].item() == 999
    assert OutlierCapper(by="shop", fallback="overall").fit(train).transform(new)["x"].item() == 16


def test_the_capper_fills_a_series_in_its_order():
    X = np.column_stack([range(9), [1, 2, 3, 4, 50, 6, 7, 8, 9]])[[4, 8, 0, 1, 7, 2, 3, 6, 5]]
    capper = OutlierCapper(1, rule=po.Hampel(5), action="interpolate", order_by=0)
    assert capper.fit_transform(X)[:, 1].tolist() == (X[:, 0] + 1).tolist()


def test_the_detector_equals_robust_cov(spoiled):
    X = np.column_stack(spoiled)
    detector, fit = MCDDetector().fit(X), po.robust_cov(X, trim=0.5)
    assert ((detector.predict(X) == -1) == fit.outliers).all()
    assert detector.score_samples(X) == pytest.approx(-(fit.distances**2))
    assert (MCDDetector(contamination=0.3).fit_predict(X) == -1).sum() == 60


@pytest.mark.parametrize("status", ["poor_fit", "singular", "too_small"])
def test_the_detector_keeps_rows_that_it_cannot_judge(status):
    z = np.random.default_rng(0).normal(size=(500, 2))
    X = {"poor_fit": np.exp(z), "singular": z[:, [0, 0]], "too_small": z[:4]}[status]
    with pytest.warns(po.UnjudgedWarning, match=status):
        assert (MCDDetector().fit_predict(X) == 1).all()


@pytest.fixture
def spoiled():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X @ [2, -3] + 1 + rng.normal(0, 0.01, 200)
    y[::10] += 100
    return X, y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("regressor", "fit"), [(TrimmedRegressor, po.trim_fit), (RobustRegressor, po.robust_fit)]
)
def test_regressors_equal_the_array_fits(spoiled, regressor, fit, intercept):
    model = regressor(trim=0.2, fit_intercept=intercept).fit(*spoiled)
    line = fit(*spoiled, trim=0.2, intercept=intercept)
    assert (model.coef_.tolist(), model.intercept_) == (line.coef.tolist(), line.intercept)
    assert (model.inlier_mask_ == ~line.outliers).all()
    assert not model.inlier_mask_[::10].any()


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_constant_repeated_and_one_hot_columns_are_no_obstacle(spoiled, regressor):
    X, y = spoiled
    frame = pd.DataFrame({"flat": 0.1, "a": X[:, 0], "twice": 2 * X[:, 0], "b": X[:, 1]})
    frame["shop"] = np.resize(list("pqr"), 200)
    y = y + 5 * (frame["shop"] == "q")
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    pipeline = make_pipeline(encode, regressor()).fit(frame, y)
    assert pipeline[-1].coef_ == pytest.approx([0, 5, 0, 0, 2, 0, -3], abs=0.01)
    assert (abs(pipeline.predict(frame) - y) > 1).tolist() == [i % 10 == 0 for i in range(200)]


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_too_few_rows_warn_and_are_all_kept(spoiled, regressor):
    X, y = (part[:2] for part in spoiled)
    with pytest.warns(po.UnjudgedWarning, match="least squares on every row"):
        model = regressor().fit(X, y)
    assert model.inlier_mask_.all()
    assert model.predict(X) == pytest.approx(LinearRegression().fit(X, y).predict(X))


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_grid_search_finds_that_trimming_helps(spoiled, regressor):
    pipeline = Pipeline([("cap", OutlierCapper()), ("line", regressor())])
    grid = {"cap__rule": [po.IQR(k=0.1), po.IQR(k=3)], "line__trim": [0.0, 0.2]}
    search = GridSearchCV(pipeline, grid, scoring="neg_median_absolute_error", cv=2)
    assert search.fit(*spoiled).best_params_["cap__rule"] == po.IQR(k=3)
    assert search.best_score_ > -0.02


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (TrimmedRegressor(trim=0.9), "trim must be"),
        (TrimmedRegressor(rounds=0), "rounds must be"),
        (TrimmedRegressor(fit_intercept="no"), "fit_intercept must be"),
        (RobustRegressor(spread="wide"), "spread must be"),
        (RobustRegressor(cutoff=0), "cutoff must be"),
        (RobustRegressor(random_state="x"), "random_state must be"),
        (MCDDetector(contamination=0.9), "contamination must be"),
        (MCDDetector(trim=1), "trim must be"),
        (OutlierCapper(action="drop"), "action must be"),
        (OutlierCapper(5), "position 5, but X has 2 columns"),
        (OutlierCapper("price"), "'price', which is not in the frame"),
        (OutlierCapper(rule="iqr"), "rule must be"),
    ],
)
def test_bad_options_raise_at_fit(spoiled, estimator, message):
    with pytest.raises(po.OutlierError, match=message):
        estimator.fit(*spoiled)


def test_transform_needs_a_fit_and_an_eager_frame():
    with pytest.raises(NotFittedError):
        OutlierCapper().transform([[1]])
    with pytest.raises(po.OutlierError, match="collect it"):
        OutlierCapper().fit(pl.LazyFrame({"x": B}))


@pytest.mark.parametrize(("package", "extra"), [("sklearn", "sklearn"), ("altair", "plot")])
def test_a_missing_extra_names_its_install_command(package, extra):
    code = f"import sys; sys.modules['{package}'] = None; import polars_outliers as po; po.{extra}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]
