"""Every piece of work, with its peers and its targets."""

from typing import NamedTuple

from benchmarks import matrix
from benchmarks.goals import FIXED, OURS, Goal, amount, faster, ratio, within, work
from benchmarks.peers.auto import AUTO_PLANS
from benchmarks.peers.fences import ENGINES, PEERS, POLARS_PLANS

NATIVE = {engine: f"ours, native plan ({engine})" for engine in ENGINES}
WINDOW_SHAPES = ("10-minute span", "10,000 groups", "shuffled", "shuffled groups", "window 10,001")
PATTERNS = ("sorted", "reversed", "constant", "few-valued", "periodic")
FLAG_PATTERNS = (*PATTERNS, "two clusters", "mostly zero")
FORMS = ("Float32", "Decimal", "Datetime", "50 chunks", "sorted keys", "Categorical keys")
ONE_SHOT_MILLIONS = (1, 10, 30, 100)
RULE_NAMES = ("IQR, log", "MAD", "MAD, log", "ZScore", "Percentile", "AdjustedIQR")

# By table and action: the title, and the least speed-up.
FLIGHTS = {
    "parquet-null": ("Parquet, `null`", 3),
    "parquet-cap": ("Parquet, `cap`", 3),
    "parquet-expected": ("Parquet, `expected`", 3),
    "wide-null": ("Parquet of 60 columns, `null`", 5),
    "pyarrow-null": ("Parquet as pyarrow saves it, `null`", 3),
    "parquet-drop": ("Parquet, `drop`", 1.1),
    "pyarrow-drop": ("Parquet as pyarrow saves it, `drop`", 1.1),
    "csv-null": ("CSV, `null`", 2),
    "csv-drop": ("CSV, `drop`", 2),
    "quoted_csv-cap": ("CSV with quoted text, `cap`", 2),
    "parquet-check": ("`check` on Parquet", 1.2),
    "csv-check": ("`check` on CSV", 1.2),
    "lazy-drop": ('`po.clean(scan, action="drop")`, then `sink_parquet`', 1),
}


class Keyed(NamedTuple):
    """Some columns of flights by some keys, and the least speed-up."""

    title: str
    by: tuple[str, ...]
    width: int
    at_least: float
    rows: int = 5_000_000


_ROUTE = ("carrier", "dest")
KEYED = {
    "two_texts": Keyed("two columns by carrier and dest", _ROUTE, 2, 5),
    "tailnum": Keyed("two columns by tailnum", ("tailnum",), 2, 5),
    "hours": Keyed("one column by origin and time_hour", ("origin", "time_hour"), 1, 4),
    "uuids": Keyed("one column by 80,000 UUIDs", ("uuid",), 1, 4),
    "sparse": Keyed("one column by 800,000 sparse 64-bit keys", ("sparse",), 1, 2),
    "300k_rows": Keyed("300,000 rows by carrier and dest", _ROUTE, 2, 2.5, 300_000),
    "50k_rows": Keyed("50,000 rows by carrier and dest", _ROUTE, 2, 1, 50_000),
}


_FIXED = amount("fixed cost", FIXED, "s")


def _keyed(key, case):
    speed = faster("the best Polars plan", case.at_least, POLARS_PLANS)
    return work(f"flag_keys[{key}]", f"`flag` on flights, {case.title}", speed, _FIXED)


def _flights(key, title, at_least):
    """The command stays within 1 GB, and a lazy verb near the script that sinks as it does."""
    peak = amount("our peak", f"MiB, {OURS}", "MiB", None if "lazy" in key else 954)
    against = ratio("our peak against the script's", f"MiB, {OURS}", "MiB, a script", 1.2)
    speed = faster("the faster peer", at_least, ["a script", "DuckDB"])
    return work(f"flights[{key}]", title, speed, peak, *[against] * ("lazy" in key))


def _flag(key, title, at_least=5, native=1.15, pandas=None):
    label = "native plan's time against the best Polars plan"
    return work(
        f"flag[{key}]",
        title,
        faster("the fastest peer", at_least, PEERS),
        _FIXED,
        *([faster("pandas", pandas)] if pandas else []),
        Goal(label, tuple(NATIVE.values()), tuple(POLARS_PLANS), at_most=native),
        Goal("the same, with ours on the default engine", (NATIVE["streaming"],), (*POLARS_PLANS,)),
    )


def _trim(key, title, numpy):
    goals = faster("tuned NumPy", numpy), faster("scikit-learn", 25)
    return work(f"trim_fit[{key}]", f"`trim_fit`, {title}", *goals)


def _robust_groups(key, title, goal=None):
    speed = faster("a loop of ltsReg", goal, ["ltsReg"])
    return work(f"robust_r_groups[{key}]", f"`RobustFit`, {title}", speed)


def _fill(action, theirs):
    return work(
        f"fill[{action}]",
        f'`clean(action="{action}")`, 2M rows, 10,000 groups',
        faster(f"our `null`, then Polars' `{theirs}`", 1, ["our null, then Polars"]),
        faster(f"Polars' `{theirs}` alone, without judging", peers=["Polars' fill alone"]),
    )


def _patterns(key, title, names=PATTERNS):
    goals = [ratio(f"{name}, time against random", name, OURS, at_most=2) for name in names]
    return work(key, title, *goals)


def _rules(key, title):
    goals = [
        ratio(f"{n}, time against IQR", n, OURS, 1.3 if n == "IQR, log" else None)
        for n in RULE_NAMES
    ]
    return work(f"flag_rules[{key}]", f"`flag`, 5M x 4, {title}", *goals)


def _auto(key, title):
    goals = faster("the best Polars plan", 5, AUTO_PLANS), within("IQR", 2)
    return work(f"flag_auto[{key}]", f"`flag` by `Auto`, 5M x 4, {title}", *goals)


def _growth(key, title):
    return work(f"growth[{key}]", title, within("a tenth of the rows", 12))


def _threads(key, title, at_least=1.7):
    return work(
        f"threads[{key}]",
        title,
        ratio("two threads against one", "seconds on 1", "seconds on 2", at_least=at_least),
        amount("share of the work during which the other thread waits", "serial share", "%"),
        amount("cores busy with `POLARS_MAX_THREADS=1`", "cores busy on 1", "cores", 1.1),
    )


def _memory(key, title, at_most):
    return work(
        f"memory[{key}]", title, amount("peak extra memory", "bytes a row", "bytes a row", at_most)
    )


def _first_call(key, rows="1,000", at_most=12):
    return work(
        f"first_call[{key}]",
        f"`{key}` on {rows} rows in a new process",
        amount("the first time ever, compiling", "seconds uncached", "s", at_most),
        amount("later, from the cache", "seconds cached", "s", 2),
    )


def _crossover(key, title):
    return [
        work(
            f"crossover_{state}[{key}]",
            f"{title}, numba {words}",
            amount("the kernel beats the native plan from", "crossover", "values"),
            amount("the kernel is ahead at the smallest size tried", "ahead at", "values"),
            amount("the kernel is behind at the largest size tried", "behind at", "values"),
        )
        for state, words in (("warm", "loaded"), ("cold", "not yet loaded"))
    ]


def _command(key, format, large, at_least):
    extras = ratio("time with `--changes` and guards", "with --changes and guards", OURS, 1.2)
    return [
        work(
            f"command[{key}-{scale}-{action}]",
            f"`clean --action {action}` as a process, {rows} rows of {format}",
            faster("a script", at_least if scale == "large" else None),
            *[extras] * ((scale, action) == ("large", "drop")),
        )
        for scale, rows in (("large", large), ("small", "2,000"))
        for action in ("drop", "cap", "null")
    ]


def _plot(key, title):
    goals = within("`outliers` alone", peers=["po.outliers"]), amount("size", "size", "bytes", 2e6)
    return work(f"plot_{key}", title, *goals)


TABLE = {
    "flights": [_flights(key, *each) for key, each in FLIGHTS.items()],
    "matrix": [*matrix.works(), *matrix.fills(), *matrix.widths()],
    "fences": [
        *(_keyed(key, case) for key, case in KEYED.items()),
        _flag("100_groups", "`flag`, 100 groups", 7.5, pandas=5),
        _flag("heavy_tails", "`flag`, 100 groups, 3.6% outliers"),
        _flag("no_groups", "`flag`, no groups", 3),
        _flag("10k_groups", "`flag`, 10,000 groups", 5, pandas=5),
        _flag("500k_groups", "`flag`, 500,000 groups", 3.5, native=1.5),
        _flag("text_keys", "`flag`, 100 groups, text keys"),
        _flag("two_keys", "`flag`, 100 groups, two keys"),
        _flag("zipf", "`flag`, 10,000 Zipf-sized groups", 4),
        _flag("nulls", "`flag`, 100 groups, 10% nulls"),
        _flag("integers", "`flag`, 100 groups, Int64 columns", 3),
        _flag("wide", "`flag`, 100 groups, 200,000 rows x 500 columns", 3),
        work(
            "flag_forms",
            "`flag`, 5M x 4, 100 groups",
            *(ratio(f"{form}, time against the plain table", form, OURS) for form in FORMS),
        ),
        _rules("100_groups", "100 groups"),
        _rules("10k_groups", "10,000 groups"),
        _auto("no_groups", "no groups"),
        _auto("100_groups", "100 groups"),
        _auto("10k_groups", "10,000 groups"),
        _auto("500k_groups", "500,000 groups"),
        work(
            "medcouple",
            "`AdjustedIQR` fences, 1M values",
            within("one NumPy sort", 10),
            within("one Polars sort", 10),
        ),
    ],
    "trimming": [
        _trim("5Mx1", "5M x 1", 6),
        _trim("5Mx8_C", "5M x 8, C order", 6),
        _trim("5Mx8_F", "5M x 8, Fortran order", 6),
        _trim("1Mx32_C", "1M x 32, C order", 3),
        _trim("1Mx32_F", "1M x 32, Fortran order", 3),
        work(
            "trim_groups",
            "`TrimFit(rounds=1)`, 2M rows, 20,000 groups, 2 predictors",
            faster("polars-ds", 12, [f"polars-ds ({engine})" for engine in ENGINES]),
        ),
    ],
    "robust": [
        work(
            "robust_sklearn",
            "`robust_fit`, 1M x 8",
            faster("RANSACRegressor", 2),
            ratio("coefficient error against RANSAC's", "our error", "RANSACRegressor error", 1),
            faster("HuberRegressor"),
            ratio("coefficient error against Huber's", "our error", "HuberRegressor error"),
        ),
        work("robust_r", "`robust_fit`, 100,000 x 8", faster("ltsReg", 20)),
        _robust_groups("small", "2,000 groups of 100 rows, 2 predictors", 70),
        _robust_groups("5_predictors", "200 groups of 100 rows, 5 predictors"),
        _robust_groups("20_predictors", "20 groups of 400 rows, 20 predictors"),
        _robust_groups("uneven", "300 groups of 200 to 50,000 rows, 2 predictors"),
        work("mcd_r[5]", "`robust_cov`, 100,000 x 5", faster("covMcd", 5)),
        work("mcd_sklearn", "`robust_cov`, 100,000 x 5", faster("MinCovDet", 200)),
        work("mcd_r[30]", "`robust_cov`, 100,000 x 30", faster("covMcd")),
        *(
            work(
                f"mcd_r_groups[{groups}]",
                f"`MCD`, {groups:,} groups of 100 x 3, with cells blamed",
                faster("a loop of covMcd", 30, ["covMcd"]),
            )
            for groups in (100, 1000)
        ),
        work("mcd_routes", "`MCD`, 5M flights x 3, by route", amount("time", OURS, "s")),
        work("robust_planes", "`RobustFit`, 5M flights by tailnum", amount("time", OURS, "s")),
        work("mcd_large", "`robust_cov`, 10M x 8", amount("time", OURS, "s")),
        *(
            work(f"esd[{each}]", f"`ESD`, 2M x 4, groups of {each:,}", within("ZScore", 3))
            for each in (10, 100, 1000)
        ),
        work("esd_growth", "`ESD`, one group of 5M", within("a tenth of the rows", 15)),
    ],
    "windows": [
        work("hampel[11]", "`flag` with `Hampel(11)`, 2M rows", faster("bottleneck and NumPy", 4)),
        work("hampel[101]", "The same with `Hampel(101)`", faster("bottleneck and NumPy", 10)),
        work(
            "hampel_shapes",
            "`Hampel` on other shapes, time against 11 sorted rows",
            *(ratio(name, name, OURS) for name in WINDOW_SHAPES),
            ratio("`log=True`", "log", OURS, at_most=1.3),
        ),
        _fill("previous", "forward_fill"),
        _fill("interpolate", "interpolate"),
        work(
            "fill_unsorted",
            '`clean(action="interpolate")`, 5M unsorted flights by route',
            faster("our `null`, then Polars' `forward_fill`", 1, ["our null, then Polars"]),
        ),
    ],
    "patterns": [
        _patterns("patterns_flag[grouped]", "`flag`, 100 groups", FLAG_PATTERNS),
        _patterns("patterns_flag[ungrouped]", "`flag`, no groups", FLAG_PATTERNS),
        _patterns("patterns_trim", "`trim_fit`, 5M x 1"),
    ],
    "scaling": [
        _growth("flag", "`flag`, 10M x 8"),
        _growth("trim_fit", "`trim_fit`, 10M x 8"),
        _growth("robust_fit", "`robust_fit`, 10M x 8"),
        _threads("flag", "`flag`, 5M x 8"),
        _threads("flag_10k_groups", "`flag`, 5M x 8, 10,000 groups"),
        _threads("flag_one_column", "`flag`, 40M x 1, no groups"),
        _threads("trim_fit", "`trim_fit`, 5M x 8"),
        _threads("robust_fit", "`robust_fit`, 5M x 8"),
        work(
            "memory[flag]",
            "`flag`, 5M x 8",
            ratio("peak extra memory against the input", "bytes a row", "input bytes a row", 0.35),
        ),
        *(
            work(
                f"verb_memory[{kind}]",
                f"5M x 8, {kind}: peak extra memory beside the result, against the checked columns",
                *(amount(f"`{verb}`", verb, "x", 0.5) for verb in matrix.VERBS[1:]),
            )
            for kind in ("eager", "lazy")
        ),
        _memory("trim_fit", "`trim_fit`, 5M x 8, C order", 24),
        _memory("trim_fit_F", "`trim_fit`, 5M x 8, Fortran order", 24),
        _memory("robust_fit", "`robust_fit`, 5M x 8", 32),
        _memory("robust_cov", "`robust_cov`, 5M x 8", 32),
        _memory("mcd", "`flag` with `MCD`, 5M x 8, 100 groups", 32),
    ],
    "large": [
        work(
            "bounded_memory",
            '`fit(memory="512MiB")`, then `clean` to Parquet',
            amount("peak of the process, 200M rows", "MiB at 200M", "MiB", 1024),
            amount("difference from the peak at 20M rows", "percent apart", "%", 25),
        ),
        work(
            "bounded_speed",
            '`fit(memory="512MiB")`, 50M rows',
            faster("Polars' exact `group_by`", 2, [f"Polars ({engine})" for engine in ENGINES]),
        ),
        work(
            "apply_to_scan",
            "A saved model's `clean`, from a scan to Parquet, 50M rows",
            amount("peak of the process", "MiB", "MiB", 1024),
        ),
        work("dask", "`dask.fit`, 50M rows, two single-thread workers", faster("one worker", 1.6)),
    ],
    "files": [
        work("read_csv[clean]", "`read_table`, a clean CSV", within("Polars")),
        work("read_csv[decimal_commas]", "`read_table`, decimal commas", within("Polars")),
        work("read_csv_from_r", "`read_table`, quoted text and `NA`", within("Polars")),
        work("clean_csv", "The `clean` command, CSV to CSV", within("Polars")),
        *_command("parquet", "Parquet", "20M", 1.2),
        *_command("csv", "CSV", "6M", 1),
        work(
            "command_accept",
            "`clean --accept` with 100,000 values, 20M rows of Parquet",
            within("none accepted", 1.1),
        ),
        *(
            work(
                f"command_files[{output}]",
                f"`clean` as a process, 5M rows in 1,000 Parquet files, to one {output}",
                within("one file", 2),
            )
            for output in ("file", "folder")
        ),
        *(
            work(
                f"drift[{key}]", f"`clean --max-drift` by a model, {title}", within("no guard", 1.5)
            )
            for key, title in {
                "parquet": "10M rows of Parquet",
                "csv": "3M rows of CSV",
                "memory": "10M rows of Parquet, `--memory 256MiB`",
                "line": "`RobustFit`, 5M rows of Parquet",
                "line-memory": "the same, `--memory 256MiB`",
                "window": "`Hampel`, 5M rows of Parquet",
            }.items()
        ),
    ],
    "plots": [
        _plot("box", "`plot.box`"),
        _plot("box_groups", "`plot.box`, 10,000 groups"),
        _plot("scatter", "`plot.scatter`"),
        _plot("fit", "`plot.fit` with `RobustFit`"),
        _plot("series", "`plot.series`"),
        _plot("report", "The HTML report, 10,000 groups"),
    ],
    "startup": [
        work(
            "import",
            "`import polars_outliers`",
            amount("time added to Polars' own", "seconds added", "s", 0.15),
        ),
        work(
            "small_job",
            "`flag` on 1,000 rows in a new process, which never loads numba",
            amount("import and call", "seconds", "s"),
        ),
        *(
            work(
                f"one_shot[{millions}]",
                f"A script that reads {millions}M values, flags them and ends",
                faster("the same by hand", peers=[f"by hand ({engine})" for engine in ENGINES]),
            )
            for millions in ONE_SHOT_MILLIONS
        ),
        _first_call("flag", "1M", 5),
        _first_call("trim_fit"),
        _first_call("robust_fit"),
    ],
    "crossover": [
        *_crossover("grouped", "`flag`, 8 columns, 100 groups"),
        *_crossover("ungrouped", "`flag`, 1 column, no groups"),
    ],
}

WORKS = {entry.key: entry for section in TABLE.values() for entry in section}


def work_for(key):
    """Give a test's entry. One that has none yet prints its bare measurements."""
    return WORKS.get(key) or work(key, key)
