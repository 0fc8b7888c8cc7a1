"""Exact statistics of large groups from passes over a source, in bounded memory.

Quantiles take a pass to sample and one to sift; see `kernels.brackets`. The same steps run on
threads, on a scan and on a cluster.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers.base.jit import Floats, Indices, Ints
from polars_outliers.base.statistics import Deviation, Mean, Quantile, Statistic
from polars_outliers.quantiles import brackets, select
from polars_outliers.quantiles.levels import Found, as_arrays, by_centre, deviations
from polars_outliers.quantiles.moments import moments
from polars_outliers.sources import group, pool
from polars_outliers.sources.blocks import (
    NO_CODES,
    Block,
    Source,
    batches,
    chained,
    offsets,
    read_only,
    spans,
)
from polars_outliers.sources.grouping import Groups

_NO_CENTRES: Floats = np.empty(0)
# A window holds this many rows for each group: enough for the vector loops to pay.
_RUN = 384
_SMALLEST_WINDOW = 512
# A thinned bracket still gathers this many values, which narrows it sevenfold or more.
FEWEST_GATHERED = 1024


def measure_passes(
    source: Source, sizes: Ints, wanted: Mapping[str, set[Statistic]], room: int
) -> dict[str, Found]:
    """Measure columns, holding about `room` values at a time. Medcouples can't be had this way."""
    stages = {name: list(by_centre(statistics).items()) for name, statistics in wanted.items()}
    counts: dict[str, Ints] = {}
    found: dict[str, dict[Statistic, Floats]] = {name: {} for name in wanted}
    for depth in range(max(map(len, stages.values()))):
        searches = {
            name: _Search(own[depth][1], found[name][own[depth][0]] if depth else None, len(sizes))  # type: ignore[index]
            for name, own in stages.items()
            if depth < len(own)
        }
        _find_quantiles(source, sizes, searches, room)
        for name, search in searches.items():
            counts[name] = search.usable
            found[name] |= dict(zip(search.quantiles, search.out.T, strict=True))
    if rest := [n for n in wanted if n not in counts or wanted[n] & {Mean(), Deviation()}]:
        step = partial(_block_moments, rest, len(sizes))
        for name, (n, means, squares) in zip(rest, source.fold(rest, step, _pool), strict=True):
            counts[name] = n.astype(np.int64)
            found[name][Mean()] = np.where(n > 0, means, np.nan)
            found[name][Deviation()] = deviations(squares, counts[name])
    return {name: (counts[name], found[name]) for name in wanted}


class _Sieve(NamedTuple):
    """What a block needs to know to sift one column."""

    brackets: Floats
    centres: Floats


@dataclass
class _Sifted:
    """What blocks found in one column: counts, and runs of gathered values with their lengths."""

    usable: Ints
    counts: Ints
    runs: list[tuple[Floats, Indices]] = field(default_factory=list)


class _Search:
    """The search for some quantiles in every group of one column."""

    def __init__(self, quantiles: list[Quantile], centres: Floats | None, groups: int) -> None:
        self.quantiles = quantiles
        self.shares, self.methods = as_arrays(quantiles)
        shape = (groups, len(quantiles))
        self.centres = _NO_CENTRES
        if centres is not None:
            self.centres = np.where(np.isfinite(centres), centres, 0.0)
        self.brackets = np.tile([-np.inf, np.inf, 1.0], (*shape, 1))
        self.proven = self.brackets.copy()
        self.expected = np.empty(shape)
        self.out = np.full(shape, np.nan)
        self.usable = np.zeros(groups, np.int64)

    def start(self, pieces: list[Floats], groups: Groups, sizes: Ints) -> None:
        """Set the brackets from a sample."""
        sample, counts = np.empty(groups.starts[-1]), np.empty(len(sizes), np.int64)
        done = len(sample)
        while pieces:
            piece = pieces.pop()
            done -= len(piece)
            group.scatter(read_only(piece), groups.places[done:], sample)
        select.compact(sample, groups.starts, counts)
        if len(self.centres):
            select.distances(sample, groups.starts, counts, self.centres, sample)
        brackets.from_sample(
            sample, groups.starts, counts, self.shares, self.brackets, self.expected
        )
        self.expected *= np.maximum(sizes, 1)[:, None]

    def sieve(self, room: float) -> _Sieve:
        """Plan a pass. If the brackets hold too much, it gathers a sample to narrow them by."""
        unknown = self.expected > 0
        most = np.inf
        if self.expected.sum() > room:
            most = max(room / unknown.sum(), FEWEST_GATHERED)
        self.brackets[..., 2] = np.minimum(most / np.maximum(self.expected, 1), 1) * unknown
        return _Sieve(self.brackets, self.centres)

    def advance(self, sifted: _Sifted, room: int) -> None:
        """Take in a pass's results. Piling the runs up copies them, so that is done in parts."""
        self.usable, wanted = sifted.usable, len(self.shares)
        piles = offsets(sum(sizes.sum(0, np.int64) for _, sizes in sifted.runs))  # type: ignore[arg-type]

        def resolve(part: slice) -> None:
            starts = piles[part.start * wanted : part.stop * wanted + 1]
            starts = starts - starts[0]
            gathered, cursors = np.empty(starts[-1]), starts[:-1].copy()
            for run in sifted.runs:
                group.deal(*run, part.start * wanted, cursors, gathered)
            counted = sifted.usable[part], sifted.counts[part], self.shares, self.methods
            state = (each[part] for each in (self.brackets, self.proven, self.expected, self.out))
            brackets.resolve(gathered, starts, *counted, *state)

        pool.run(resolve, batches(piles[::wanted], max(room // (4 * pool.size()), 1)))
        sifted.runs.clear()


def _find_quantiles(source: Source, sizes: Ints, searches: dict[str, _Search], room: int) -> None:
    # A sample of n^(2/3) balances its own cost against that of the candidates that it leaves.
    rows = int(sizes.sum())
    sampled = max(1.0, min(1.5 * float((sizes ** (2 / 3)).sum()), room / 4))
    stride = max(1, math.ceil(rows / sampled))
    names = list(searches)
    for span in spans(len(names), max(1, int(room / sampled) - 3)):
        _start(source, sizes, {name: searches[name] for name in names[span]}, stride)
    for attempt in range(1, 2**31):
        bundle: dict[str, _Search] = {}
        total = 0.0
        for name, search in searches.items():
            need = search.expected.sum()
            if need > 0 and (not bundle or total + need <= room):
                bundle[name], total = search, total + need
        if not bundle:
            return
        # With few groups, one part's copy may be most of what was gathered.
        _advance(source, bundle, room if len(sizes) >= 8 else room // 2, attempt)


def _start(source: Source, sizes: Ints, searches: dict[str, _Search], stride: int) -> None:
    names = list(searches)
    blocks = source.fold(names, partial(_sample, names, stride), chained)
    groups = Groups.single(sum(len(values[0]) for _, values in blocks))
    if len(sizes) > 1:
        groups = Groups.of_codes(np.concatenate([codes for codes, _ in blocks]), len(sizes))
    pieces = {name: [values[i] for _, values in blocks] for i, name in enumerate(names)}
    del blocks
    groups.places  # noqa: B018 (once, before the threads need it)
    pool.run(lambda name: searches[name].start(pieces[name], groups, sizes), names)


def _advance(source: Source, searches: dict[str, _Search], room: int, attempt: int) -> None:
    sieves = {name: search.sieve(room) for name, search in searches.items()}
    sifted = source.fold(list(sieves), partial(_sift, sieves, attempt), _add)
    pool.run_outer(lambda name: searches[name].advance(sifted[name], room), searches)


def pick_rows(block: Block, stride: int, seed: int = 0) -> Indices:
    """Pick one random row in each `stride`."""
    rows = np.empty(block.size // stride + 1, np.uint32)
    return rows[: brackets.sample_rows(block.size, stride, block.first ^ seed, rows)]


def _sample(names: Sequence[str], stride: int, block: Block) -> list[tuple[Indices, list[Floats]]]:
    rows = pick_rows(block, stride)
    codes = block.codes[rows] if len(block.codes) else NO_CODES
    return [(codes, [block.sample(name, rows) for name in names])]


def _sift(sieves: dict[str, _Sieve], attempt: int, block: Block) -> dict[str, _Sifted]:
    groups = len(next(iter(sieves.values())).brackets)
    width = max(1, min(max(groups * _RUN, _SMALLEST_WINDOW), block.size))
    stops, places = np.zeros((-(-block.size // width), groups), np.uint32), NO_CODES
    if groups > 1:
        places = np.empty_like(block.codes)
        group.place_in_windows(block.codes, width, stops, places)
    else:
        stops[:, 0] = np.minimum(block.size - width * np.arange(len(stops)), width)
    window, results = np.zeros(width + brackets.PADDING), {}
    out = np.empty(block.size * max(sieve.brackets.shape[1] for sieve in sieves.values()) + 1)
    for name, sieve in sieves.items():
        shape = sieve.brackets.shape[:2]
        found = results[name] = _Sifted(np.zeros(groups, np.int64), np.zeros((*shape, 4), np.int64))
        sizes = np.zeros((len(stops), *shape), np.uint32)
        size = brackets.sift(
            block.values(name),
            places,
            stops,
            sieve.centres,
            sieve.brackets,
            block.first + attempt,
            window,
            found.usable,
            found.counts,
            sizes,
            out,
        )
        found.runs.append((out[:size].copy(), sizes.reshape(len(stops), math.prod(shape))))
    return results


def _add(parts: list[dict[str, _Sifted]]) -> dict[str, _Sifted]:
    return {
        name: _Sifted(
            np.sum([part[name].usable for part in parts], axis=0),
            np.sum([part[name].counts for part in parts], axis=0),
            chained([part[name].runs for part in parts]),
        )
        for name in parts[0]
    }


def _block_moments(names: Sequence[str], size: int, block: Block) -> Floats:
    """Give each column's count, mean and sum of squares in each group."""
    groups = Groups.of_codes(block.codes, size) if size > 1 else Groups.single(block.size)
    values, counts = np.empty(block.size), np.empty(size, np.int64)
    result = np.empty((len(names), 3, size))
    for name, (n, means, squares) in zip(names, result, strict=True):
        groups.arrange(block.values(name), values)
        select.compact(values, groups.starts, counts)
        moments(values, groups.starts, counts, means, squares)
        n[:] = counts
        means[counts == 0] = squares[counts == 0] = 0
    return result


def _pool(parts: list[Floats]) -> Floats:
    total = parts[0].copy()
    n, means, squares = total.swapaxes(0, 1)
    for part in parts[1:]:
        more, other_means, other_squares = part.swapaxes(0, 1)
        gap, share = other_means - means, more / np.maximum(n + more, 1)
        squares += other_squares + gap * share * n * gap
        means += gap * share
        n += more
    return total
