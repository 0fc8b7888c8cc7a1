"""Bytes to text: any text file becomes one in UTF-8, which Polars can scan."""

import codecs
import gzip
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import is_gzipped

_BLOCK_BYTES = 2**18
_SNIFFED_BYTES = 2**14
# Encodings that may spell a letter in two ways, as cp932 spells one with FB FC or EE E0.
_AMBIGUOUS = ("cp", "big5", "euc", "shift_jis", "gb", "johab", "mac")
# Digits and punctuation become spaces. Later bytes may be half of a character.
_TO_SPACES = bytes.maketrans(bytes(range(64)), b" " * 64)
_ENOUGH_WORDS = 2000
# These codecs pass a byte-order mark through, so that output can repeat it.
_UNICODE = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_MARKS = {"\ufeff".encode(c): c for c in _UNICODE}
# What spreadsheets save, and a few from Unix. Each rarer one would add wrong guesses.
_GUESSED = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp874", "cp866", "koi8-r"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
_WINDOWS = {"big5hkscs": "cp950"}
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


T = TypeVar("T")


@dataclass(frozen=True)
class Text:
    """A text file's content in UTF-8, and what it takes to write it back as it was."""

    path: Path
    utf8: Path
    size_bytes: int  # In UTF-8.
    encoding: str = "utf-8"
    has_bom: bool = False
    encodes_back: bool = True  # Encoding the text gives the file's own bytes.
    ends_at_returns: bool = True  # A lone carriage return ends a line too.
    guess: str | None = None  # What to tell the user, if the encoding is a guess.

    @property
    def start(self) -> int:
        """The offset of the first character."""
        return len(codecs.BOM_UTF8) * self.has_bom

    def read(self, start: int, stop: int) -> bytes:
        """Give a range of the bytes."""
        with self.utf8.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


def scratch_file(scratch: Path) -> Path:
    """Return a fresh name in the run's temporary folder."""
    return scratch / uuid.uuid4().hex


def open_bytes(path: Path) -> BinaryIO:
    """Open a file, unpacking it if it is gzipped."""
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")


def read_text(path: Path, options: ReadOptions, scratch: Path, read: Callable[[Text], T]) -> T:
    """Give a file's text to a reader, which must decode all of it.

    Plain UTF-8 is used where it lies, and so is proven in the reader's own pass. If that fails,
    the reader is called again.
    """
    flag = options.name("encoding")
    try:
        if given := _declared(path, options):
            return read(_as_utf8(path, given, scratch))
        with suppress(UnicodeDecodeError):
            return read(_as_utf8(path, "utf-8", scratch))
        text = _as_utf8(path, _guess(path, flag), scratch)
        first = next(each for each in _blocks(text.utf8) if not each.isascii())
        word = re.findall(r"\w{0,20}[^\0-\x7f]\w{0,20}|$", first.decode(errors="ignore"))[0]
        guess = f"{text.encoding} (a guess: if {word!r} is garbled, name the encoding with {flag})"
        return read(replace(text, guess=guess))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise OutlierError(f"{path} is not a whole gzip file: {error}") from None
    except UnicodeError as error:
        raise OutlierError(f"{path}: {error}. Name its encoding with {flag}") from None


def _as_utf8(path: Path, encoding: str, scratch: Path) -> Text:
    utf8, encodes_back = path, True
    if encoding != "utf-8" or is_gzipped(path):
        utf8 = scratch_file(scratch)
        decode = codecs.getincrementaldecoder(encoding)().decode
        read = encoded = 0
        may_differ = encoding.startswith(_AMBIGUOUS)
        with utf8.open("wb") as target:
            for block in _blocks(path):
                target.write((characters := decode(block)).encode())
                if may_differ:
                    read = zlib.crc32(block, read)
                    encoded = zlib.crc32(characters.encode(encoding, "replace"), encoded)
            target.write(decode(b"", True).encode())
        encodes_back = read == encoded
    with utf8.open("rb") as file:
        has_bom, size_bytes = file.read(3) == codecs.BOM_UTF8, file.seek(0, os.SEEK_END)
    return Text(path, utf8, size_bytes, encoding, has_bom, encodes_back)


def _blocks(path: Path) -> Iterator[bytes]:
    unbroken = 0
    with open_bytes(path) as file:
        while block := file.read(_BLOCK_BYTES):
            end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            unbroken = unbroken + len(block) if end < 0 else len(block) - end - 1
            limits.check_line(path, unbroken)
            yield block


def _declared(path: Path, options: ReadOptions) -> str | None:
    """Return the codec that the user names, or else that of the file's byte-order mark."""
    with open_bytes(path) as file:
        start = file.read(_SNIFFED_BYTES)
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise OutlierError(f"{path} is not text, but {kind}")
    marked = next((codec for mark, codec in _MARKS.items() if start.startswith(mark)), None)
    name = options.encoding and codecs.lookup(options.encoding).name
    if not (name or marked) and 10 * start.count(0) > len(start):
        raise OutlierError(
            f"{path} doesn't look like text. Name its format with {options.name('format')}, "
            f"or if it is UTF-16 pass {options.offer('encoding', 'utf-16')}"
        )
    if name in ("utf-16", "utf-32"):
        return marked or name + ("-be" if start[:1] == b"\0" else "-le")
    return "utf-8" if name in ("ascii", "utf-8-sig") else name or marked


def _guess(path: Path, flag: str) -> str:
    """Guess the encoding of text that isn't Unicode, from its first words that aren't ASCII."""
    words: dict[bytes, None] = {}
    for block in _blocks(path):
        if not block.isascii():
            whole = block.translate(_TO_SPACES).split(b" ")
            whole = whole if len(block) < _BLOCK_BYTES else whole[:-1]
            words |= dict.fromkeys(word for word in whole if not word.isascii())
        if len(words) > _ENOUGH_WORDS:
            break
    sample = b" ".join(words)
    # A detector takes a lone £ or è for Czech or Thai. Western words have few such bytes in a row.
    if 10 * len(re.findall(rb"[\x80-\xff]{3,}", sample)) <= len(words):
        with suppress(UnicodeDecodeError):
            sample.decode("cp1252")
            return "cp1252"
    import chardet

    found = chardet.detect(
        sample,
        include_encodings=_GUESSED,
        compat_names=False,
        no_match_encoding=None,
        empty_input_encoding=None,
    )["encoding"]
    if found is None:
        raise OutlierError(f"{path} is in no encoding that can be guessed: name it with {flag}")
    return _WINDOWS.get(found, found)
