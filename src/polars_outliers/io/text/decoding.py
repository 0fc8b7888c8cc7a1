"""Bytes to text: any text file becomes one in UTF-8, which Polars can scan."""

import codecs
import gzip
import re
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import is_gzipped

RETURN, FEED = b"\r\n"
_BLOCK = 2**18
_ASCII = bytes(range(128))
_TO_SPACES = bytes.maketrans(_ASCII[:64], b" " * 64)  # Later bytes may be half of a character.
_MOST_WORDS = 2**16  # That are remembered, which bounds the memory.
# These codecs pass a byte-order mark through, so that output can repeat it.
_UNICODE = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_MARKS = {"\ufeff".encode(c): c for c in _UNICODE}
# The detector uses the web's names, which stand for Windows' wider versions of these encodings.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950", "windows-874": "cp874"}
_EXPORT = "export its table as Parquet or CSV"
_SIGNATURES = {
    rb".{8}DUCK..\0": f"a DuckDB database: {_EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database: {_EXPORT}",
    rb"\x89HDF\r|CDF[\x01\x02]": f"an HDF5 or NetCDF file: {_EXPORT}",
    rb"Obj\x01|HEADER RECORD\*{7}|<stata_dta>|\$FL[23]@|RD[AX]\d\n": (
        f"a file of another data program: {_EXPORT}"
    ),
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office file: save it as xlsx or CSV",
    rb"%PDF-": "a PDF document",
    rb"PK\x03\x04": "a zip archive: unpack it, or if it is a workbook, end its name with .xlsx",
    rb"\x1f\x8b": "packed with gzip: end its name with .gz",
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf": "compressed: unpack it first",
    rb"PAR1\x15": "Parquet: end its name with .parquet",
    rb"ARROW1\0": "an Arrow file: end its name with .arrow",
}


@dataclass(frozen=True)
class Text:
    """A text file's content in UTF-8, and what it takes to write it back as it was."""

    utf8: Path
    encoding: str = "utf-8"
    has_bom: bool = False
    has_quotes: bool = False
    has_feeds: bool = False
    has_lone_returns: bool = False  # Then a carriage return ends a line too.
    guess: str | None = None  # What to tell the user, if the encoding is the detector's.


def scratch_file(scratch: Path) -> Path:
    """Return a fresh name in the run's temporary folder."""
    return scratch / uuid.uuid4().hex


def decode(path: Path, options: ReadOptions, scratch: Path) -> Text:
    """Make a file's text available. Plain UTF-8 is used where it lies."""
    flag = options.name("encoding")
    try:
        given = _declared(path, options.encoding)
        is_utf8 = given in (None, "utf-8") and _is_utf8(path)
        encoding = "utf-8" if is_utf8 else given or _detect(path)
        utf8 = path
        if not is_utf8 or is_gzipped(path):
            utf8 = scratch_file(scratch)
            with utf8.open("w", encoding="utf-8", newline="") as target:
                target.writelines(codecs.iterdecode(_blocks(path), encoding))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise OutlierError(f"{path} is not a whole gzip file: {error}") from None
    except UnicodeError as error:
        raise OutlierError(f"{path}: {error}. Name its encoding with {flag}") from None
    text = replace(_survey(path, utf8, options, bool(given)), encoding=encoding)
    if given or encoding == "utf-8":
        return text
    first = next(block for block in _blocks(utf8) if not block.isascii()).decode(errors="ignore")
    word = "".join(re.findall(r"\w{0,20}[^\0-\x7f]\w{0,20}", first)[:1])
    guess = f"{encoding} (a guess: if {word!r} is garbled, name the encoding with {flag})"
    return replace(text, guess=guess)


def _blocks(path: Path) -> Iterator[bytes]:
    unbroken = 0
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        while block := file.read(_BLOCK):
            end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            unbroken = unbroken + len(block) if end < 0 else len(block) - end - 1
            if unbroken > limits.MAX_LINE_BYTES:
                limit = limits.MAX_LINE_BYTES // 2**20
                raise OutlierError(f"{path} has a line over the limit of {limit} MiB")
            yield block


def _declared(path: Path, named: str | None) -> str | None:
    """Return the codec that the user names, or else that of the file's byte-order mark."""
    start = next(_blocks(path), b"")
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise OutlierError(f"{path} is not text, but {kind}")
    marked = next((codec for mark, codec in _MARKS.items() if start.startswith(mark)), None)
    name = named and codecs.lookup(named).name
    if name in ("utf-16", "utf-32"):
        return marked or name + ("-be" if start[:1] == b"\0" else "-le")
    return "utf-8" if name in ("ascii", "utf-8-sig") else name or marked


def _is_utf8(path: Path) -> bool:
    """Tell whether there is nothing to guess. The detector would agree, at 1% of the speed."""
    try:
        return all(codecs.iterdecode(_blocks(path), "utf-8"))
    except UnicodeDecodeError:
        return False


def _detect(path: Path) -> str:
    from chardetng_py import EncodingDetector

    detector = EncodingDetector()
    # Each set of letters counts once: a £ or µ in every row would add up to Japanese or Chinese.
    rest, seen = b"", set[bytes]()
    for block in chain(_blocks(path), [b" "]):
        *words, rest = (rest + block).translate(_TO_SPACES).split(b" ")
        for word in dict.fromkeys(words):
            if (letters := word.translate(None, _ASCII)) and letters not in seen:
                seen.update([letters] if len(seen) < _MOST_WORDS else [])
                detector.feed(word + b" ", last=False)
    # Without the hint of a Western country, a lone £ or µ is taken for Czech or Chinese.
    name = detector.guess(tld=b"uk", allow_utf8=False)
    return codecs.lookup(_CODECS.get(name, name)).name


def _survey(path: Path, utf8: Path, options: ReadOptions, is_declared: bool) -> Text:
    has_quotes = has_feeds = has_lone_returns = False
    last = b""
    for block in _blocks(utf8):
        if not last and not is_declared and 10 * block.count(0) > len(block):
            raise OutlierError(
                f"{path} doesn't look like text. Name its format with {options.name('format')}, "
                f"or if it is UTF-16 pass {options.mend('encoding', 'utf-16')}"
            )
        has_quotes, has_feeds = has_quotes or b'"' in block, has_feeds or FEED in block
        if not has_lone_returns and (RETURN in block or last == b"\r"):
            codes = np.frombuffer(last + block, np.uint8)
            after = codes[1:].take(np.flatnonzero(codes[:-1] == RETURN))
            has_lone_returns = bool(((after != RETURN) & (after != FEED)).any())
        last = block[-1:]
    has_bom = next(_blocks(utf8), b"").startswith(codecs.BOM_UTF8)
    return Text(utf8, "utf-8", has_bom, has_quotes, has_feeds, has_lone_returns)
