"""The shape and order of what the verbs return, and the columns that they pick."""

from datetime import date

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import INF, NAN, RULES, B, column, each, groups, messy


def test_fences(run):
    frame = pl.DataFrame({"g": [None] * 5 + ["b"] * 5 + ["a"], "y": [*B, *B, 1], "x": 0.5})
    fences = run(po.fences, frame, by="g")
    assert fences.columns == ["g", "column", "n", "status", "q1", "q3", "lower", "upper"]
    assert fences.select("g", "column").rows() == [(g, c) for g in ("a", "b", None) for c in "yx"]
    assert fences.row(2) == ("b", "y", 5, "ok", 11, 13, 8, 16)


def test_flag_appends_its_columns(run):
    frame = pl.DataFrame({"y": B[::-1], "name": "n", "x": B})
    expected = frame.with_columns(y_bad=pl.col("y") == 50, x_bad=pl.col("x") == 50)
    assert_frame_equal(run(po.flag, frame, suffix="_bad"), expected)


def test_outliers_come_by_falling_absolute_score_then_row(run):
    values = [20, 4, -92, *[11, 12, 13] * 5, 26, INF]
    frame = groups(a=values).with_columns(name=pl.format("n{}", pl.int_range(pl.len())))
    found = run(po.outliers, frame, "x", by="g", label="name")
    assert " ".join(found.columns) == "row g name column value lower upper score hint"
    assert found.drop("hint").rows() == [
        (row, "a", f"n{row}", "x", values[row], 8, 16, score)
        for row, score in [(19, INF), (2, -50), (18, 5), (0, 2), (1, -2)]
    ]


@pytest.mark.parametrize(
    ("rule", "score"),
    [
        (po.MAD(), (50 - 12 - 3 * 1.4826) / 1.4826),
        (po.Range(0, 20), 1.5),
        (po.Range(upper=20), 30),
        (po.Range(12, 12), 38),
        (po.Percentile(0.25, 0.75), 18.5),
    ],
    ids=str,
)
def test_the_unit_of_a_score(run_both, rule, score):
    assert run_both(po.outliers, column(B), rule=rule)["score"][0] == pytest.approx(score)


def test_summary_counts_are_disjoint(run):
    frame = groups(a=[-50, 11, 11, 12, 13, 13, 50, NAN, None, INF], b=[1, -INF, None])
    summary = run(po.summary, frame, by="g")
    assert " ".join(summary.columns) == "g column status rows missing unjudged below above"
    assert summary.rows() == [
        ("a", "x", "ok", 10, 2, 0, 1, 2),
        ("b", "x", "too_small", 3, 1, 1, 1, 0),
    ]


def test_values_of_several_kinds_are_listed_as_text(run):
    frame = column(B).with_columns(day=pl.col("x").cast(pl.Date))
    assert run(po.outliers, frame, "day")["value"].item() == date(1970, 2, 20)
    number, day = run(po.outliers, frame, ["x", "day"])["value"]
    assert (float(number), day) == (50, "1970-02-20")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (None, ["i", "f", "d"]),
        ("day", ["day"]),
        (("f", "i", "f"), ["f", "i"]),
        (cs.float() | cs.date(), ["f", "day"]),
        (cs.integer(), ["i"]),
    ],
    ids=str,
)
def test_choice_of_columns(columns, expected):
    types = {"i": pl.UInt8, "f": pl.Float32, "d": pl.Decimal(5, 1), "day": pl.Date}
    types |= {"key": pl.Int64, "text": pl.String, "yes": pl.Boolean}
    frame = column(B).select(**{name: pl.col("x").cast(dtype) for name, dtype in types.items()})
    assert po.fit(frame, columns, by=cs.starts_with("k")).columns == tuple(expected)


def test_predictors_are_not_checked_by_default():
    model = po.fit(messy().drop("id"), by="g", rule=po.RobustFit(on="t"))
    assert (model.columns, model.by, model.predictors) == (("x", "y"), ("g",), ("t",))


@each("rule", [*RULES, [po.IQR(), po.Range(0), po.RobustFit(on="t")]])
@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"by": "g", "fallback": "overall"}], ids=str)
def test_a_verb_equals_fit_then_verb(run_both, rule, options):
    frame, options = messy(), {"columns": ["x", "y"], "rule": rule, **options}
    model = run_both.fit(frame, **options)
    assert_frame_equal(run_both(po.fences, frame, **options), model.fences, check_exact=True)
    verbs = {"flag": {}, "summary": {}, "outliers": {"label": "id"}, "clean": {"action": "cap"}}
    for verb, own in verbs.items():
        direct = run_both(getattr(po, verb), frame, **options, **own)
        assert_frame_equal(direct, run_both(getattr(model, verb), frame, **own), check_exact=True)


@pytest.mark.parametrize("n", [600, 30_000])
def test_scores_have_the_same_bits_on_every_path(run, n):
    frame = pl.concat(messy(n=n).iter_slices(n // 30), rechunk=False)
    expected = po.outliers(frame.rechunk(), "x", backend="polars")
    assert_frame_equal(run(po.outliers, frame, "x"), expected, check_exact=True)
