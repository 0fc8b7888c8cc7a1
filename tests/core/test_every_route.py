"""Every rule gives one result by every route, and its views agree with each other."""

import warnings
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import each, messy

RULES = {
    "two_levels": [po.IQR(), po.Range(lower=3)],
    "log_mad": po.MAD(log=True),
    "esd": po.ESD(),
    "line_and_level": [po.RobustFit("t"), po.IQR(k=3, tail="upper")],
    "log_line": po.TrimFit("t", 0.05, log=["t"]),
    "window_and_range": [po.Hampel(7), po.Range(upper=20)],
    "ellipsoid_and_level": [po.MCD(min_rows=20), po.IQR(k=3)],
}
ACTIONS = ["drop", "null", "cap", "expected", "previous", "interpolate"]
COLUMNS = ["x", "y"]


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


@pytest.fixture(params=RULES)
def case(request):
    frame = messy(5).with_columns(at=(pl.col("id") * 7919) % 601)
    return frame, {"by": "g", "rule": RULES[request.param], "order_by": "at", "fallback": "overall"}


@each("verb", ["flag", "outliers", "summary", *ACTIONS])
def test_the_routes_agree(case, verb, tmp_path):
    frame, options = case
    name, more = ("clean", {"action": verb}) if verb in ACTIONS else (verb, {})
    learn = partial(getattr(po, name), columns=COLUMNS, **options, **more)
    po.fit(frame, COLUMNS, **options).save(tmp_path / "model")
    apply = partial(getattr(po.load(tmp_path / "model"), name), **more)
    expected = learn(frame, backend="numba")
    for call in (learn, apply):
        for backend in ("auto", "polars"):
            assert_frame_equal(call(frame, backend=backend), expected)
            assert_frame_equal(call(frame.lazy(), backend=backend).collect(), expected)
        assert_frame_equal(pl.DataFrame(call(frame.to_arrow())), expected)


def test_the_views_agree(case):
    frame, options = case
    flags, listing = (verb(frame, COLUMNS, **options) for verb in (po.flag, po.outliers))
    summary = po.summary(frame, COLUMNS, **options)
    for name in COLUMNS:
        rows = flags[f"{name}_outlier"].arg_true().to_list()
        assert rows
        assert sorted(listing.filter(column=name)["row"]) == rows
        counts = summary.filter(column=name).select(pl.sum("below", "above")).row(0)
        assert sum(counts) == len(rows)
        for action in ACTIONS[1:]:
            cleaned = po.clean(frame, COLUMNS, action=action, **options)
            assert set(cleaned[name].ne_missing(frame[name]).arg_true()) <= set(rows)
    dropped = po.clean(frame, COLUMNS, action="drop", **options)
    assert set(frame["id"]) - set(dropped["id"]) == set(listing["row"])
