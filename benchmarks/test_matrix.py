"""Every verb through every interface."""

import math
import warnings
from functools import cache, partial

import polars as pl
import pytest

import polars_outliers as po
from benchmarks.data import Shape
from benchmarks.goals import OURS
from benchmarks.matrix import CASES, FILLED, FILLS, PLAN, PLANNED, RIVALS, VERBS, WIDTHS, WINDOW
from benchmarks.peers.verbs import ByHand, assert_same
from polars_outliers.base import kernel_cache
from polars_outliers.engine import judging

RULES = {
    "iqr": {},
    "two": {"rule": [po.IQR(), po.Range(lower=-2.5)]},
    "fallback": {"fallback": "overall"},
    "mad": {"rule": po.MAD()},
}
# Calls on so few rows take milliseconds, and need many rounds to show their best.
FEW_ROWS = 2000


def call(owner, verb, frame, *columns, **options):
    """Call a verb of the package or of a model, and collect the result."""
    if verb in ("drop", "cap", "null", "previous", "interpolate"):
        verb, options["action"] = "clean", verb
    result = getattr(owner, verb)(frame, *columns, **options)
    return result.collect() if isinstance(result, pl.LazyFrame) else result


def by_expressions(verb, frame, shape, expression):
    """Do a verb's work with one expression for each column."""
    each = [expression(name).over(shape.by) for name in shape.columns]
    if verb == "flag":
        return frame.with_columns(flag.name.suffix("_outlier") for flag in each)
    if verb == "drop":
        return frame.filter(~pl.any_horizontal(each))
    if verb == "null":
        each = [pl.when(~flag).then(name) for flag, name in zip(each, shape.columns, strict=True)]
    return frame.with_columns(each)


def contenders(case, verb, frame):
    """Give our calls and the peers', by name."""
    shape, options = case.shape, {"by": case.shape.by, **RULES[case.rule]}
    learn = partial(call, po, verb, **options)
    hand, batch = (
        ByHand(frame, shape.columns, shape.by, case.rule),
        frame.head(case.rows or len(frame)),
    )
    model = cache(lambda: po.fit(frame, shape.columns, **options))
    table = frame.to_pandas() if "pandas" in case.targets else None
    ours = {
        OURS: lambda: learn(frame, shape.columns),
        "LazyFrame": lambda: learn(frame.lazy(), shape.columns),
        "pandas": lambda: learn(table, shape.columns),
        'DataFrame, `backend="polars"`': lambda: learn(frame, shape.columns, backend="polars"),
        PLAN: lambda: learn(frame.lazy(), shape.columns, backend="polars"),
        "Model": lambda: call(model(), verb, batch),
        "Model, lazy": lambda: call(model(), verb, batch.lazy()),
        'Model, lazy, `backend="polars"`': lambda: call(
            model(), verb, batch.lazy(), backend="polars"
        ),
    }
    peers = hand.learning(verb) | hand.applying(verb)
    hand.frame = batch
    if verb in ("flag", "drop", "cap", "null"):
        expression = po.cap if verb == "cap" else po.is_outlier
        ours["expressions"] = partial(by_expressions, verb, frame, shape, expression)
        peers[WINDOW] = partial(by_expressions, verb, frame, shape, partial(hand.window, verb=verb))
    ours = {name: ours[name] for name in case.targets if name in ours}
    return ours, {name: peers[name] for each in ours for name in RIVALS[each] if name in peers}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param], CASES[request.param].shape.frame()


@pytest.mark.parametrize("verb", VERBS)
def test_matrix(row, case, verb, monkeypatch):
    case, frame = case
    if case.cold:
        monkeypatch.setattr(kernel_cache, "are_loaded", lambda: False)
        monkeypatch.setattr(judging, "REPAYS_LOADING", math.inf)
        monkeypatch.setattr(judging, "REPAYS_COMPILING", math.inf)
    ours, peers = contenders(case, verb, frame)
    first = next(iter(ours))
    same = partial(assert_same, verb, case.shape.by)
    row.settle_seconds, fewest = 0, 30 if case.shape.rows <= FEW_ROWS else 2
    with warnings.catch_warnings(action="ignore", category=po.UnjudgedWarning):
        row.race(ours.pop(first), peers, same=same, variants=ours, fewest=fewest)
    row.seconds[first] = row.seconds[OURS]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("key", FILLED)
def test_plan_fill(row, key, fill):
    shape = CASES[key].shape
    ours, peers = contenders(CASES[key], fill, shape.frame())
    peers = {name: peers[name] for name in RIVALS[PLAN] if name in peers}
    row.settle_seconds = 0
    row.race(ours[PLAN], peers, same=partial(assert_same, fill, shape.by), fewest=2)


@pytest.mark.parametrize("groups", [4, 0], ids=["grouped", "ungrouped"])
def test_plan_width(row, groups):
    calls = {}
    for width in WIDTHS:
        shape = Shape(rows=200, width=width, groups=groups, noise="heavy")
        rows, options = (
            shape.frame().head(200).lazy(),
            {"columns": shape.columns, "by": shape.by, "backend": "polars"},
        )
        calls |= {f"{v}, {width}": partial(call, po, v, rows, **options) for v in PLANNED}
    row.settle_seconds = 0
    flagged = row.race(calls[f"flag, {width}"], variants=calls, fewest=2)
    assert flagged.equals(po.flag(rows.collect(), **options))
