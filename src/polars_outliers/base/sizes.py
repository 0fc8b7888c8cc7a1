"""Memory sizes as people write them."""

import re

from polars_outliers.base.errors import OutlierError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: str | int) -> int:
    """Return the bytes in a size such as `"512MiB"`, `"2 GB"` or `1_000_000`."""
    if match := _SIZE.fullmatch(str(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if count := int(float(number) * (1024 if binary else 1000) ** power):
            return count
    raise OutlierError(f"memory must be a size such as '512MiB' or '2GB', not {size!r}")
