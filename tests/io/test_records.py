"""The scanner finds the records and cells that a walk from byte to byte finds.

RECORD_CASES=20000 tries more seeds.
"""

import os
import random

import numpy as np
import pytest

from polars_outliers import OutlierError, read_table
from polars_outliers.io.text import records
from polars_outliers.io.text.records import PlainRecords, Records

CASES = int(os.environ.get("RECORD_CASES", 300))
CELLS = ["", "", " ", "7", "é", "a" * 61, '""', '"b"', '"c{0}d"', '"e""f"', '"g\nh"', '"\r\n"']
ODD_CELLS = ['5" disk', ' "i" ', '"j"k', "\u00a0", "\0", "x^", '"l\rm"']


def walk(data, separator):
    """Give each record's end and its cells' ranges, byte by byte."""
    found, cells, start, at = [], [], 0, 0
    while at < len(data):
        end = next((e for e in (b"\r\r\n", b"\r\n", b"\n", b"\r") if data.startswith(e, at)), None)
        if data[at] == ord('"') and not data[start:at].strip(b" "):
            at = data.index(b'"', at + 1) + 1
            while data.startswith(b'"', at):
                at = data.index(b'"', at + 1) + 1
        elif end or data[at] == ord(separator):
            cells.append((start, at))
            start = at = at + len(end or separator)
            if end:
                found.append((at, cells))
                cells = []
        else:
            at += 1
    return [*found, (at, [*cells, (start, at)])] if cells or start < at else found


def draw_text(draw, separator, widths):
    cells = CELLS + draw.sample(ODD_CELLS, draw.choice([0, 0, 1, 3]))
    ends = draw.choice([["\n"], ["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r\r\n"]])
    lines = [
        separator.join(draw.choices(cells, k=draw.choice(widths))).format(separator)
        + draw.choice(ends)
        for _ in range(draw.randint(1, 30))
    ]
    return ("".join(lines) + draw.choice(["", "z", '"z"'])).encode()


def is_blank(data, cells):
    return not any(data[a:b].decode().replace('"', "").strip(" \0\r\n\u00a0") for a, b in cells)


def test_records_and_cells():
    for seed in range(CASES):
        draw = random.Random(seed)
        data = draw_text(draw, separator := draw.choice(",;\t|"), [1, 2, 3, 3, 4])
        slow, fast = walk(data, separator), Records(data, separator)
        assert fast.edges[1:].tolist() == [end for end, _ in slow], seed
        at = [(i, k) for i, (_, cells) in enumerate(slow) for k in range(len(cells))]
        found = zip(*fast.cells(*np.array(at).T), strict=True)
        assert list(found) == [cell for _, cells in slow for cell in cells], seed
        filled = [i for i, (_, cells) in enumerate(slow) if not is_blank(data, cells)]
        assert fast.filled.tolist() == filled, seed
        long = (i for i, (_, cells) in enumerate(slow) if not is_blank(data, cells[3:]))
        assert fast.first_too_long(3, 3) == next(long, None), seed


def test_plain_records_and_codes():
    cells = ["", "0", "7", "-7", "10", "0.5", '""', '"7"', '"a,""b"', "x" * 70]
    codes = ["007", "+7", "-0", "-07", " 7", '"007"']
    for seed in range(CASES):
        draw = random.Random(seed)
        rows = [draw.choices(cells, k=4) for _ in range(draw.randint(1, 9))]
        odd = {draw.randrange(4) for _ in range(2)}
        for position in odd:
            draw.choice(rows)[position] = draw.choice(codes)
        data = draw.choice(["\n", "\r\n"]).join(map(",".join, rows)).encode()
        data += draw.choice([b"", b"\n"])
        assert Records(data, ",").columns_with_codes() == odd, seed
        found = PlainRecords(data, ",").cells(*np.divmod(np.arange(4 * len(rows)), 4))
        typed = [cell.encode() for row in rows for cell in row]
        assert records.cut(data, *found) == typed, seed


def outcome(path, separator):
    try:
        return read_table(path, separator=separator, header=1, footer=0, text=[*"abc"]).rows()
    except OutlierError as error:
        return str(error)


def test_rows_do_not_depend_on_the_blocks(tmp_path, monkeypatch):
    path = tmp_path / "table.csv"
    for seed in range(CASES // 6):
        draw = random.Random(seed)
        data = draw_text(draw, separator := draw.choice(",;\t|"), [1, 2, 3, 3, 3])
        path.write_bytes(separator.join("abc").encode() + b"\n" + data)
        monkeypatch.setattr(records, "BLOCK_BYTES", draw.choice([5, 64, 150, 2**20]))

        def read(start, stop, data=data):
            cell = data[start:stop].decode().strip(" ")
            is_quoted = cell.startswith('"') and cell.endswith('"')
            return (cell[1:-1].replace('""', '"') if is_quoted else cell).strip() or None

        slow = [cells for _, cells in walk(data, separator) if not is_blank(data, cells)]
        rows = [(*(read(*cell) for cell in cells), *[None] * (3 - len(cells))) for cells in slow]
        found = outcome(path, separator)
        # A stray quote in a record of several lines may have swallowed rows, so that is refused.
        assert found == rows or ("a quotation mark" in found and b'"j"k' in data), seed


@pytest.mark.filterwarnings("ignore::UnicodeWarning")
def test_damaged_bytes_are_read_or_refused(tmp_path, monkeypatch):
    path, outcomes = tmp_path / "table.csv", set()
    for seed in range(CASES // 4):
        draw = random.Random(seed)
        data = bytearray(b"a,b,c\n" + draw_text(draw, ",", [3]))
        for _ in range(3):
            data[draw.randrange(len(data))] = draw.choice(b'",\n\r\0\xff\\')
        path.write_bytes(data[: draw.randint(len(data) // 2, len(data))])
        found = []
        for size in 16, 2**20:
            monkeypatch.setattr(records, "BLOCK_BYTES", size)
            found.append(outcome(path, ","))
        assert found[0] == found[1] or all(isinstance(each, str) for each in found), seed
        assert "can't be read" not in found[0], seed
        outcomes.add(type(found[0]))
    assert outcomes == {list, str}
