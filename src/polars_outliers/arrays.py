"""Regression on arrays."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polars_outliers.base import status
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import LineRequest, Recipe
from polars_outliers.kernels.jit import Mask
from polars_outliers.kernels.regression import terms
from polars_outliers.kernels.regression.block_kernels import finish_block
from polars_outliers.kernels.regression.fit import Fit
from polars_outliers.kernels.regression.large import LargeGroup
from polars_outliers.kernels.regression.lines import KERNEL_ROWS, fit_lines
from polars_outliers.kernels.regression.passes import Passes
from polars_outliers.kernels.regression.recipes import robust_recipe, trim_recipe
from polars_outliers.kernels.regression.result import (
    Line,
    LineFit,
    as_matrix,
    as_vector,
    epsilon_of,
)
from polars_outliers.kernels.regression.rows import Judged, Rows, Tile
from polars_outliers.kernels.regression.small import SmallGroups, judge, one_group
from polars_outliers.kernels.trimming.batch import Batch


def trim_fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    trim: float = 0.1,
    rounds: int | None = None,
    intercept: bool = True,
) -> LineFit:
    """Fit by least squares, then refit without the worst `trim` share of the rows.

    Each round ranks all rows, so a trimmed row may come back. Bad rows far out in `X` can steer
    the first fit and stay; `robust_fit` withstands them.

    Parameters
    ----------
    X
        The predictors, of shape (n,) or (n, p). A Float64 array is read in place.
    y
        The response. Rows with a value that isn't finite take no part.
    trim
        From 0, which is ordinary least squares, to 0.5. In a tie the earlier row is kept.
    rounds
        The most refits to make. None repeats until the fit stops improving, 100 times at most.
    intercept
        Whether the line has one.

    Examples
    --------
    >>> fit = po.trim_fit([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], trim=0.2)
    >>> fit.coef.round(6).tolist(), fit.outliers.tolist()
    ([2.0], [False, False, True, False, False])
    """
    x, intercept = as_matrix(X), bool(intercept)
    q = x.shape[1] + intercept
    return _fit(x, y, trim_recipe(q, trim, rounds, q, intercept), "a row for each coefficient")


def robust_fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    trim: float = 0.25,
    cutoff: float = 3.0,
    seed: int = 0,
    spread: Literal["auto", "constant"] = "auto",
    intercept: bool = True,
) -> LineFit:
    """Fit a line that outliers can't steer, and find out which rows they are.

    This is least trimmed squares from many starts (Rousseeuw and Van Driessen 2006), then a refit
    on the rows within 2.2414 scales of that line.

    Parameters
    ----------
    X, y, intercept
        As for `trim_fit`.
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        Rows more than this many scales from the final line are outliers.
    seed
        Seeds the search. The same seed gives the same result.
    spread
        With `"auto"`, the margin widens where the noise grows, and on a side where rows crowd it.

    Examples
    --------
    >>> fit = po.robust_fit([1, 2, 3, 4, 5, 6, 7, 8, 50, 51], [3, 5, 7, 9, 11, 13, 15, 17, 0, 0])
    >>> fit.coef.round(6).tolist(), fit.outliers.nonzero()[0].tolist()
    ([2.0], [8, 9])
    """
    x, intercept = as_matrix(X), bool(intercept)
    q = x.shape[1] + intercept
    recipe = robust_recipe(q, trim, cutoff, seed, 2 * q + 1, intercept, spread)
    return _fit(x, y, recipe, "more than two rows for each coefficient")


def _fit(x: NDArray[Any], response: ArrayLike, recipe: Recipe, needs: str) -> LineFit:
    y, p = as_vector(response, len(x)), x.shape[1]
    epsilons = (*[epsilon_of(x)] * p, epsilon_of(y))
    request = LineRequest("y", tuple(f"x{j}" for j in range(p)), epsilons, recipe)
    judged = Judged(np.empty(len(y)), np.empty(len(y), np.bool_))
    kept = np.zeros(len(y), np.bool_)
    fit = (_fit_large if len(y) > KERNEL_ROWS else _fit_small)(x, y, request, judged, kept)
    if fit.status[0] == status.TOO_SMALL:
        raise OutlierError(
            f"too few rows: {fit.counts[0]} are usable for {p + recipe.intercept} "
            f"coefficients, and the fit needs {needs} after trimming"
        )
    if fit.status[0] == status.SINGULAR:
        raise OutlierError(
            "X is singular: drop its constant or collinear columns, and scale values beyond 1e150"
        )
    return LineFit(
        *_public(fit.lines[0]),
        scale=float(fit.scale[0]),
        residuals=judged.residuals,
        kept=kept,
        outliers=judged.flags,
        objective=float(fit.objective[0]),
        rounds=len(fit.history) - 1,
        converged=bool(fit.converged[0]),
        history=tuple(_public(lines[0]) for lines in fit.history),
        status=status.NAMES[fit.status[0]],
    )


def _fit_small(
    x: NDArray[Any], y: NDArray[Any], request: LineRequest, out: Judged, kept: Mask
) -> Fit:
    data = np.ascontiguousarray(np.vstack([x.T, y], dtype=np.float64))
    group = SmallGroups(Batch.of_usable(data.copy(), np.array([0, len(y)])), request)
    fit = fit_lines(group, remember=True)
    judge(one_group(Rows.of_columns(data)), fit.lines, fit.margins, out)
    kept[np.isfinite(data).all(axis=0)] = group.kept
    return fit


def _fit_large(
    x: NDArray[Any], y: NDArray[Any], request: LineRequest, out: Judged, kept: Mask
) -> Fit:
    passes = Passes.of_arrays(x, y, request)
    group = LargeGroup(passes)
    fit = fit_lines(group, remember=True)

    def finish(rows: Rows) -> None:
        span = slice(rows.first, rows.first + len(rows.y))
        own, room = Judged(out.residuals[span], out.flags[span]), Tile.new(len(request.inputs))
        finish_block(rows, fit.lines[0], fit.margins[0], group.gate, room, own, kept[span])

    passes.fold(finish, lambda _: None)
    return fit


def _public(line: terms.Line) -> Line:
    coef = line["coef"][:-1].copy()
    return Line(coef, float(terms.level(line) - coef @ line["centre"][:-1]))
