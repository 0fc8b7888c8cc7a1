"""Render docs/performance.md from the saved results: `python -m benchmarks.render [RUN.json ...]`.

Each RUN, from pytest's `--benchmark-json`, first replaces the saved rows that it measured. That is
sound because every figure comes from within one row. `--all` prints the figures of every row.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from string import Template

from benchmarks import wording
from benchmarks.goals import FIXED, OURS
from benchmarks.table import WORKS

HERE = Path(__file__).parent
RESULTS = HERE / "results.json"
DOCS = HERE.parent / "docs"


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


def markdown(header, lines):
    """Lay out a table, without its empty columns."""
    used = [i for i in range(len(header)) if any(line[i] for line in lines)]
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(row[i] for i in used)} |" for row in rows)


class Tables:
    """Tables of the rows whose keys match a pattern. It notes which figures they have shown."""

    def __init__(self, results):
        self.rows = {key: measured(row) for key, row in results.items()}
        self.shown = set()

    def works(self, keys):
        return [WORKS[key] for key in WORKS if key in self.rows and re.fullmatch(keys, key)]

    def value(self, work, goal):
        return goal.value(self.rows[work.key])

    def goals(self, work):
        return [goal for goal in work.goals if self.value(work, goal) is not None]

    def cell(self, work, goal):
        """Give a figure. One that misses its target is bold, with the target in brackets."""
        if (value := self.value(work, goal)) is None:
            return ""
        self.shown.add((work.key, goal))
        figure = wording.figure(goal, value)
        return figure if goal.met(value) else f"**{figure}** ({bound(goal)})"

    def time(self, work, name=OURS):
        row = self.rows[work.key]
        return wording.duration(row[name]) if name in row else ""

    def processes(self, keys):
        """Give a line for each job that whole processes do, with each one's time and peak."""
        lines = []
        for work in self.works(keys):
            row, (speed, peak, *_) = self.rows[work.key], work.goals
            ours = f"{self.time(work)}, {self.cell(work, peak)}"
            peers = [
                f"{self.time(work, name)}, {wording.number(row[f'MiB, {name}'])} MiB"
                for name in speed.over
            ]
            lines.append([work.title, self.cell(work, speed), ours, *peers])
        return markdown(["Job", "Speed-up", "Ours", "A Polars script", "DuckDB"], lines)

    def speed_ups(self, keys, name_peers=False):
        """Give a line for each work, whose first figure is a speed-up."""
        lines = []
        for work in self.works(keys):
            speed = work.goals[0]
            peer = speed.label.removeprefix("speed-up over ") if name_peers else ""
            times = self.time(work), self.time(work, FIXED)
            lines.append([work.title, self.cell(work, speed), peer, *times])
        return markdown(["Work", "Speed-up", "Over", "Our time", "Fixed cost"], lines)

    def across(self, keys):
        """Give a line for each work, and a column for each figure that they share."""
        works = self.works(keys)
        names = [goal.label.rpartition(", ")[0] for work in works[:1] for goal in work.goals]
        lines = [[work.title, *(self.cell(work, goal) for goal in work.goals)] for work in works]
        return markdown(["Work", *names], lines)

    def grid(self, keys):
        """Give a line for each interface and table of the matrix, and a column for each verb."""
        works, lines = self.works(keys), defaultdict(dict)
        for work in works:
            for goal in self.goals(work):
                lines[goal.label][work.title] = self.cell(work, goal)
        verbs = list(dict.fromkeys(work.title for work in works))
        cells = [
            [*label.split("; "), *(own.get(verb, "") for verb in verbs)]
            for label, own in lines.items()
        ]
        return markdown(["Interface", "Table", *verbs], cells)

    def listing(self, keys):
        """Give a line for each work, with all its figures."""
        lines = []
        for work in self.works(keys):
            found = (f"{goal.label}: {self.cell(work, goal)}" for goal in self.goals(work))
            lines.append([work.title, self.time(work), "; ".join(found)])
        return markdown(["Work", "Our time", "Figures"], lines)

    def misses(self):
        """Count the targets, and list the missed ones that no table has shown yet."""
        targets = [(w, g) for w in self.works(".*") for g in self.goals(w) if wording.target(g)]
        missed = [(work, goal) for work, goal in targets if not goal.met(self.value(work, goal))]
        others = [(work, goal) for work, goal in missed if (work.key, goal) not in self.shown]
        text = f"Of {len(targets)} measured targets, {len(missed)} are missed."
        if absent := len(WORKS.keys() - self.rows.keys()):
            text += f" {absent} of the {len(WORKS)} rows were not measured."
        if bold := len(missed) - len(others):
            text += f" {bold} of the misses are in bold above."
        lines = defaultdict(list)
        for work, goal in others:
            figure = f"{wording.figure(goal, self.value(work, goal))} ({bound(goal)})"
            if work.key.startswith("matrix"):  # Its verbs share a line, as in the grid.
                lines[goal.label, "speed-up"].append(f"{work.title} {figure}")
            else:
                lines[work.title, goal.label].append(figure)
        if lines:
            cells = [[*names, ", ".join(figures)] for names, figures in lines.items()]
            text += "\n\n" + markdown(["Work", "Figure", "Measured (target)"], cells)
        return text


def bound(goal):
    return wording.figure(goal, goal.at_most if goal.at_least is None else goal.at_least)


def settings(results):
    """Describe the machine and the versions. If merged runs differ in them, name the odd rows."""
    runs = []
    for key, row in results.items():
        machine = "{processor}, {threads} threads, {memory}, {system}".format(**row["setting"])
        versions = row["setting"]["versions"]
        for other, known, keys in runs:
            # A run without R's rows has no version of robustbase, and is the same setting.
            if other == machine and all(known.get(name, v) == v for name, v in versions.items()):
                known.update(versions)
                keys.append(f"`{key}`")
                break
        else:
            runs.append((machine, dict(versions), [f"`{key}`"]))
    runs.sort(key=lambda run: -len(run[2]))
    return "\n\n".join(
        (f"For {', '.join(keys)}: " if position else "")
        + f"{machine}. {', '.join(f'{name} {number}' for name, number in versions.items())}."
        for position, (machine, versions, keys) in enumerate(runs)
    )


def page(results):
    """Fill in page.md with the rows that help someone choose, and then with the other misses."""
    tables = Tables(results)
    return Template((HERE / "page.md").read_text(encoding="utf-8")).substitute(
        flights=tables.processes(r"flights\[.*"),
        narrow=tables.speed_ups(r"command\[.*-large-(drop|null)\]"),
        shapes=tables.speed_ups(r"flag_keys.*|flag\[((100|no|10k|500k)_groups|wide)\]"),
        matrix=tables.grid(r"matrix\[(100_groups|native)-.*"),
        rules=tables.speed_ups(
            r"flag_auto\[100_groups\]|hampel\[.*|trim_groups|trim_fit\[.*_C\]"
            r"|robust_r|robust_r_groups\[small\]|mcd_r\[5\]",
            name_peers=True,
        ),
        costs=tables.across(r"flag_rules.*"),
        large=tables.listing(r"bounded_.*|dask"),
        scripts=tables.speed_ups(r"one_shot.*"),
        first_calls=tables.listing(r"import|first_call.*"),
        misses=tables.misses(),  # After the tables, since it leaves out what they show.
        settings=settings(results),
    )


def main(runs):
    saved = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    if runs == ["--all"]:
        print(Tables(saved).listing(".*"))
        return
    for run in runs:
        saved |= rows_of(json.loads(Path(run).read_bytes()))
    results = {key: saved[key] for key in WORKS if key in saved}
    lines = (f"{json.dumps(key)}: {json.dumps(row)}" for key, row in results.items())
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    (DOCS / "performance.md").write_text(page(results), encoding="utf-8")
    print(Tables(results).misses())


if __name__ == "__main__":
    main(sys.argv[1:])
