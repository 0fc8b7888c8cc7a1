"""The test of each group of some columns in memory."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import stdtrit

from polars_outliers.base.statistics import EsdRequest
from polars_outliers.kernels.esd.rosner import EXACT_SIZES, KNOTS, Outcome, Test, run_test
from polars_outliers.kernels.jit import Floats
from polars_outliers.kernels.quantiles.levels import measure_strays
from polars_outliers.kernels.quantiles.select import compact
from polars_outliers.kernels.quantiles.strays import flat_centres
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import Column, batches
from polars_outliers.kernels.sources.grouping import Groups

# The rows of one call stay in the second cache from its first pass to its last.
_RUN_ROWS = 1 << 16
# The error rate of the search for errors that mask themselves, which adds to that of the test.
_STRICT_ALPHA = 0.001


def measure(
    columns: Sequence[Column], groups: Groups, requests: Sequence[EsdRequest]
) -> list[Mapping[str, Any]]:
    """Answer a request for each column."""
    starts, sizes = groups.starts, groups.sizes
    largest = 1 << (int(sizes.max(initial=0)) + 1).bit_length()
    # Fresh memory costs as much as the move into it, so a thread keeps its own for the next column.
    own = threading.local()
    if len(groups.codes):
        groups.places  # noqa: B018 (once, before the threads need it)

    def answer(position: int) -> Mapping[str, Any]:
        request = requests[position]
        if not hasattr(own, "values"):
            own.values = np.empty(starts[-1])
        groups.arrange(columns[position], values := own.values)
        tails = 2 if request.tail == "both" else 1
        critical = _critical_values(request.alpha / tails, largest)
        strict = _critical_values(min(request.alpha, _STRICT_ALPHA) / tails, largest)
        test = Test(
            critical,
            strict[:0] if request.most else strict,
            request.tail != "upper",
            request.tail != "lower",
        )
        counts, outcome = np.empty_like(sizes), Outcome(*np.full((4, len(sizes)), np.nan))
        strays = np.empty(len(sizes))

        def run(span: slice) -> None:
            ends = starts[span.start : span.stop + 1] - starts[span.start]
            part, n = values[starts[span.start] : starts[span.stop]], counts[span]
            if request.logged:
                with np.errstate(divide="ignore", invalid="ignore"):
                    np.log(part, out=part)
            compact(part, ends, n)
            most = np.minimum(request.most or np.maximum(n // 10, 1), (n - 1) // 2)
            run_test(part, ends, n, most, test, Outcome(*(field[span] for field in outcome)))
            centres = flat_centres(outcome.mean[span], outcome.std[span], n, request.tolerance)
            strays[span] = measure_strays(part, ends, centres, request.logged)

        pool.run(run, batches(starts, _RUN_ROWS))
        return {"n": counts, "strays": strays, **outcome._asdict()}

    return pool.run_outer(answer, range(len(requests)))


@lru_cache(maxsize=32)
def _critical_values(alpha: float, largest: int) -> Floats:
    """Give the t that the farthest of n values passes with a chance of `alpha`, by size."""
    knots = np.arange(1, math.log(largest / EXACT_SIZES) * KNOTS + 2) / KNOTS
    n = np.append(np.arange(EXACT_SIZES + 1).clip(3), EXACT_SIZES * np.exp(knots))
    return np.abs(stdtrit(n - 2, alpha / n))  # type: ignore[no-any-return]
