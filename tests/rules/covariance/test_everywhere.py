"""MCD and ESD give one answer by every route."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.cli import main

NAMES = ["a", "b", "c"]
RULES = {
    "mcd": po.MCD(),
    "mcd:log=a,trim=0.2": po.MCD(log="a", trim=0.2),
    "esd": po.ESD(),
    "esd:log=true,max_outliers=5": po.ESD(log=True, max_outliers=5),
}
MIXED = [[po.IQR(k=3), po.MCD()], {"a": po.MCD(), "b": [po.MCD(), po.ESD()], "c": po.ESD()}]
pytestmark = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    X = 100 + 5 * rng.normal(size=(600, 1)) + rng.normal(size=(600, 3))
    X[[10, 20, 30], [0, 1, 2]] *= 10
    X[40, 0] = np.nan
    keys = ["lone", *rng.choice(["x", "y", "z"], 599)]
    return pl.DataFrame(X, NAMES, nan_to_null=True).with_columns(
        pl.col("c").cast(pl.Int64), g=pl.Series(keys)
    )


@pytest.mark.parametrize("rule", [*RULES.values(), *MIXED])
def test_lazy_frames_pandas_and_models(frame, rule, tmp_path):
    options = {"columns": None if isinstance(rule, dict) else NAMES, "by": "g", "rule": rule}
    found = po.outliers(frame, **options)
    assert {(10, "a"), (20, "b"), (30, "c")} <= set(found.select("row", "column").rows())
    po.fit(frame, **options).save(tmp_path / "model.parquet")
    models = po.load(tmp_path / "model.parquet"), po.fit(frame.lazy(), **options, memory="8MB")
    for verb in "flag", "outliers", "summary":
        expected = getattr(po, verb)(frame, **options)
        assert_frame_equal(getattr(po, verb)(frame.lazy(), **options).collect(), expected)
        assert_frame_equal(getattr(po, verb)(frame, **options, backend="polars"), expected)
        for model in models:
            assert_frame_equal(getattr(model, verb)(frame.lazy()).collect(), expected)
    for action in "drop", "cap", "null", "expected", "previous", "interpolate":
        expected = po.clean(frame, **options, action=action)
        assert expected["a"].max() < 200
        assert_frame_equal(models[0].clean(frame, action=action), expected)
        cleaned = pl.from_pandas(po.clean(frame.to_pandas(), **options, action=action))
        assert_frame_equal(cleaned, expected, check_dtypes=False)


@pytest.mark.parametrize("rule", [po.MCD(), po.ESD()])
def test_small_unseen_and_empty_groups(frame, rule):
    new = frame[10:11].with_columns(g=pl.lit("new"))
    summary = po.fit(frame, NAMES, by="g", rule=rule).summary(new)
    assert summary.select("status", "unjudged").rows() == [("unseen", 1)] * 3
    model = po.fit(frame, NAMES, by="g", rule=rule, fallback="overall")
    assert model.outliers(new)["column"].to_list() == ["a"]
    assert model.outliers(new.clear()).is_empty()
    for by in "g", None:
        assert po.clean(frame.clear(), NAMES, by=by, rule=rule, action="cap").is_empty()


@pytest.mark.parametrize("rule", [po.MCD(), po.ESD()])
def test_a_group_beyond_the_budget_is_refused(rule):
    rows = pl.LazyFrame(np.random.default_rng(0).normal(size=(100_000, 2)))
    with pytest.raises(po.OutlierError, match=r"100,000 rows.*whole group.*raise the budget"):
        po.fit(rows, rule=rule, memory="1MB")


@pytest.mark.parametrize("text", RULES)
def test_the_command(frame, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.write_parquet("in.parquet")
    words = "clean in.parquet --columns a,b,c --by g --action expected -o out.parquet --rule"
    assert main([*words.split(), text]) == 0
    expected = po.clean(frame, NAMES, by="g", rule=RULES[text], action="expected")
    assert_frame_equal(pl.read_parquet("out.parquet"), expected)


def test_dask(frame, tmp_path):
    from distributed import Client, LocalCluster

    paths = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    frame[:250].write_parquet(paths[0])
    frame[250:].write_parquet(paths[1])
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    rule = [po.MCD(), po.ESD()]
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        model = po.dask.fit(client, paths, NAMES, by="g", rule=rule)
        po.dask.clean(client, paths, model, tmp_path / "out", action="null")
    expected = po.clean(frame, NAMES, by="g", rule=rule, action="null")
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), expected)
