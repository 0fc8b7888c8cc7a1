"""The test of each group of some columns in memory."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import stdtrit

from polars_outliers.base.statistics import DeviateJob
from polars_outliers.kernels.esd.rosner import EXACT_SIZES, KNOTS, Outcome, Test, run_test
from polars_outliers.kernels.jit import Floats
from polars_outliers.kernels.quantiles.select import compact
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import Column, batches
from polars_outliers.kernels.sources.grouping import Groups

# The rows of one call stay in the second cache from its first pass to its last.
_RUN_ROWS = 1 << 16


def measure(
    columns: Sequence[Column], groups: Groups, jobs: Sequence[DeviateJob]
) -> list[Mapping[str, Any]]:
    """Answer a job for each column."""
    starts, sizes = groups.starts, groups.sizes
    largest = 1 << (int(sizes.max(initial=0)) + 1).bit_length()
    # Fresh memory costs as much as the move into it, so a thread keeps its own for the next column.
    own = threading.local()
    if len(groups.codes):
        groups.places  # noqa: B018 (once, before the threads need it)

    def answer(position: int) -> Mapping[str, Any]:
        job = jobs[position]
        if not hasattr(own, "values"):
            own.values = np.empty(starts[-1])
        groups.arrange(columns[position], values := own.values)
        critical = _critical_values(job.alpha / (2 if job.tail == "both" else 1), largest)
        test = Test(critical, job.tail != "upper", job.tail != "lower", job.fewest_strays)
        counts, outcome = np.empty_like(sizes), Outcome(*np.full((5, len(sizes)), np.nan))

        def run(span: slice) -> None:
            ends = starts[span.start : span.stop + 1] - starts[span.start]
            part, n = values[starts[span.start] : starts[span.stop]], counts[span]
            if job.logged:
                with np.errstate(divide="ignore", invalid="ignore"):
                    np.log(part, out=part)
            compact(part, ends, n)
            most = np.minimum(job.most or np.maximum(n // 10, 1), (n - 1) // 2)
            run_test(part, ends, n, most, test, Outcome(*(field[span] for field in outcome)))

        pool.run(run, batches(starts, _RUN_ROWS))
        return {"n": counts, **outcome._asdict()}

    return pool.run_outer(answer, range(len(jobs)))


@lru_cache(maxsize=32)
def _critical_values(alpha: float, largest: int) -> Floats:
    """Give the t that the farthest of n values passes with a chance of `alpha`, by size."""
    knots = np.arange(1, math.log(largest / EXACT_SIZES) * KNOTS + 2) / KNOTS
    n = np.append(np.arange(EXACT_SIZES + 1).clip(3), EXACT_SIZES * np.exp(knots))
    return np.abs(stdtrit(n - 2, alpha / n))  # type: ignore[no-any-return]
