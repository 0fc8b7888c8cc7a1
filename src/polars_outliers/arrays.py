"""Regression on arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polars_outliers.base import status
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.jit import Floats
from polars_outliers.base.statistics import LineJob, Recipe
from polars_outliers.base.tolerance import EPSILON
from polars_outliers.regression.large import fit_large
from polars_outliers.regression.line import COUNT, LEVEL, SCALE, STATUS, TERMS
from polars_outliers.regression.line_fit import Line, LineFit, as_matrix, as_vector
from polars_outliers.regression.lines import KERNEL_ROWS, fit_one
from polars_outliers.regression.recipes import robust_recipe, trim_recipe
from polars_outliers.regression.sweep import Rows
from polars_outliers.regression.sweeps import NO_MARKS, Sweeper, judge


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

    Examples
    --------
    >>> fit = po.robust_fit([1, 2, 3, 4, 5, 6, 7, 8, 50, 51], [3, 5, 7, 9, 11, 13, 15, 17, 0, 0])
    >>> fit.coef.round(6).tolist(), fit.outliers.nonzero()[0].tolist()
    ([2.0], [8, 9])
    """
    x, intercept = as_matrix(X), bool(intercept)
    q = x.shape[1] + intercept
    recipe = robust_recipe(q, trim, cutoff, seed, 2 * q + 1, intercept)
    return _fit(x, y, recipe, "more than two rows for each coefficient")


def _fit(x: NDArray[Any], response: ArrayLike, recipe: Recipe, needs: str) -> LineFit:
    y, p = as_vector(response, len(x)), x.shape[1]
    epsilons = (*[_epsilon(x)] * p, _epsilon(y))
    job = LineJob("y", tuple(f"x{j}" for j in range(p)), epsilons, recipe)
    sweeper = Sweeper.of_arrays(x, y, job)
    if len(y) > KERNEL_ROWS:
        trace = fit_large(sweeper)
    else:
        trace = fit_one(np.ascontiguousarray(np.vstack([x.T, y], dtype=np.float64)), job)
    line = trace.line
    if line[STATUS] == status.TOO_SMALL:
        raise OutlierError(
            f"too few rows: {int(line[COUNT])} are usable for {p + recipe.intercept} "
            f"coefficients, and the fit needs {needs} after trimming"
        )
    if line[STATUS] == status.SINGULAR:
        raise OutlierError(
            "X is singular: drop its constant or collinear columns, and scale values beyond 1e150"
        )
    residuals, outliers = np.empty(len(y)), np.empty(len(y), np.bool_)
    kept = np.empty_like(outliers) if trace.kept is None else trace.kept

    def finish(rows: Rows) -> None:
        span = slice(rows.first, rows.first + len(rows.y))
        marks = kept[span] if trace.kept is None else NO_MARKS
        judge(rows, line, residuals[span], outliers[span], trace.gate, marks)

    sweeper.fold(finish, lambda _: None)
    return LineFit(
        *_public(line),
        scale=float(line[SCALE]),
        residuals=residuals,
        kept=kept,
        outliers=outliers,
        objective=float(trace.objective),
        rounds=len(trace.history) - 1,
        converged=bool(trace.converged),
        history=tuple(map(_public, trace.history)),
        status=status.NAMES[int(line[STATUS])],
    )


def _epsilon(values: NDArray[Any]) -> float:
    return max(float(np.finfo(values.dtype).eps), EPSILON) if values.dtype.kind == "f" else EPSILON


def _public(line: Floats) -> Line:
    centre, coef, _ = line[TERMS:].reshape(3, -1)
    return Line(coef.copy(), float(line[LEVEL] - coef @ centre))
