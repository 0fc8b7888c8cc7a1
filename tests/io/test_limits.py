"""A small file can't take the machine: it is read in proportion to its size, or refused."""

import gzip
import json
import subprocess
import sys
import zipfile

import pytest
import xlsxwriter

resource = pytest.importorskip("resource")

MEMORY, SECONDS = 600 * 2**20, 60
# Each file is checked in one child process, which ends itself if it passes the cap on memory.
CHILD = f"""
import io, json, os, resource, sys, threading, time, psutil
from contextlib import redirect_stderr, redirect_stdout
from polars_outliers.cli import main
resource.setrlimit(resource.RLIMIT_CPU, ({SECONDS}, {SECONDS}))
def watch():
    while psutil.Process().memory_info().rss < {MEMORY}:
        time.sleep(0.02)
    os._exit(9)
threading.Thread(target=watch, daemon=True).start()
for path in sys.argv[1:]:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as err:
        status = main(["check", path, "--columns", "x"])
    print(json.dumps([status, err.getvalue()]), flush=True)
"""


def lines(make, count):
    return lambda path: path.write_text(
        "".join(f'{{"x": {i % 9}, {make(i)}}}\n' for i in range(count))
    )


def sheet(rows, strings="<si><t>x</t></si>"):
    def save(path):
        with xlsxwriter.Workbook(plain := path.with_suffix(".zip")) as book:
            book.add_worksheet().write(0, 0, "x")
        space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
        data = f'<sheetData><row><c t="s"><v>0</v></c></row>{rows()}</sheetData>'
        parts = {
            "xl/worksheets/sheet1.xml": f"<worksheet {space}>{data}</worksheet>",
            "xl/sharedStrings.xml": f"<sst {space}>{strings}</sst>",
        }
        with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, parts.get(name) or old.read(name))

    return save


ONE = "<c><v>1</v></c>"
LONG = f"<si><t>x</t></si><si><t>{'a' * 32_000}</t></si>"
# How each file is made, and what its refusal says, or None if it is read.
FILES = {
    "deep.jsonl": (lines(lambda _: '"m": ' + '{"a":' * 500 + "1" + "}" * 500, 8), "64 levels"),
    "deep_lists.jsonl": (lines(lambda _: '"m": ' + "[" * 10**5 + "]" * 10**5, 2), "64 levels"),
    "deepest_allowed.jsonl": (lines(lambda _: '"m": ' + '{"a":' * 63 + "1" + "}" * 63, 8), None),
    "brackets_in_text.jsonl": (lines(lambda _: '"m": "\\"' + "[" * 500 + '"', 8), None),
    "nested_keys.jsonl": (lines(lambda i: f'"m": {{"u{i}": 1}}', 30_000), None),
    "listed_keys.jsonl": (
        lines(lambda _: '"m": ' + json.dumps([{f"u{i}": 1} for i in range(30_000)]), 2),
        None,
    ),
    "own_keys.jsonl": (lines(lambda i: f'"u{i}": 1', 30_000), "nearly all empty"),
    "far_cell.xlsx": (
        sheet(lambda: f'<row r="1000000">{"<c/>" * 16_000}{ONE}</row>'),
        "nearly all empty",
    ),
    "far_row.xlsx": (sheet(lambda: f'<row r="4000000000">{ONE}</row>'), "1,048,576 rows"),
    "empty_cells.xlsx": (sheet(lambda: f"<row>{'<c/>' * 5_000_000}</row>"), "XML tags"),
    "shared.xlsx": (sheet(lambda: '<row><c t="s"><v>1</v></c></row>' * 10_000, LONG), "characters"),
    "line.csv.gz": (lambda path: path.write_bytes(gzip.compress(b"1" * 2**25, 1)), "16 MiB"),
    "columns.csv": (lambda path: path.write_text("x," * 20_000 + "x\n"), "20,001 columns"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (save, _) in FILES.items():
        save(folder / name)
    paths = [folder / name for name in FILES]
    child = subprocess.run([sys.executable, "-c", CHILD, *paths], capture_output=True, check=False)
    return dict(zip(FILES, map(json.loads, child.stdout.splitlines()), strict=False))


@pytest.mark.parametrize("name", FILES)
def test_read_or_refused_within_the_caps(outcomes, name):
    status, message = outcomes[name]
    refusal = FILES[name][1]
    assert status == (2 if refusal else 0), message
    assert (refusal or "") in message
