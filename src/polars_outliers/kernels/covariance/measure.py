"""An ellipsoid for each group of some columns in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.kernels.covariance.columns import Columns
from polars_outliers.kernels.covariance.ellipsoid import CENTRE
from polars_outliers.kernels.covariance.fit import Fitted, fit_groups
from polars_outliers.kernels.covariance.large import SAMPLE_ROWS, LargeGroup
from polars_outliers.kernels.covariance.small import SmallGroups
from polars_outliers.kernels.jit import Indices, Ints
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import batches, offsets
from polars_outliers.kernels.sources.grouping import Groups

# The rows of a batch: enough to hide the cost of Python, and few enough to copy.
_FEWEST_ROWS, _MOST_ROWS = 1 << 11, 1 << 15


def measure(columns: Columns, groups: Groups, request: EllipsoidRequest) -> dict[str, NDArray[Any]]:
    """Answer the request."""
    sizes, starts = groups.sizes, groups.starts
    if not len(sizes):
        return {field: np.empty(0, np.int64) for field in request.fields}
    order = _ordered_rows(groups) if len(sizes) > 1 else None
    small, large = np.flatnonzero(sizes <= SAMPLE_ROWS), np.flatnonzero(sizes > SAMPLE_ROWS)

    def fit_small(own: Ints) -> Fitted:
        ends = offsets(sizes[own])
        places = np.repeat(starts[own] - ends[:-1], sizes[own]) + np.arange(ends[-1])
        data = (columns if order is None else columns.only(order[places])).read()
        return fit_groups(SmallGroups.of_rows(data, ends), request)

    def fit_large(g: int) -> Fitted:
        own = columns if order is None else columns.only(order[starts[g] : starts[g + 1]])
        return fit_groups(LargeGroup(own, request.seed), request)

    rows = int(np.clip(starts[-1] // (2 * pool.size()), _FEWEST_ROWS, _MOST_ROWS))
    runs = [small[run] for run in batches(offsets(sizes[small]), rows)] if len(small) else []
    parts = [*pool.run(fit_small, runs), *pool.run_outer(fit_large, large.tolist())]
    back = np.argsort(np.concatenate([small, large]))
    fitted = Fitted(*(np.concatenate(each)[back] for each in zip(*parts, strict=True)))
    answer: dict[str, NDArray[Any]] = {
        "n": fitted.counts,
        "status": fitted.statuses.astype(np.uint8),
        "shares_blame": np.ones(len(sizes)),
    }
    covariances = fitted.covariances
    for j in range(len(request.inputs)):
        answer |= {f"centre{j}": fitted.fits[:, CENTRE, j], f"step{j}": fitted.steps[:, j]}
        answer |= {f"kept_min{j}": fitted.lowest[:, j], f"kept_max{j}": fitted.highest[:, j]}
        answer |= {f"cov{j} {k}": covariances[:, j, k] for k in range(j + 1)}
    return answer


def _ordered_rows(groups: Groups) -> Indices:
    """List the rows group after group."""
    order = np.empty_like(groups.places)
    order[groups.places] = np.arange(len(order), dtype=np.uint32)
    return order
