"""Limits on how much of a table may look wrong."""

import math
from dataclasses import dataclass

from polars_outliers.base.errors import OutlierError
from polars_outliers.cli.findings import Findings
from polars_outliers.cli.options import GuardOptions


class GuardError(Exception):
    """A limit was passed, so nothing is written."""


@dataclass(frozen=True)
class Guards:
    """The largest shares allowed."""

    outliers: float
    unjudged: float

    @classmethod
    def parse(cls, options: GuardOptions) -> "Guards":
        """Check the shares before any work is done."""
        return cls(
            _share("--max-outliers", options.max_outliers),
            _share("--max-unjudged", options.max_unjudged),
        )

    def breaches(self, findings: Findings) -> list[str]:
        """Say which limits are passed."""
        found = []
        if findings.outlier_share > self.outliers:
            found.append(
                f"{findings.outlier_rows:,} of {findings.rows:,} rows hold an outlier "
                f"({100 * findings.outlier_share:.3g}%), and --max-outliers is "
                f"{100 * self.outliers:g}%"
            )
        for total in findings.totals.iter_rows(named=True):
            values = total["rows"] - total["missing"]
            if values and total["unjudged"] / values > self.unjudged:
                found.append(
                    f"{total['unjudged']:,} of {values:,} values of {total['column']!r} are "
                    f"unjudged ({100 * total['unjudged'] / values:.3g}%), and --max-unjudged is "
                    f"{100 * self.unjudged:g}%"
                )
        return found


def _share(flag: str, text: str | None) -> float:
    if text is None:
        return 1
    try:
        # Not a division, which would put 0.7% a rounding error below 7 rows in 1,000.
        share = float(text.strip()[:-1].strip() + "e-2" if text.strip().endswith("%") else text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise OutlierError(f"{flag} must be a share from 0 to 1, such as 0.05 or 5%, not {text!r}")
    return share
