"""What every rule does on a logarithmic scale with the values that have no logarithm."""

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import LevelJob
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import Fences, Lookup, Request, code, is_judged
from polars_outliers.rules.subject import Subject

# Zeros or negative values belong to a group once they are this many, and one value in this many.
_FEWEST, _ONE_IN = 2, 20
SIGNS = {"positives": "n", "zeros": "zeros", "negatives": "negatives"}


def with_signs(requests: list[Request], subject: Subject) -> list[Request]:
    """Also ask how many values are positive, zero and negative."""
    counting = (job for job, _ in requests if isinstance(job, LevelJob) and job.log)
    return [*requests, Request(next(counting, LevelJob(subject.column, {}, log=True)), SIGNS)]


def settle(get: Lookup) -> dict[str, pl.Expr]:
    """Withdraw the fences of a group that the scale doesn't suit."""
    poor = pl.when(_is_common(get, "negatives")).then(code(status.POOR_FIT))
    return {"status": poor.otherwise(get("status"))}


def in_own_units(fences: Fences, get: Lookup, subject: Subject) -> Fences:
    """Take fences from the logarithms back to the values. Only the unit of scores stays."""
    error = FENCE_EPSILONS * epsilon(subject.own(subject.column))
    judged = fences.judged & is_judged(get)
    own, upper = (
        pl.when(judged, fence.exp().is_finite()).then(fence.exp())
        for fence in (fences.lower, fences.upper)
    )
    lower = pl.when(_is_common(get, "zeros"), judged).then(0.0).otherwise(own)
    return Fences(
        lower=lower,
        upper=upper,
        lower_slack=lower * (1 - (-fences.lower_slack - error).exp()),
        upper_slack=upper * ((fences.upper_slack + error).exp() - 1),
        unit=fences.unit,
        judged=judged,
        centre=None if fences.centre is None else fences.centre.exp(),
        span=fences.span and (fences.span[0].exp(), fences.span[1].exp()),
    )


def _is_common(get: Lookup, sign: str) -> pl.Expr:
    values = get("positives") + get("zeros") + get("negatives")
    return (get(sign) >= _FEWEST) & (_ONE_IN * get(sign) >= values)
