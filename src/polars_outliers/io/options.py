"""What a user may say about a file, where reading it is not enough."""

import codecs
import re
import shlex
from dataclasses import dataclass

from polars_outliers.base.errors import OutlierError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Overrides for what is otherwise worked out. `read_table` describes each."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    header: int | str | None = None
    footer: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    # Messages spell an offer as a flag for the command, and as an argument for the library.
    from_command: bool = False

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r"[\x01-\t -!#-~]", self.separator):
            raise self._invalid("separator", "one ASCII character, or 'tab'")
        if self.decimal not in (None, ".", ","):
            raise self._invalid("decimal", "'.' or ','")
        if self.dates is not None and not re.fullmatch("(day|month|year)-first|.*%.*", self.dates):
            raise self._invalid("dates", "day-first, month-first, year-first or like '%Y%m%d'")
        if self.footer is not None and self.footer < 0:
            raise self._invalid("footer", "a number of rows, 0 or more")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise self._invalid("encoding", "an encoding such as 'cp1252'") from None
        self.header_lines()

    def header_lines(self) -> tuple[range, int] | None:
        """Return the lines said to hold the names, if any do, and the first that may hold data."""
        if self.header is None:
            return None
        if match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?(?:\+(\d{1,9}))?", str(self.header)):
            first, last = int(match[1]), int(match[2] or match[1])
            if first <= last and (first or not last):
                return range(first or 1, last + 1), last + 1 + int(match[3] or 0)
        raise self._invalid(
            "header", "a line such as 4, lines such as '3-4' or '1+2', or 0 for none"
        )

    def name(self, option: str) -> str:
        """Spell an option as this user would type it."""
        return f"--{option}" if self.from_command else f"{option}="

    def offer(self, option: str, *values: object) -> str:
        """Spell an option with its value, or with several, as this user would type it."""
        if self.from_command:
            return " ".join(f"--{option} {shlex.quote(str(value))}" for value in values)
        return f"{option}={values[0] if len(values) == 1 else list(values)!r}"

    def _invalid(self, option: str, expected: str) -> OutlierError:
        name = self.name(option).rstrip("=")
        return OutlierError(f"{name} must be {expected}, not {getattr(self, option)!r}")
