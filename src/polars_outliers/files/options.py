"""What a user may say about a file, where reading it is not enough."""

import codecs
import re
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
    # Messages spell a mend as a flag for the command, and as an argument for the library.
    from_command: bool = False

    def __post_init__(self) -> None:
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r"[\x01-\t -!#-~]", self.separator):
            raise self._invalid("separator", "one ASCII character, or 'tab'")
        if self.decimal not in (None, ".", ","):
            raise self._invalid("decimal", "'.' or ','")
        if self.dates not in (None, "day-first", "month-first") and "%" not in str(self.dates):
            raise self._invalid("dates", "'day-first', 'month-first' or a format like '%Y%m%d'")
        if self.footer is not None and self.footer < 0:
            raise self._invalid("footer", "a number of rows, 0 or more")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise self._invalid("encoding", "an encoding such as 'cp1252'") from None
        self.header_lines()

    def header_lines(self) -> range | None:
        """Return the lines said to hold the column names: empty for none, None if unsaid."""
        if self.header is None:
            return None
        if str(self.header) == "0":
            return range(1, 1)
        match = re.fullmatch(r"([1-9]\d{0,8})(?:-(\d{1,9}))?", str(self.header))
        if match and (lines := range(int(match[1]), int(match[2] or match[1]) + 1)):
            return lines
        raise self._invalid("header", "a line such as 4, lines such as '3-4', or 0 for none")

    def mend(self, option: str, value: object) -> str:
        """Spell an option with its value, as this user would type it."""
        return f"--{option} {value!r}" if self.from_command else f"{option}={value!r}"

    def _invalid(self, option: str, expected: str) -> OutlierError:
        name = f"--{option}" if self.from_command else option
        return OutlierError(f"{name} must be {expected}, not {getattr(self, option)!r}")
