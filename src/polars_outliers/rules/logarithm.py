"""What every rule does on a logarithmic scale with the values that have no logarithm."""

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import LevelRequest
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.fences import Fences, Lookup, Requests, code, is_judged

# Zeros belong to a group once they are two or more, and one value in this many: calm hours are 4%
# of wind speeds, and planted errors well under 0.5%. Negative values make the scale unsuitable.
_FEWEST, _ZERO_IN, _NEGATIVE_IN = 2, 200, 20
# Models of format 2 don't store whether zeros belong. This is what decided it for them.
_ZERO_IN_FORMAT_2 = 20
# The digits of a value that outlast a logarithm and its inverse.
_LASTING_DIGITS = 13
SIGNS = {"positives": "n", "zeros": "zeros", "negatives": "negatives"}


def with_signs(requests: Requests, column: str) -> Requests:
    """Also ask how many values are positive, zero and negative."""
    counting = (
        request for request, _ in requests if isinstance(request, LevelRequest) and request.log
    )
    return [*requests, (next(counting, LevelRequest(column, {}, log=True)), SIGNS)]


def derive(get: Lookup) -> dict[str, pl.Expr]:
    """Decide whether zeros belong, and withdraw the fences where the scale doesn't suit."""
    poor = pl.when(_is_common(get, "negatives", _NEGATIVE_IN)).then(code(status.POOR_FIT))
    belong = _is_common(get, "zeros", _ZERO_IN)
    return {"status": poor.otherwise(get("status")), "zeros_belong": belong}


def in_own_units(fences: Fences, get: Lookup, dtype: pl.DataType) -> Fences:
    """Take fences from the logarithms back to the values. Only the unit of scores stays."""
    error = FENCE_EPSILONS * epsilon(dtype)
    judged = fences.judged & is_judged(get)
    own, upper = (
        pl.when(judged, fence.exp().is_finite()).then(fence.exp())
        for fence in (fences.lower, fences.upper)
    )
    zeros_belong = get("zeros_belong").fill_null(_is_common(get, "zeros", _ZERO_IN_FORMAT_2))
    common = None if fences.common is None else fences.common.exp().round_sig_figs(_LASTING_DIGITS)
    lower = pl.when(zeros_belong, judged).then(0.0).otherwise(own)
    return Fences(
        lower=lower,
        upper=upper,
        lower_slack=lower * (1 - (-fences.lower_slack - error).exp()),
        upper_slack=upper * ((fences.upper_slack + error).exp() - 1),
        unit=fences.unit,
        judged=judged,
        centre=None if fences.centre is None else fences.centre.exp(),
        span=fences.span and (fences.span[0].exp(), fences.span[1].exp()),
        common=common,
    )


def _is_common(get: Lookup, sign: str, one_in: int) -> pl.Expr:
    values = get("positives") + get("zeros") + get("negatives")
    return (get(sign) >= _FEWEST) & (one_in * get(sign) >= values)
