"""Every release must open and apply tests/data/model_v1.parquet. Never write that file again.

It is `po.fit(history(), by=KEYS.columns, rule=RULES, fallback="overall")`, saved by release 0.1.0.
"""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests import naive
from tests.core.support import ROOT

# A group, a group of null keys, one that is too small, and one that the model hasn't seen.
KEYS = pl.DataFrame(
    [
        pl.Series("text", ["a", None, "small", "unseen"]),
        pl.Series("category", ["é", None, "é", "é"], pl.Categorical),
        pl.Series("enum", ["low", None, "high", "low"], pl.Enum(["low", "high"])),
        pl.Series("integer", [-7, None, 0, 1], pl.Int16),
        pl.Series("boolean", [True, None, False, True]),
        pl.Series("decimal", [Decimal("1.50"), None, None, None], pl.Decimal(5, 2)),
        pl.Series("date", [date(2024, 2, 29), None, None, None]),
        pl.Series("zoned", [datetime(2024, 1, 1, tzinfo=UTC), None, None, None]),
    ]
)
RULES = {
    "iqr": (po.IQR(),),
    "mad": (po.MAD(),),
    "zscore": (po.ZScore(k=2),),
    "adjusted": (po.AdjustedIQR(),),
    "listed": (po.Percentile(0.1, 0.9), po.Range(lower=3)),
    "day": (po.Range(date(1970, 1, 2), date(1970, 12, 31)),),
    "trimmed": (po.TrimFit("t", 0.1),),
    "robust": (po.RobustFit("t"),),
}
T = np.arange(21.0)
LINE = 2 * T + 1 + np.sin(T**2) + 30 * (T == 4)


def history():
    group = np.repeat([0, 1, 2], [21, 21, 1])
    t, line = np.resize(T, 43), np.resize(LINE, 43) + 100 * group
    frame = KEYS[group].with_columns(**dict.fromkeys(RULES, t + 100 * group))
    frame = frame.with_columns(t=t, trimmed=line, robust=line)
    return frame.cast({"iqr": pl.Int32, "mad": pl.Float32, "day": pl.Date})


@pytest.fixture(scope="module")
def model():
    return po.load(ROOT / "tests/data/model_v1.parquet")


def test_it_opens(model):
    assert (model.by, model.rules) == (tuple(KEYS.columns), RULES)
    fences = model.fences.filter(column="iqr").cast({"lower": pl.Float64, "upper": pl.Float64})
    assert_frame_equal(fences[KEYS.columns], KEYS[[0, 2, 1]])
    assert fences["n", "status", "lower", "upper"].rows() == [
        (21, "ok", -10, 30),
        (1, "fallback", -139.5, 260.5),
        (21, "ok", 90, 130),
    ]


def test_it_gives_every_rules_fences(model):
    trimmed, robust = naive.trim_fit(T, LINE), naive.robust_fit(T, LINE, like_r=True)
    expected = {
        "iqr": (10, 20),
        "mad": (10, 3 * 1.4826 * 5),
        "zscore": (10, 2 * T.std(ddof=1)),
        "adjusted": (10, 20),
        "listed": (10.5, 7.5),
        "trimmed": (trimmed.beta @ [1, 5], trimmed.margin),
        "robust": (robust.beta @ [1, 5], 3 * robust.scale),
    }
    bounds = model.bounds(history()[5]).row(0, named=True)
    for name, (middle, reach) in expected.items():
        found = bounds[f"{name}_lower"], bounds[f"{name}_upper"]
        assert found == pytest.approx((middle - reach, middle + reach)), name
    assert (bounds["day_lower"], bounds["day_upper"]) == (date(1970, 1, 2), date(1970, 12, 31))


def test_it_cleans_seen_and_unseen_groups(model):
    batch = KEYS.join(history()[5].drop(KEYS.columns), how="cross", maintain_order="left")
    cleaned = model.clean(batch.with_columns(iqr=999).lazy(), action="cap").collect()
    assert cleaned["iqr"].to_list() == [30, 130, 260, 260]
    assert cleaned[0].drop("iqr").equals(batch[0].drop("iqr"))


@pytest.mark.parametrize("name", ["ungrouped", "lists"])
def test_models_of_release_0_1_1_flag_and_cap_what_they_did(run, name, tmp_path):
    """The results beside each model are that release's, on every 13th row of the weather."""
    batch = pl.read_parquet(ROOT / "examples/weather.parquet").gather_every(13)
    results = pl.read_parquet(ROOT / f"tests/data/model_v1_{name}_results.parquet")
    old = po.load(ROOT / f"tests/data/model_v1_{name}.parquet")
    old.save(tmp_path / "again")
    for model in (old, po.load(tmp_path / "again")):
        flags = run(model.flag, batch).select(pl.selectors.ends_with("_outlier"))
        capped = run(model.clean, batch, action="cap").select(model.columns)
        assert_frame_equal(flags.hstack(capped), results, check_exact=True)
