"""Fences for each cell, from an ellipsoid around several columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import (
    BoundRule,
    Candidates,
    GroupedFrame,
    LearnedRule,
    Log,
    ParametersOf,
    Scope,
)
from polars_outliers.rules.fences import Fences, Fields, Lookup, Requests, is_judged

if TYPE_CHECKING:
    from polars_outliers.kernels.sources.grouping import Groups

# With this many rows for each column, about 1% of clean normal rows are flagged.
ROWS_PER_COLUMN = 20
# Conditioning on correlated columns multiplies their rounding error by up to about this.
_AMPLIFIED = 64
# The search takes random subsets of p + 1 rows. With more columns than this hardly any is clean.
_MAX_COLUMNS = 50


def check_options(trim: float, cutoff: float, seed: int) -> tuple[float, float, int]:
    """Give the options in their normal form."""
    trim = arguments.number("trim", trim, 0, 0.5)
    return trim, arguments.positive("cutoff", cutoff), arguments.whole("seed", seed, 0)


def check_columns(count: int, user: str) -> None:
    """Refuse too few columns, or too many."""
    if not 2 <= count <= _MAX_COLUMNS:
        advice = (
            "add another, or use a rule such as MAD" if count < 2 else "choose those that matter"
        )
        raise OutlierError(
            f"{user} judges 2 to {_MAX_COLUMNS} columns together, not {count}: {advice}"
        )


class _KernelEllipsoidRequest(EllipsoidRequest):
    """The request, with the way to its kernels."""

    whole_groups_for = "MCD"

    @staticmethod
    def measure(
        requests: Sequence[EllipsoidRequest], frame: pl.DataFrame, groups: "Groups"
    ) -> list[Mapping[str, Any]]:
        from polars_outliers.kernels.covariance.fit import fit_groups
        from polars_outliers.kernels.trimming.columns import Columns

        def columns(request: EllipsoidRequest) -> Columns:
            return Columns.of([frame.get_column(name) for name in request.inputs], request.logged)

        return [fit_groups(columns(request), groups, request) for request in requests]


@dataclass(frozen=True)
class MCD(LearnedRule):
    """The ellipsoid of `robust_cov` around all the verb's columns, and the cells that leave it.

    In a row outside the ellipsoid, the cells that add most to its distance are blamed until the
    rest pass. Only those are outliers. Their centres and fences follow from the row's good cells.
    Where either of two cells explains the row, both are outliers, and neither gets a new value.

    Parameters
    ----------
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        Of normal rows, as large a share is outlying as lies this many deviations from a mean.
    seed
        Seeds the search. The same seed gives the same result.
    min_rows
        Groups with fewer complete rows are not judged. The default is 20 for each column.
    log
        Fit the logarithms: True for those of all the columns, or names.

    Examples
    --------
    >>> size = np.arange(100.0, 160.0)
    >>> noise = np.random.default_rng(1).normal(size=(3, 60))
    >>> frame = pl.DataFrame(dict(zip("xyz", size + noise)))
    >>> frame[2, "y"] = 150.0  # Within the column's range, but not beside this x and z.
    >>> po.outliers(frame, ["x", "y", "z"], rule=po.MCD()).select("row", "column").rows()
    [(2, 'y')]
    """

    trim: float = 0.25
    cutoff: float = 3.0
    seed: int = 0
    min_rows: int | None = None
    log: Log = False

    scope = Scope.JOINT

    def __post_init__(self) -> None:
        trim, cutoff, seed = check_options(self.trim, self.cutoff, self.seed)
        self._set(trim=trim, cutoff=cutoff, seed=seed)
        if self.min_rows is not None:
            self._set(min_rows=arguments.whole("min_rows", self.min_rows, 1))
        self._set_log()

    def validate(self, bound: BoundRule) -> None:
        check_columns(len(bound.partners), "MCD")

    def inputs(self, bound: BoundRule) -> dict[str, pl.Expr]:
        # The request takes logarithms block by block, which saves a copy of every column.
        return {}

    def requests(self, bound: BoundRule) -> Requests:
        names = bound.partners
        request = _KernelEllipsoidRequest(
            inputs=names,
            logged=tuple(name in bound.logged for name in names),
            epsilons=tuple(epsilon(bound.learned(name)) for name in names),
            trim=self.trim,
            cutoff=self.cutoff,
            seed=self.seed,
            min_rows=self.min_rows or ROWS_PER_COLUMN * len(names),
        )
        j = names.index(bound.column)
        fields = {name: name for name in ("n", "status", "shares_blame")}
        fields |= {name: f"{name}{j}" for name in ("centre", "step", "kept_min", "kept_max")}
        fields |= {f"cov{k}": f"cov{max(j, k)} {min(j, k)}" for k in range(len(names))}
        return [(request, fields)]

    def fences(self, get: Lookup, bound: BoundRule) -> Fences:
        centre, margin = get("expected"), get("margin")
        # The fences carry the rounding of the row's other cells.
        error = max(epsilon(dtype) for _, dtype in (*bound.learned_types, *bound.own_types))
        own = FENCE_EPSILONS * epsilon(bound.own(bound.column))
        slack = own * (centre.abs() + margin) + _AMPLIFIED * error * margin
        return Fences(
            lower=centre - margin,
            upper=centre + margin,
            lower_slack=slack,
            upper_slack=slack,
            unit=get("spread"),
            judged=is_judged(get),
            centre=centre,
            span=(
                pl.when(get("in_doubt") == 1).then(math.inf).otherwise(get("kept_min")),
                get("kept_max"),
            ),
        )

    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        covariances = {name: get(f"cov{k}") for k, name in enumerate(bound.partners)}
        return {"center": place(get("centre")), "cov": covariances}

    def candidates(
        self, grouped: GroupedFrame, bound_rules: Sequence[BoundRule], parameters: ParametersOf
    ) -> list[Candidates]:
        from polars_outliers.kernels.covariance.blame import CellBlame
        from polars_outliers.kernels.sources.blocks import NO_CODES
        from polars_outliers.kernels.trimming.columns import Columns

        bound, names = bound_rules[0], bound_rules[0].partners
        values = [
            grouped.frame.get_column(name)
            if bound.step(name) == 1
            else grouped.frame.select(bound.number(name)).to_series()
            for name in names
        ]
        columns = Columns.of(values, [name in bound.logged for name in names])
        blame = CellBlame(columns, grouped.groups.codes, list(map(parameters, names)), self.cutoff)

        def of_column(j: int) -> Candidates:
            terms = partial(blame.terms, j)
            return Candidates(blame.candidates[j], NO_CODES, terms, lambda: blame.residuals[j])

        return [of_column(names.index(each.column)) for each in bound_rules]
