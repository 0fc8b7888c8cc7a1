"""Bytes to text: any text file becomes one in UTF-8, which Polars can scan."""

import codecs
import dataclasses
import gzip
import re
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from polars_outliers.base.errors import OutlierError
from polars_outliers.files import limits
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.paths import is_gzipped

# Left to choose among all encodings, detectors take short Western files for something else.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK = 2**18
_LONE_RETURN = re.compile(rb"\r[^\n]")


@dataclass(frozen=True)
class Text:
    """A text file's content in UTF-8, and what it takes to write it back as it was."""

    utf8: Path
    encoding: str
    has_bom: bool
    has_quotes: bool
    has_lone_returns: bool

    def open(self) -> TextIO:
        """Open the text, with its line ends as they are."""
        return self.utf8.open(encoding="utf-8-sig", newline="")


def scratch_file(scratch: Path) -> Path:
    """Return a fresh name in the run's temporary folder."""
    return scratch / uuid.uuid4().hex


def decode(path: Path, options: ReadOptions, scratch: Path) -> Text:
    """Make a file's text available. Plain UTF-8 is used where it lies."""
    try:
        sample, text = _survey(path, path)
        encoding = _codec(path, options.encoding or _detect_encoding(path, sample, options))
        if encoding == "utf-8" and not is_gzipped(path):
            return text
        utf8 = scratch_file(scratch)
        with utf8.open("w", encoding="utf-8", newline="") as target:
            target.writelines(codecs.iterdecode(_blocks(path), encoding))
        return dataclasses.replace(_survey(path, utf8)[1], encoding=encoding)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise OutlierError(f"{path} is not a whole gzip file: {error}") from None


def _blocks(path: Path, name: Path | None = None) -> Iterator[bytes]:
    unbroken = 0
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        while block := file.read(_BLOCK):
            end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            unbroken = unbroken + len(block) if end < 0 else len(block) - end - 1
            if unbroken > limits.MAX_LINE_BYTES:
                limit = limits.MAX_LINE_BYTES // 2**20
                raise OutlierError(f"{name or path} has a line over the limit of {limit} MiB")
            yield block


def _detect_encoding(path: Path, sample: bytes, options: ReadOptions) -> str:
    import chardet

    found = chardet.detect(sample, max_bytes=_BLOCK, include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        raise OutlierError(
            f"{path} doesn't look like text. Name its format, as in "
            f"{options.mend('format', 'parquet')}, or its encoding, as in "
            f"{options.mend('encoding', 'utf-8')}"
        )
    return found


def _codec(path: Path, encoding: str) -> str:
    """Name the codec that passes a byte-order mark through, so that output can repeat it."""
    name = codecs.lookup(encoding).name
    if name == "utf-16":
        big_endian = next(_blocks(path), b"").startswith(codecs.BOM_UTF16_BE)
        return "utf-16-be" if big_endian else "utf-16-le"
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


def _survey(name: Path, path: Path) -> tuple[bytes, Text]:
    """In one pass, find a block that tells the encoding, and describe the file as if UTF-8."""
    sample = b""
    has_quotes = has_lone_returns = False
    for block in _blocks(path, name):
        # ASCII tells no encoding from another, and the first accent may come on the last line.
        if not sample and (not block.isascii() or b"\0" in block):
            sample = block
        has_quotes = has_quotes or b'"' in block
        has_lone_returns = has_lone_returns or (b"\r" in block and bool(_LONE_RETURN.search(block)))
    has_bom = next(_blocks(path), b"").startswith(codecs.BOM_UTF8)
    return sample, Text(path, "utf-8", has_bom, has_quotes, has_lone_returns)
