"""A Parquet footer is believed only as far as it agrees with itself and with its file."""

import random
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import OutlierError, read_table
from polars_outliers.io.parquet import footer, structs
from polars_outliers.io.parquet.footer import read_footer
from tests.io.parquet_checks import footer_start, with_footer
from tests.io.test_patch import AWKWARD, mend

VALUES = [10, 11, 12, 13, 50, 11, 12, 10]
CLEAN = "clean a.parquet --columns x --action drop -o out.parquet"


@pytest.fixture
def source(run):
    table = pa.table({"x": VALUES, "name": list("abcdefgh"), "more": [[1, 2]] * 8})
    options = {"write_page_index": True, "bloom_filter_options": {"name": {"ndv": 8}}}
    pq.write_table(table, "a.parquet", row_group_size=5, store_schema=False, **options)
    return Path("a.parquet")


def test_a_total_of_zero_hides_no_rows(run):
    path = AWKWARD / "footer_zero_rows.parquet"
    assert read_table(path).height == 8
    run("clean --columns x --action null -o out.parquet", path)
    assert pl.read_parquet("out.parquet").height == 8


@pytest.mark.parametrize("total", [-1, 0, 5, 7])
@pytest.mark.parametrize("more", ["", "--memory 64MiB"])
@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
def test_nor_does_any_other_that_is_too_small(run, total, more, output):
    for name in "abc":
        pl.DataFrame({"x": VALUES}).write_parquet(f"{name}.pq", row_group_size=5)
    mend(Path("b.pq"), lambda meta: setattr(meta, "num_rows", total))
    run(f"clean *.pq --columns x --action drop -o {output} {more}")
    assert read_table(output)["x"].to_list() == [x for x in VALUES if x != 50] * 3


def first_chunk(**fields):
    return lambda meta: vars(meta.row_groups[0].columns[0].meta_data).update(fields)


def nest(meta):
    group = structs.SchemaElement(name=b"g", num_children=1, repetition_type=0)
    meta.schema[1:1] = [group] * 100_000


DAMAGE = {
    "counts 9 rows": lambda meta: setattr(meta, "num_rows", 9),
    "hold only 5": lambda meta: meta.row_groups.pop(),
    "5 values for 4 rows": lambda meta: setattr(meta.row_groups[0], "num_rows", 4),
    "5 values for 6 rows": lambda meta: setattr(meta.row_groups[0], "num_rows", 6),
    "unlike its schema": lambda meta: meta.row_groups[1].columns.pop(),
    "lacks fields": lambda meta: meta.schema.pop(),
    "make no tree": lambda meta: meta.schema.clear(),
    "nested more than 64": nest,
    "outside the file": first_chunk(total_compressed_size=2**40),
    "lies outside": first_chunk(data_page_offset=-5),
    "a filter outside": first_chunk(bloom_filter_offset=4, bloom_filter_length=2**30),
    "field's type": first_chunk(type=1),
    "lacks codec": first_chunk(codec=None),
    "overlaps": lambda meta: meta.row_groups.extend(meta.row_groups * 50),
    "lists other files": lambda meta: setattr(meta.row_groups[0].columns[0], "file_path", b"b"),
    "is encrypted": lambda meta: setattr(meta, "encryption_algorithm", structs.Empty()),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_footer_that_contradicts_itself_is_refused(run, source, cause):
    mend(source, DAMAGE[cause])
    error = run(CLEAN, status=2).err
    assert "a.parquet" in error
    assert cause in error
    assert list(Path().iterdir()) == [source]


BROKEN = {
    "cut short": lambda content: content[:-3],
    "not Parquet": lambda content: b"PAR",
    "longer than the file": lambda content: content[:-8] + b"\xff\xff\xff\x7fPAR1",
    "encrypted": lambda content: content[:-4] + b"PARE",
    "ends too soon": lambda content: with_footer(content, content[footer_start(content) : -50]),
    "depth": lambda content: with_footer(content, b"\xfc" * 1_000_000),
    "not Thrift": lambda content: with_footer(content, b"\x29\xfc\xff\xff\xff\xff\x07"),
    "lacks name": lambda content: with_footer(content, b"\x29\xfc\x80\x80\x40" + bytes(2**20)),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_so_is_one_that_cannot_be_parsed(run, source, cause):
    source.write_bytes(BROKEN[cause](source.read_bytes()))
    assert cause in run(CLEAN, status=2).err
    assert list(Path().iterdir()) == [source]


def test_and_one_that_is_too_large(run, source, monkeypatch):
    monkeypatch.setattr(footer, "MAX_FOOTER_BYTES", 100)
    assert "the limit is 100" in run(CLEAN, status=2).err


def mutated(draw, content, start):
    changed = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 8])):
        at = draw.randrange(start, len(changed) - 8)
        changed[at] = draw.choice(
            [0, 255, changed[at] ^ 1 << draw.randrange(8), draw.randrange(256)]
        )
    return bytes(changed)


def test_the_parser_gives_a_footer_or_our_error(source):
    draw, content, refused = random.Random(0), source.read_bytes(), 0
    for _ in range(1000):
        source.write_bytes(mutated(draw, content, footer_start(content)))
        try:
            meta = read_footer(source, keep_unknown=True).meta
        except OutlierError:
            refused += 1
        else:
            again = structs.decode(structs.FileMetaData, structs.encode(meta), keep_unknown=True)
            assert structs.encode(again) == structs.encode(meta)
    assert 100 < refused < 900


def test_both_halves_of_thrift_read_alike(shared):
    for path in (shared / "parquet").iterdir():
        content = path.read_bytes()
        data = content[footer_start(content) : -8]
        slow = structs.FileMetaData.read(structs._SlowProtocol(structs.TMemoryBuffer(data)))
        assert structs.encode(slow) == structs.encode(structs.decode(structs.FileMetaData, data))
        slow.is_extended = True
        assert structs.encode(slow) == data or "offset-zero" in path.name, path
