"""Render docs/performance.md from the saved results: `python -m benchmarks.render [RUN.json ...]`.

Each RUN, from pytest's `--benchmark-json`, first replaces the saved rows that it measured. That is
sound because every figure comes from within one row. `--all` prints the figures of every row.
"""

import json
import re
import sys
from pathlib import Path
from string import Template

from benchmarks import wording
from benchmarks.goals import OURS
from benchmarks.table import TABLE, WORKS

HERE = Path(__file__).parent
RESULTS = HERE / "results.json"
DOCS = HERE.parent / "docs"
# The rows that help someone choose, by their places in page.md.
SHOWN = {
    "narrow": r"command\[.*-large-(drop|null)\]|command_files.*",
    "shapes": r"flag_keys.*|flag\[(100|no|10k|500k)_groups\]|flag\[wide\]",
    "rules": r"flag_(rules|auto)\[(100|10k)_groups\]|hampel\[.*|fill_unsorted|trim_groups"
    r"|trim_fit\[.*_C\]|robust_r|robust_r_groups\[small\]|robust_planes|mcd_r\[5\]|mcd_routes",
    "large": r"bounded_.*|dask",
    "startup": r"import|one_shot.*|first_call.*",
}
SHOWN_CASES = r"matrix\[(100_groups|10k_groups|native\w*|other|small)-.*"
# Figures that the matrix has too, or that compare with a slow peer.
UNSHOWN_FIGURES = r"native plan.*|the same, with ours.*|speed-up over (pandas|scikit-learn)"


def rows_of(run):
    """Give the rows of a run that passed, each with the setting that it ran in."""
    if not run["publishable"]:
        sys.exit("A run with BENCH_SCALE=toy or BENCH_PEERS is not published.")
    setting = {"processor": run["machine_info"]["cpu"]["brand_raw"]} | run["setting"]
    found = (benchmark["extra_info"] for benchmark in run["benchmarks"])
    rows = {
        row["row"]: {"seconds": row["seconds"], "notes": row["notes"], "setting": setting}
        for row in found
        if "row" in row
    }
    if unknown := rows.keys() - WORKS.keys():
        sys.exit(f"Add these rows to benchmarks/table.py: {', '.join(sorted(unknown))}")
    return rows


def measured(row):
    return row["seconds"] | row["notes"]


def figures(works, results):
    """Give (work, goal, value) for all that was measured."""
    return [
        (work, goal, value)
        for work in works
        for goal in work.goals
        if work.key in results and (value := goal.value(measured(results[work.key]))) is not None
    ]


def markdown(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def outcome(goal, value):
    figure = wording.figure(goal, value)
    return figure if goal.met(value) else f"**{figure}**"


def section(works, results, unshown=""):
    """Give a line for each piece of work, with its figures."""
    lines = []
    for work in works:
        row = measured(results[work.key]) if work.key in results else {}
        found = [
            f"{goal.label}: {outcome(goal, value)}"
            for _, goal, value in figures([work], results)
            if not re.fullmatch(unshown, goal.label)
        ]
        time = wording.duration(row[OURS]) if OURS in row else ""
        lines.append([work.title, time, "; ".join(found) or "not measured"])
    header = ["Work", "Our time", "Figures"]
    used = [i for i in range(len(header)) if any(line[i] for line in lines)]
    return markdown([header[i] for i in used], [[line[i] for i in used] for line in lines])


def grid(works, results):
    """Give a line for each interface and table, and a column for each verb."""
    verbs, lines, targets = list(dict.fromkeys(work.title for work in works)), {}, {}
    for work, goal, value in figures(works, results):
        lines.setdefault(goal.label, {})[work.title] = outcome(goal, value)
        targets[goal.label] = wording.figure(goal, goal.at_least) if goal.at_least else ""
    cells = (
        [*label.split("; "), *(own.get(v, "") for v in verbs), targets[label]]
        for label, own in lines.items()
    )
    return markdown(["Interface", "Table", *verbs, "Target"], cells)


def processes(works, results):
    """Give a line for each job that whole processes do, with each one's time and peak."""
    lines = []
    for work in (work for work in works if work.key in results):
        row, (speed, *peaks) = measured(results[work.key]), work.goals
        cells = {
            name: [wording.duration(row[name]), f"{wording.number(row[f'MiB, {name}'])} MiB"]
            for name in (OURS, *speed.over)
        }
        if not all(goal.met(goal.value(row)) for goal in peaks):
            cells[OURS][1] = f"**{cells[OURS][1]}**"
        lines.append(
            [work.title, outcome(speed, speed.value(row)), *map(", ".join, cells.values())]
        )
    return markdown(["Job", "Speed-up", "Ours", "A Polars script", "DuckDB"], lines)


def shortfalls(results):
    """Count the targets, and list the missed ones that the matrix doesn't show beside theirs."""
    judged = [figure for figure in figures(WORKS.values(), results) if wording.target(figure[1])]
    missed = [figure for figure in judged if not figure[1].met(figure[2])]
    others = [
        [work.title, goal.label, wording.figure(goal, value), wording.target(goal)]
        for work, goal, value in missed
        if work not in matching(SHOWN_CASES)
    ]
    text = f"Of {len(judged)} measured targets, {len(judged) - len(missed)} are met."
    if absent := len(WORKS.keys() - results.keys()):
        text += f" {absent} of the {len(WORKS)} rows were not measured."
    if others:
        cells = len(missed) - len(others)
        text += f" Of those that are missed, {cells} are cells of the matrix above. The others are:"
        text += "\n\n" + markdown(["Work", "Figure", "Measured", "Target"], others)
    return text


def matching(pattern):
    return [work for key, work in WORKS.items() if re.fullmatch(pattern, key)]


def settings(results):
    """Describe each setting, and name its rows if merged runs differ in theirs."""
    keys = {}
    for key, row in results.items():
        setting = row["setting"]
        versions = ", ".join(f"{name} {number}" for name, number in setting["versions"].items())
        machine = "{processor}, {threads} threads, {memory}, {system}".format(**setting)
        keys.setdefault(f"- {machine}. {versions}.", []).append(f"`{key}`")
    if len(keys) == 1:
        return next(iter(keys))
    return "\n".join(f"{text} Rows: {', '.join(rows)}." for text, rows in keys.items())


def page(results):
    tables = {n: section(matching(keys), results, UNSHOWN_FIGURES) for n, keys in SHOWN.items()}
    return Template((HERE / "page.md").read_text(encoding="utf-8")).substitute(
        tables | {"matrix": grid(matching(SHOWN_CASES), results)},
        flights=processes(TABLE["flights"], results),
        shortfalls=shortfalls(results),
        settings=settings(results),
    )


def main(runs):
    saved = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    if runs == ["--all"]:
        print(section(WORKS.values(), saved))
        return
    for run in runs:
        saved |= rows_of(json.loads(Path(run).read_bytes()))
    results = {key: saved[key] for key in WORKS if key in saved}
    lines = (f"{json.dumps(key)}: {json.dumps(row)}" for key, row in results.items())
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    (DOCS / "performance.md").write_text(page(results), encoding="utf-8")
    print(shortfalls(results))


if __name__ == "__main__":
    main(sys.argv[1:])
