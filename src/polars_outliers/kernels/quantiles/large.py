"""Statistics of large groups, as plans of passes. The rows stay where they are."""

from dataclasses import replace
from functools import partial

import numpy as np

from polars_outliers.base.statistics import FEWEST_STRAYS, Deviation, Mean
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.quantiles import bins, select, strays
from polars_outliers.kernels.quantiles.grid import Sample
from polars_outliers.kernels.quantiles.moments import add_offsets, moments
from polars_outliers.kernels.quantiles.passes import Pass, Plan
from polars_outliers.kernels.quantiles.population import Distances, Population, Subset
from polars_outliers.kernels.quantiles.search import Counted, Search
from polars_outliers.kernels.quantiles.wanted import Found, Wanted, deviations
from polars_outliers.kernels.sources.blocks import Block, read_only


def plan_quantiles(search: Search, wanted: Wanted, sample: Sample) -> Plan[Found]:
    """Find a column's counts, its quantiles, and all that rests on those."""
    n, values, counted = yield from search.quantiles(wanted.plain, sample)
    found: Found = {"n": n, **dict(zip(wanted.plain.members, values, strict=True))}
    if wanted.log:
        assert counted
        found["zeros"] = counted.counts[:, bins.ZERO].astype(np.int64)
        found["negatives"] = counted.counts[:, bins.NEGATIVE].astype(np.int64)
    for centre, quantiles in wanted.around.items():
        centres = np.where(np.isfinite(found[centre]), found[centre], 0.0)
        distances = Distances(np.column_stack([centres, np.full(len(n), -1.0)]), wanted.log)
        around = Search(
            replace(search.population, distances=distances), search.sizes, search.budget
        )
        own = Sample(distances.of(sample.values, sample.groups.codes), sample.groups)
        values = (yield from around.quantiles(quantiles, own)).values
        found |= dict(zip(quantiles.members, values, strict=True))
    for each in wanted.strays:
        found[each] = yield from _plan_strays(search, strays.centres_of(each, found), counted)
    return found


def _plan_strays(search: Search, centres: Floats | None, counted: Counted | None) -> Plan[Floats]:
    """Read again only the groups without spread, and of those not the common value's own bin."""
    none = np.full(len(search.sizes), np.nan)
    if centres is None:
        return none
    if counted is None:
        population = replace(search.population, distances=Distances(centres, search.log))
        return (
            yield from _plan_typical(replace(search, population=population), centres, search.log)
        )
    grid = counted.binned.grid
    distances, everyone = Distances(centres, search.log), np.arange(grid.groups, dtype=np.uint32)
    chosen: Mask = np.zeros((grid.groups, 1 << grid.shift), np.bool_)
    chosen[~np.isnan(centres[:, 1]), bins.FIRST : -1] = True
    for pinned in grid.pins:
        chosen[everyone, grid.bins_of(pinned)] &= ~np.isnan(distances.of(pinned, everyone))
    sizes: Ints = (counted.counts * chosen).sum(1, np.int64)
    chosen[sizes < FEWEST_STRAYS], sizes[sizes < FEWEST_STRAYS] = False, 0
    if not sizes.any():
        return none
    subset = Subset(
        counted.binned, chosen.ravel(), np.repeat(everyone, 1 << grid.shift), int(sizes.sum())
    )
    others = Search(Population(search.population.column, subset, distances), sizes, search.budget)
    return (yield from _plan_typical(others, centres, search.log))


def _plan_typical(others: Search, centres: Floats, logged: bool) -> Plan[Floats]:
    n, ranks, _ = yield from others.quantiles(strays.RANKS, None)
    return strays.typical(ranks, n, centres[:, 0], logged)


def plan_moments(column: str, groups: int, log: bool) -> Plan[Found]:
    """Find a column's counts, means and standard deviations."""
    step = partial(_block_moments, column, groups, log)
    counts, means, squares, zeros, negatives = yield Pass(column, step, _pooled, 5 * groups)
    n = counts.astype(np.int64)
    found: Found = {"n": n, Mean(): np.where(n > 0, means, np.nan)}
    if log:
        found |= {"zeros": zeros.astype(np.int64), "negatives": negatives.astype(np.int64)}
    return found | {Deviation(): deviations(squares, n)}


def _block_moments(column: str, groups: int, log: bool, block: Block) -> Floats:
    """Give rows of each group's count, mean, sum of squares, zeros and negatives."""
    values, codes = block.values(column), block.codes
    result = n, means, squares, zeros, negatives = np.zeros((5, groups))
    if log:
        rows = np.flatnonzero(values <= 0)
        for out, kind in ((zeros, values[rows] == 0), (negatives, values[rows] > -np.inf)):
            out += np.bincount(codes[rows[kind]], minlength=groups) if len(codes) else kind.sum()
        negatives -= zeros
        with np.errstate(all="ignore"):
            values = read_only(np.log(values))
    if len(codes):
        sums = np.tile([np.nan, 0, 0, 0], (groups, 1))
        origins, counts, firsts, seconds = sums.T
        # The second pass, around a first estimate, loses nothing to a large mean.
        for _ in range(2):
            sums[:, 1:] = 0
            add_offsets(values, codes, sums)
            with np.errstate(all="ignore"):
                origins += firsts / counts
                squares[:] = np.maximum(seconds - firsts * firsts / counts, 0)
        n[:], means[:] = counts, origins
    else:
        values, starts, count = values.copy(), np.array([0, block.size]), np.empty(1, np.int64)
        select.compact(values, starts, count)
        moments(values, starts, count, means[:1], squares[:1])
        n[:1] = count
    means[n == 0] = squares[n == 0] = 0
    return result


def _pooled(parts: list[Floats]) -> Floats:
    total = n, means, squares, *_ = parts[0].copy()
    with np.errstate(all="ignore"):
        for part in parts[1:]:
            more, other_means, other_squares = part[:3]
            gap, share = other_means - means, more / np.maximum(n + more, 1)
            squares += other_squares + gap * share * n * gap
            means += gap * share
            n += more
            total[3:] += part[3:]
    return total
