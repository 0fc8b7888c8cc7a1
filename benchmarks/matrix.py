"""The matrix: every verb through every interface, beside the best hand-written plan."""

from typing import NamedTuple

from benchmarks.data import Shape
from benchmarks.goals import OURS, Goal, faster, ratio, work
from benchmarks.peers.fences import ENGINES

VERBS = ("flag", "drop", "cap", "null", "outliers", "summary")
_LEARNING = tuple(
    f"by hand, {way} ({e})" for way in ("list join", "join", "window") for e in ENGINES
)
_KNOWN = tuple(f"known fences, join ({engine})" for engine in ENGINES)
PLAN = 'LazyFrame, `backend="polars"`'
WINDOW = "the window by hand"

# What each interface races against.
RIVALS = {
    OURS: _LEARNING,
    "LazyFrame": _LEARNING,
    "pandas": _LEARNING,
    'DataFrame, `backend="polars"`': _LEARNING,
    PLAN: _LEARNING,
    "expressions": (WINDOW,),
    "Model": _KNOWN,
    "Model, lazy": _KNOWN,
    'Model, lazy, `backend="polars"`': _KNOWN,
}
NATIVE = [name for name in RIVALS if "polars" in name or name == "expressions"]


class Case(NamedTuple):
    """A table and a rule, and the target of each interface that is timed on it."""

    title: str
    shape: Shape
    targets: dict[str, float | None]
    rule: str = "iqr"
    rows: int | None = None  # Of the batch that a model gets, if not all.
    cold: bool = False


def _both(target, **more):
    return {OURS: target, "LazyFrame": target, **more}


_HEAVY = {"noise": "heavy"}
_MODEL = {"Model": 2, "Model, lazy": 2}
_PLANS = dict.fromkeys([PLAN, 'Model, lazy, `backend="polars"`'], 0.85)
# A plan's own cost, on so few rows that it has no other, at a width and at four times that.
WIDTHS = (75, 300)
FILLED = ("native", "native_ungrouped")
FILLS = ("previous", "interpolate")
PLANNED = (*VERBS, "fences", *FILLS)
CASES = {
    "100_groups": Case("100 groups", Shape(**_HEAVY), _both(5, pandas=2, **_MODEL)),
    "native": Case(
        "2M rows, 100 groups",
        Shape(rows=2_000_000, **_HEAVY),
        {OURS: None} | dict.fromkeys(NATIVE, 0.8) | _PLANS,
    ),
    "native_ungrouped": Case("2M rows, no groups", Shape(2_000_000, groups=0, **_HEAVY), _PLANS),
    "native_wide": Case("100,000 x 500, 100 groups", Shape(100_000, 500, **_HEAVY), _PLANS),
    "native_wide_ungrouped": Case(
        "100,000 x 500, no groups", Shape(100_000, 500, 0, **_HEAVY), _PLANS
    ),
    "10k_groups": Case("10,000 groups", Shape(groups=10_000, **_HEAVY), _both(1.7, Model=2)),
    "two_rules": Case("100 groups, two rules", Shape(**_HEAVY), {OURS: 2}, "two"),
    "fallback": Case("100 groups, a fallback", Shape(**_HEAVY), {OURS: 2}, "fallback"),
    "mad": Case("100 groups, MAD", Shape(**_HEAVY), {OURS: 2}, "mad"),
    "other": Case(
        "3M x 3, 700 text keys, 5% nulls, 10% outliers",
        Shape(rows=3_000_000, width=3, groups=700, keys="text", nulls=0.05, noise="wild"),
        _both(None, Model=None),
    ),
    "small": Case(
        "2,000 rows",
        Shape(rows=2000, groups=20, **_HEAVY),
        _both(0.3) | dict.fromkeys(["pandas", "expressions", *_MODEL], 0.3),
    ),
    "small_cold": Case(
        "2,000 rows, kernels not loaded",
        Shape(rows=2000, groups=20, **_HEAVY),
        _both(0.3, Model=0.3),
        cold=True,
    ),
    "one_row": Case("one row", Shape(rows=2000, groups=20, **_HEAVY), {"Model": 0.3}, rows=1),
}


def label(case, interface):
    return f"{'DataFrame' if interface == OURS else interface}; {case.title}"


def works():
    return [
        work(
            f"matrix[{key}-{verb}]",
            f"`{verb}`",
            *(
                Goal(label(case, name), RIVALS[name], (name,), at_least=target)
                for name, target in case.targets.items()
                if target or name != OURS or key != "native"
            ),
        )
        for key, case in CASES.items()
        for verb in VERBS
    ]


def fills():
    return [
        work(
            f"plan_fill[{key}-{fill}]",
            f"A native plan's `{fill}`, {CASES[key].title}",
            faster("the best hand-written plan", _PLANS[PLAN], RIVALS[PLAN]),
        )
        for key in FILLED
        for fill in FILLS
    ]


def widths():
    """Time that is linear in the columns grows fourfold, and time that is quadratic sixteenfold."""
    few, many = WIDTHS
    return [
        work(
            f"plan_width[{key}]",
            f"A native plan's time at {many} columns against {few}, on 200 rows, {key}",
            *(ratio(f"`{v}`", f"{v}, {many}", f"{v}, {few}", at_most=6) for v in PLANNED),
        )
        for key in ("grouped", "ungrouped")
    ]
