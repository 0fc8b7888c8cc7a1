"""What must hold of any Parquet file that we write, checked by other programs' readers."""

import operator
import struct
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

SCALARS = {TType.BOOL: "Bool", TType.BYTE: "Byte", TType.I16: "I16", TType.I32: "I32"}
SCALARS |= {TType.I64: "I64", TType.DOUBLE: "Double", TType.STRING: "Binary"}


def parse(content, at=0):
    """The slow twin of our parser: a structure as {number: value}, and where it ends."""
    wire = TCompactProtocol(memory := TMemoryBuffer(content, at))

    def value(kind):
        if kind in SCALARS:
            return getattr(wire, f"read{SCALARS[kind]}")()
        if kind == TType.LIST:
            inner, size = wire.readListBegin()
            found = [value(inner) for _ in range(size)]
            wire.readListEnd()
            return found
        found = {}
        wire.readStructBegin()
        while (field := wire.readFieldBegin())[1] != TType.STOP:
            found[field[2]] = value(field[1])
            wire.readFieldEnd()
        wire.readStructEnd()
        return found

    return value(TType.STRUCT), memory.cstringio_buf.tell()


def footer_start(content):
    return len(content) - 8 - struct.unpack("<I", content[-8:-4])[0]


def footer_of(path):
    content = Path(path).read_bytes()
    return parse(content, footer_start(content))[0]


def with_footer(content, footer):
    return content[: footer_start(content)] + footer + struct.pack("<I", len(footer)) + b"PAR1"


def chunks_of(path):
    """For each row group, each leaf's pages, statistics, indexes and filter, wherever they lie."""
    content = Path(path).read_bytes()
    groups = []
    for group in (group for group in footer_of(path)[4] if group[3]):
        groups.append({})
        for entry in group[1]:
            meta = entry[3]
            start = meta.get(11) or meta[9]
            chunk = {"pages": content[start : start + meta[7]], "codec": meta[4]}
            chunk |= {"statistics": meta.get(12), "sizes": meta.get(16), "data": meta[9] - start}
            if 14 in meta:
                header, end = parse(content, meta[14])
                chunk["bloom filter"] = content[meta[14] : end + header[1]]
            if 6 in entry:
                chunk["column index"] = content[entry[6] : entry[6] + entry[7]]
            if 4 in entry:
                pages = parse(content[entry[4] : entry[4] + entry[5]])[0][1]
                chunk["offset index"] = [(page[1] - start, page[2], page[3]) for page in pages]
            groups[-1][b".".join(meta[3]).decode()] = chunk
    return groups


def check_layout(path):
    """Counts add up, chunks follow one another, and each entry of an index is a page."""
    footer = footer_of(path)
    assert footer[3] == sum(group[3] for group in footer[4])
    for number, (group, chunks) in enumerate(zip(footer[4], chunks_of(path), strict=True)):
        at = group[5]
        for entry in group[1]:
            assert (entry[3].get(11) or entry[3][9]) == at
            at += entry[3][7]
        assert (group[6], group[2]) == (at - group[5], sum(entry[3][6] for entry in group[1]))
        assert group.get(7, number) == number
        for chunk in chunks.values():
            for start, size, first_row in chunk.get("offset index", ()):
                header, end = parse(chunk["pages"], start)
                assert (end + header[3], first_row < group[3]) == (start + size, True)


def check_readers_agree(path, probes):
    """pyarrow, Polars and DuckDB give the same rows, also those that a filter finds by skipping."""
    table, duck = pq.read_table(path, partitioning=None), duckdb.connect(config={"threads": 1})
    scan, rows = pl.scan_parquet(path, hive_partitioning=False), table.to_pylist()
    source = f"from read_parquet('{path}', hive_partitioning = false)"
    assert scan.collect().to_dicts() == rows
    assert pa.table(duck.sql(source)).to_pylist() == rows
    for name, value in probes:
        for sign, test in ("=", operator.eq), (">=", operator.ge):
            known = (row for row in rows if row[name] is not None)
            expected = [row["id"] for row in known if test(row[name], value)]
            filtered = pq.read_table(path, filters=[(name, sign, value)], partitioning=None)
            assert filtered["id"].to_pylist() == expected
            assert scan.filter(test(pl.col(name), value)).collect()["id"].to_list() == expected
            found = duck.execute(f"select id {source} where {name} {sign} ?", [value]).fetchall()
            assert [row[0] for row in found] == expected


def plain_pages(path):
    """All of a file's bytes, followed by those of each page once it is decompressed."""
    codecs = {1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
    found = [Path(path).read_bytes()]
    for chunk in (chunk for group in chunks_of(path) for chunk in group.values()):
        at, pages = 0, chunk["pages"]
        while at < len(pages) and chunk["codec"]:
            header, start = parse(pages, at)
            at, second = start + header[3], header.get(8, {})
            levels = second.get(5, 0) + second.get(6, 0)
            if second.get(7, True) and header[2] > levels:
                codec = pa.Codec(codecs[chunk["codec"]])
                found.append(codec.decompress(pages[start + levels : at], header[2] - levels))
    return b"".join(found)
