"""The checked options of an ellipsoid, for rules and arrays alike."""

from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError

# The search takes random subsets of p + 1 rows. With more columns than this hardly any is clean.
MOST_COLUMNS = 50


def check_options(trim: float, cutoff: float, seed: int) -> tuple[float, float, int]:
    """Give the options in their normal form."""
    trim = arguments.number("trim", trim, 0, 0.5)
    return trim, arguments.positive("cutoff", cutoff), arguments.whole("seed", seed, 0)


def check_columns(count: int, user: str) -> None:
    """Refuse too few columns, or too many."""
    if not 2 <= count <= MOST_COLUMNS:
        mend = "add another, or use a rule such as MAD" if count < 2 else "choose those that matter"
        raise OutlierError(
            f"{user} judges 2 to {MOST_COLUMNS} columns together, not {count}: {mend}"
        )
