# One test is one row of docs/performance.md, and its name is the row's key in table.py, which
# holds the title, the peers and the targets. A test only measures, through the `row` fixture:
#
#     row.race(ours, {"peer": theirs}, same=check, read=bare_read)    times, answers compared
#     row.note(peak=...)                                              any other figure
#
# Tests assert answers and never times. Sizes go through `data.size`, for BENCH_SCALE=toy.
# BENCH_PEERS=<regex> runs only the peers that match. Neither kind of run reaches the page.

import tempfile
from pathlib import Path

import pytest

from benchmarks import wording
from benchmarks.data import TOY
from benchmarks.probes import load_kernels
from benchmarks.row import ONLY_PEERS, Row
from benchmarks.setting import describe_setting
from benchmarks.table import work_for

_ROWS = pytest.StashKey[list[Row]]()
_FAILED = pytest.StashKey[bool]()


@pytest.fixture
def row(benchmark, request):
    load_kernels()
    row = Row(benchmark, work_for(request.node.name.removeprefix("test_")))
    yield row
    if not request.node.stash.get(_FAILED, False):
        benchmark.extra_info.update(row=row.work.key, seconds=row.seconds, notes=row.notes)
        request.config.stash.setdefault(_ROWS, []).append(row)


@pytest.fixture(scope="session")
def scratch():
    """A folder for big files. Pytest's own temporary folders outlive the run."""
    with tempfile.TemporaryDirectory(prefix="polars-outliers-bench-") as folder:
        yield Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    # A row with a wrong answer must not publish its time.
    report = yield
    if not report.passed:
        item.stash[_FAILED] = True
    return report


def pytest_benchmark_update_json(output_json):
    output_json["setting"] = describe_setting()
    output_json["publishable"] = not TOY and not ONLY_PEERS


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash.get(_ROWS, [])
    if rows:
        terminalreporter.section("toy size: the figures mean nothing" if TOY else "figures")
    for row in rows:
        terminalreporter.line(row.work.key, bold=True)
        for goal in row.work.goals:
            if (value := goal.value(row.measured)) is not None:
                target, verdict = wording.target(goal), wording.verdict(goal, value)
                figure = wording.figure(goal, value)
                line = f"  {goal.label:<52}{figure:>17}   {target:<25}{verdict}"
                terminalreporter.line(line.rstrip(), red=not goal.met(value))
        if reads := wording.reads(row.measured):
            terminalreporter.line(f"  {'time against one bare read':<52}{reads:>17}")
        terminalreporter.line(f"    {wording.measurements(row.seconds, row.notes)}")
