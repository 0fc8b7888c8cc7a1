"""Fences on both sides of a fitted line."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Recipe
from polars_outliers.regression.recipes import robust_recipe, trim_recipe
from polars_outliers.rules.base import LineRule


def _names(on: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(on) if isinstance(on, Iterable) and not isinstance(on, str) else (on,)
    if not names or not all(isinstance(name, str) for name in names):
        raise OutlierError(f"on must be the name of a predictor or a list of names, not {on!r}")
    if len(set(names)) < len(names):
        raise OutlierError(f"on names a predictor twice: {on!r}")
    return names


@dataclass(frozen=True)
class TrimFit(LineRule):
    """The line of `trim_fit`, with the margin that leaves the worst `trim` share outside.

    Parameters
    ----------
    on
        The predictors. The verb's `columns` are the responses, and categories belong in `by`.
    trim
        The share to leave outside, from 0 to 0.5. Rows tied at the margin stay.
    rounds
        How often to trim and refit. None repeats until the fit stops improving.
    min_rows
        Groups with fewer usable rows are not judged. The default is enough to trim one row.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(10), "y": [0, 2, 4, 6, 80, 10, 12, 14, 16, 18]})
    >>> po.outliers(frame, "y", rule=po.TrimFit(on="x", trim=0.1))["row"].to_list()
    [4]
    """

    on: str | Sequence[str]
    trim: float
    rounds: int | None = None
    min_rows: int | None = None

    def __post_init__(self) -> None:
        self._set(on=_names(self.on))
        recipe = self.recipe
        self._set(trim=recipe.trim, rounds=recipe.rounds, min_rows=recipe.min_rows)

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(self.on)

    @property
    def recipe(self) -> Recipe:
        return trim_recipe(len(self.on) + 1, self.trim, self.rounds, self.min_rows)


@dataclass(frozen=True)
class RobustFit(LineRule):
    """The line of `robust_fit`, plus and minus `cutoff` scales.

    Parameters
    ----------
    on
        The predictors. The verb's `columns` are the responses, and categories belong in `by`.
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        How many scales from the line a row may lie.
    seed
        Seeds the search. The same seed gives the same result.
    min_rows
        Groups with fewer usable rows are not judged. The default is 5 per coefficient.

    Examples
    --------
    >>> x = [1, 2, 3, 4, 5, 6, 7, 8, 50, 51]
    >>> frame = pl.DataFrame({"x": x, "y": [3, 5, 7, 9, 11, 13, 15, 17, 0, 0]})
    >>> po.outliers(frame, "y", rule=po.RobustFit(on="x"))["row"].to_list()
    [9, 8]
    """

    on: str | Sequence[str]
    trim: float = 0.25
    cutoff: float = 3.0
    seed: int = 0
    min_rows: int | None = None

    def __post_init__(self) -> None:
        self._set(on=_names(self.on))
        recipe = self.recipe
        self._set(
            trim=recipe.trim, cutoff=recipe.cutoff, seed=recipe.seed, min_rows=recipe.min_rows
        )

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(self.on)

    @property
    def recipe(self) -> Recipe:
        return robust_recipe(len(self.on) + 1, self.trim, self.cutoff, self.seed, self.min_rows)
