"""What a fit of lines works on and gives, and the trimmed fit. Arrays are by group."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import status
from polars_outliers.base.statistics import LineRequest
from polars_outliers.base.tolerance import EPSILON, LINE_EPSILONS
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.regression.group_kernels import Census, Refit
from polars_outliers.kernels.regression.margins import Margins, new_margins
from polars_outliers.kernels.regression.scales import trimmed_scale
from polars_outliers.kernels.regression.small import SmallGroups
from polars_outliers.kernels.regression.terms import Lines, is_flat, new_lines, slack
from polars_outliers.kernels.trimming.batch import kept_rows
from polars_outliers.kernels.trimming.steps import MOST_ROUNDS, Model, concentrate


class LineModel(Model, Protocol):
    """Many small groups or one large one. `groups` lists those to work on, and is never empty."""

    request: LineRequest
    counts: Ints  # Of the usable rows.

    @property
    def sample(self) -> SmallGroups:
        """Each group's rows, or ten thousand of them."""

    def fit_all(self, groups: Ints) -> Refit:
        """Fit all usable rows."""

    def fit_within(self, lines: Lines, margins: Margins, groups: Ints) -> Refit:
        """Fit the rows within a constant margin of a line."""

    def starts(self, h: Ints, groups: Ints) -> list[tuple[Lines, Ints]]:
        """Search for the lines that may fit h rows best, and list the groups that have each."""

    def census(self, lines: Lines, margins: Margins, groups: Ints) -> Census:
        """Count the flags."""

    def lone_rows(self, refit: Refit, margins: Margins, groups: Ints) -> Mask:
        """Tell where a coefficient rests on one row that isn't flagged."""


@dataclass
class Fit:
    """Each group's line. A group without one has NaN, and its status says why."""

    counts: Ints
    status: NDArray[np.uint8]
    lines: Lines
    scale: Floats
    margins: Margins
    objective: Floats
    converged: Mask
    steps: Floats  # To which the responses were rounded, before any logarithm. 0 if none matters.
    census: Census | None = None
    history: list[Lines] = field(default_factory=list)

    @classmethod
    def unfitted(cls, rows: LineModel, large_enough: Mask) -> "Fit":
        """Begin with every group too small or singular."""
        size = len(rows.counts)
        scale, margin, objective = np.full((3, size), np.nan)
        codes = np.where(large_enough, status.SINGULAR, status.TOO_SMALL).astype(np.uint8)
        lines, converged = (
            new_lines(size, len(rows.request.inputs), np.nan),
            np.zeros(size, np.bool_),
        )
        margins = new_margins(margin)
        return cls(rows.counts, codes, lines, scale, margins, objective, converged, np.zeros(size))

    @property
    def judging(self) -> Ints:
        """The groups that have a margin."""
        return np.flatnonzero(self.status == status.OK)

    def accept(
        self, groups: Ints, lines: Lines, scale: Floats, margin: Floats, exact: Mask
    ) -> None:
        """Take some groups' lines. An exact one has no margin, and if flat too, judges nothing."""
        lines, exact, margin = lines[groups], exact[groups], margin[groups]
        slack(lines)[:] += LINE_EPSILONS * EPSILON * margin
        self.lines[groups], self.status[groups] = lines, status.OK
        self.scale[groups] = np.where(exact, 0.0, scale[groups])
        self.margins["margin"][groups] = np.where(exact, 0.0, margin)
        self.withdraw(groups[exact & is_flat(lines)], status.ZERO_SPREAD)

    def withdraw(self, groups: Ints, reason: int) -> None:
        """Take away some groups' margins, and leave their lines."""
        self.status[groups], self.margins[groups] = reason, np.nan


def fit_trimmed(rows: LineModel, remember: bool = False) -> Fit:
    """Fit, trim and refit. With `remember`, the history holds the line of each round."""
    recipe, n = rows.request.recipe, rows.counts
    coefficients, h = len(rows.request.predictors) + recipe.intercept, kept_rows(n, recipe.trim)
    large_enough = (n >= recipe.min_rows) & (h >= coefficients)
    fit = Fit.unfitted(rows, large_enough)
    if not large_enough.any():
        return fit
    plain = rows.fit_all(np.flatnonzero(large_enough))
    lines, groups = plain.lines, np.flatnonzero(plain.squares >= 0)

    def note() -> None:
        if remember:
            fit.history.append(lines.copy())

    note()
    end = concentrate(rows, lines, h, groups, recipe.rounds or MOST_ROUNDS, note)
    fit.accept(groups, lines, trimmed_scale(end.objective, h, n, coefficients), end.cut, end.exact)
    fit.objective, fit.converged = end.objective, end.converged
    return fit
