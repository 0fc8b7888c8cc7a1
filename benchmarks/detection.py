"""What each rule catches, and what it costs: `python -m benchmarks.detection [FOLDER]`.

Errors are planted in real tables. FOLDER holds diamonds, taxis, flights and weather `.parquet`
under `real`, and under `tables` a `tables.json` that gives each of its tables' `columns` and the
key `by`. The results go into detection.json, and from there into docs/rules.md. outliertree is
measured too if it is installed, and otherwise keeps its last results.
"""

import json
import re
import sys
import time
import warnings
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

import polars_outliers as po
from benchmarks.pages import put_table
from benchmarks.peers import recipes

RESULTS = Path(__file__).with_suffix(".json")
FOLDER = Path(__file__).parents[2] / "shared" / "data"
PLANTED_SHARE = 0.01
# So many rows in a row are wrong in a run, as when a sensor fails. It is most of a default window.
RUN_ROWS = 8
ERRORS = {
    "x10": lambda values, spread: values * 10,
    "x100": lambda values, spread: values * 100,
    "x1000": lambda values, spread: values * 1000,
    "a tenth": lambda values, spread: values / 10,
    "9999": lambda values, spread: values * 0 + 9999,
    "-999": lambda values, spread: values * 0 - 999,
    "zero": lambda values, spread: values * 0,
    "sign": lambda values, spread: -values,
    "spike": lambda values, spread: values + spread,
    "a run": lambda values, spread: values * 0 - 999,
}
# The errors for whole tables, where no one spread suits a spike.
GROSS = ("x10", "x100", "a tenth", "9999", "-999", "zero", "sign")


@dataclass(frozen=True)
class Case:
    """A column to spoil. `by` groups it for the rules that see no other column."""

    table: str
    column: str
    by: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    order_by: str | None = None
    positive: bool = True
    errors: tuple[str, ...] = tuple(ERRORS)

    @property
    def on(self):
        return self.others[0]

    @property
    def together(self):
        return [self.column, *self.others]


CASES = {
    "Prices": Case("diamonds", "price", others=("carat",)),
    "Fares": Case("taxis", "fare", others=("distance",)),
    "Sizes": Case("diamonds", "z", others=("x", "y")),
    "Air times": Case("flights", "air_time", ("origin", "dest"), ("distance",)),
    "Delays": Case("flights", "dep_delay", others=("arr_delay",), positive=False),
    "Temperatures": Case("weather", "temp", ("origin",), order_by="time_hour", positive=False),
    "Rain": Case(
        "weather", "precip", ("origin",), positive=False, errors=("9999", "-999", "a run")
    ),
}


def alone(rule, frame, case):
    options = {"by": case.by or None, "order_by": case.order_by}
    return po.flag(frame, case.column, rule=rule, **options)[f"{case.column}_outlier"]


def by_line(frame, case, log=False, **options):
    rule = po.RobustFit(case.on, log=log and [case.column, case.on], **options)
    return po.flag(frame, case.column, rule=rule)[f"{case.column}_outlier"]


def by_trimming(frame, case):
    return po.flag(frame, case.column, rule=po.TrimFit(case.on, 0.02))[f"{case.column}_outlier"]


def together(frame, case, log=False):
    """Any blamed cell flags the row, as it does for the recipe and for `drop`."""
    flags = po.flag(frame, case.together, rule=po.MCD(log=log)).select("^.*_outlier$")
    return flags.select(pl.any_horizontal(pl.all())).to_series()


def in_pandas(recipe):
    return lambda frame, case: recipe(frame.to_pandas(), case)


# Each way of finding outliers, and the fields that a case must have for it.
METHODS = {
    "`Auto()`": (partial(alone, po.Auto()), ()),
    "`IQR()`": (partial(alone, po.IQR()), ()),
    "*pandas: quartiles*": (in_pandas(recipes.iqr), ()),
    "`IQR(k=3)`": (partial(alone, po.IQR(3)), ()),
    "`IQR(log=True)`": (partial(alone, po.IQR(log=True)), ("positive",)),
    "*pandas: quartiles of logs*": (in_pandas(recipes.log_iqr), ("positive",)),
    "`AdjustedIQR()`": (partial(alone, po.AdjustedIQR()), ()),
    "`MAD()`": (partial(alone, po.MAD()), ()),
    "*pandas: median and MAD*": (in_pandas(recipes.mad), ()),
    "`ZScore()`": (partial(alone, po.ZScore()), ()),
    "*pandas: mean and deviation*": (in_pandas(recipes.z_score), ()),
    "`Percentile()`": (partial(alone, po.Percentile()), ()),
    "*pandas: 1% and 99%*": (in_pandas(recipes.percentiles), ()),
    "`ESD()`": (partial(alone, po.ESD()), ()),
    "`ESD(log=True)`": (partial(alone, po.ESD(log=True)), ("positive",)),
    "`Hampel()`": (partial(alone, po.Hampel()), ("order_by",)),
    "*pandas: rolling median*": (in_pandas(recipes.rolling_median), ("order_by",)),
    "`RobustFit`": (by_line, ("others",)),
    "`RobustFit`, `log`": (partial(by_line, log=True), ("others", "positive")),
    "`RobustFit`, `log`, `cutoff=6`": (
        partial(by_line, log=True, cutoff=6),
        ("others", "positive"),
    ),
    "`TrimFit`, `trim=0.02`": (by_trimming, ("others",)),
    "*pandas: least squares*": (in_pandas(recipes.least_squares), ("others",)),
    "`MCD()`": (together, ("others",)),
    "`MCD(log=True)`": (partial(together, log=True), ("others", "positive")),
    "*pandas: Mahalanobis*": (in_pandas(recipes.mahalanobis), ("others",)),
}
SMALL_RULES = {
    "`Auto()`": po.Auto(),
    "`IQR()`": po.IQR(),
    "`IQR(k=3)`": po.IQR(3),
    "`MAD()`": po.MAD(),
    "`ESD()`": po.ESD(),
    "`RobustFit`": po.RobustFit("on"),
}
SMALL_SIZES = (5, 10, 20, 100)


def cells_by(rule, frame, columns, by):
    flags = po.flag(frame, columns, by=by, rule=rule, backend="numba")
    return flags.select(f"{name}_outlier" for name in columns).to_numpy()


# Each way of finding the wrong cells of a table.
TABLE_METHODS = {
    "`Auto()`": partial(cells_by, po.Auto()),
    "`IQR()`": partial(cells_by, po.IQR()),
    "`IQR(k=3)`": partial(cells_by, po.IQR(3)),
    "`MAD()`": partial(cells_by, po.MAD()),
    "`ZScore()`": partial(cells_by, po.ZScore()),
    "`ESD()`": partial(cells_by, po.ESD()),
}
OUTLIERTREE = "*outliertree*"
# Whether the table's key is used, the share of its rows that are spoiled, and how many in a row.
TRIALS = {
    "No groups": (False, PLANTED_SHARE, 1),
    "In groups": (True, PLANTED_SHARE, 1),
    "In groups, runs": (True, PLANTED_SHARE, RUN_ROWS),
    "In groups, 10%": (True, 0.1, 1),
}


def plant(values, errors, rng):
    """Spoil as many rows with each kind of error. Give the new values, and each kind's rows."""
    spoiled, rows = values.copy(), {}
    count = round(PLANTED_SHARE * len(values) / len(errors))
    for name in errors:
        wrong = ERRORS[name](values, values.std())
        free = np.flatnonzero((wrong != values) & (spoiled == values))
        if name == "a run":
            runs = free[: len(free) // RUN_ROWS * RUN_ROWS].reshape(-1, RUN_ROWS)
            rows[name] = rng.choice(runs, -(-count // RUN_ROWS), replace=False).ravel()[:count]
        else:
            rows[name] = rng.choice(free, count, replace=False)
        spoiled[rows[name]] = wrong[rows[name]]
    return spoiled, rows


def measure(frame, case):
    """Give each method's share `caught`, of all errors and by kind, and of real rows `flagged`."""
    names = [*case.by, *case.together, *filter(None, [case.order_by])]
    frame = frame.select(names).drop_nulls()
    values = frame[case.column].cast(float).to_numpy()
    spoiled, rows = plant(values, case.errors, np.random.default_rng(0))
    frame, is_real = frame.with_columns(pl.Series(case.column, spoiled)), spoiled == values
    found = {}
    for name, (method, needs) in METHODS.items():
        if all(getattr(case, field) for field in needs):
            flags = np.asarray(method(frame, case), bool)
            found[name] = {
                "caught": round(flags[~is_real].mean(), 4),
                "flagged": round(flags[is_real].mean(), 6),
                "caught_by_kind": {kind: round(flags[at].mean(), 2) for kind, at in rows.items()},
            }
    return found


def plant_cells(cells, share, run_rows, rng):
    """Spoil one cell in a share of the rows, by each of the `GROSS` errors in turn."""
    starts = rng.choice(len(cells) // run_rows, round(share * len(cells) / run_rows), replace=False)
    columns, spoiled = rng.integers(cells.shape[1], size=len(starts)), cells.copy()
    for i, name in enumerate(GROSS):
        turn = slice(i, None, len(GROSS))
        at = run_rows * starts[turn, None] + np.arange(run_rows), columns[turn, None]
        spoiled[at] = ERRORS[name](cells[at], None)
    return spoiled


def measure_tables(folder, methods, trial, seed=1):
    """Give each method's mean share of wrong cells `caught` and of good ones `flagged`.

    Also the share flagged in the `worst` table, and the `seconds` for all of them.
    """
    (grouped, share, run_rows), found = trial, {name: [] for name in methods}
    for path, case in json.loads((folder / "tables.json").read_text("utf-8")).items():
        columns, by = case["columns"], [case["by"]] * grouped
        frame = pl.read_parquet(folder / path, columns=[*columns, *by])
        cells = frame.select(columns).cast(pl.Float64).to_numpy()
        spoiled = plant_cells(cells, share, run_rows, np.random.default_rng(seed))
        frame = frame.with_columns(pl.DataFrame(spoiled, columns, orient="row"))
        is_good, is_wrong = spoiled == cells, (spoiled != cells) & ~np.isnan(cells)
        for name, method in methods.items():
            if name != OUTLIERTREE:
                method(frame, columns, by)  # Kernels are compiled or loaded once.
            start = time.perf_counter()
            flags = method(frame, columns, by)
            seconds = time.perf_counter() - start
            found[name].append((flags[is_wrong].mean(), flags[is_good].mean(), seconds))
    return {name: _over_tables(*np.transpose(each)) for name, each in found.items()}


def _over_tables(caught, flagged, seconds):
    shares = {"caught": caught.mean(), "flagged": flagged.mean(), "worst": flagged.max()}
    return {n: round(each, 6) for n, each in shares.items()} | {"seconds": round(seconds.sum(), 3)}


def small_groups(rule, size, values=400_000):
    """Give the share of clean normal values that is flagged: `own` ones, and `new` by a model."""
    rng = np.random.default_rng(0)
    own, new = (
        pl.DataFrame(
            {
                "g": np.arange(values) // size,
                "on": rng.random(values),
                "x": rng.standard_normal(values),
            }
        )
        for _ in range(2)
    )
    model = po.fit(own, "x", by="g", rule=rule)
    return {"own": model.flag(own)["x_outlier"].mean(), "new": model.flag(new)["x_outlier"].mean()}


def render(results):
    def share(value):
        return "0" if not value else "<0.1" if value < 0.0005 else f"{100 * value:.1f}"

    def cell(found):
        return f"{100 * found['caught']:.0f} / {share(found['flagged'])}" if found else ""

    def both(found):
        return f"{share(found['own'])} / {share(found['new'])}" if found else ""

    planted = [
        {"Rule": name, **{case: cell(own.get(name)) for case, own in results["planted"].items()}}
        for name in METHODS
    ]
    small = [
        {"Group of": name} | {str(n): both(sizes.get(str(n))) for n in SMALL_SIZES}
        for name, sizes in results["small_groups"].items()
    ]
    tables, first = [], results["tables"]["No groups"]
    for name in first:
        trials = {trial: own[name] for trial, own in results["tables"].items()}
        row = {t: f"{100 * f['caught']:.0f} / {100 * f['flagged']:.2g}" for t, f in trials.items()}
        worst = max(trials[trial]["worst"] for trial in ("No groups", "In groups"))
        more = {"Worst table": f"{100 * worst:.2g}", "Time": f"{first[name]['seconds']:.2g} s"}
        tables.append({"Rule": name, **row, **more})
    put_table("rules.md", "whole tables", tables)
    put_table("rules.md", "planted errors", planted)
    put_table("rules.md", "small groups", small)


def _compact(text):
    """Put each innermost object on one line."""
    return re.sub(r"\{[^{}]*\}", lambda found: " ".join(found[0].split()), text)


def main(folder=FOLDER):
    warnings.simplefilter("ignore", po.UnjudgedWarning)
    peers = {OUTLIERTREE: recipes.outlier_tree} if find_spec("outliertree") else {}
    last = json.loads(RESULTS.read_text("utf-8")).get("tables", {})
    tables = {
        name: measure_tables(Path(folder, "tables"), TABLE_METHODS | peers, trial)
        for name, trial in TRIALS.items()
    }
    for name, own in last.items():
        tables[name].setdefault(OUTLIERTREE, own[OUTLIERTREE])
    results = {
        "tables": tables,
        "planted": {
            name: measure(pl.read_parquet(Path(folder, "real", f"{case.table}.parquet")), case)
            for name, case in CASES.items()
        },
        "small_groups": {
            name: {
                str(size): small_groups(rule, size) for size in SMALL_SIZES if size >= rule.min_rows
            }
            for name, rule in SMALL_RULES.items()
        },
    }
    RESULTS.write_text(_compact(json.dumps(results, indent=2)) + "\n", "utf-8")
    render(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
