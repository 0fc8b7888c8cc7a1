"""Timing a call beside its peers."""

import os
import random
import re
import time
import timeit

from benchmarks.data import TOY
from benchmarks.goals import FIXED, OURS, READ

ONLY_PEERS = os.environ.get("BENCH_PEERS", "")

# These keep the whole suite within half an hour on two cores.
SECONDS_PER_ROW = 3
MOST_ROUNDS = 1 if TOY else 9
# One such round follows the first calls. Shorter ones come four times at least.
LONG_ROUND_SECONDS = 8
SLOW_SECONDS = 2  # A peer that takes longer runs once, unless it may set the row's first figure.
CLOSE = 1.25  # The runner-up among peers stays in while it is this close to the best.

# BLAS threads spin for some 30 ms after a call, on the cores that the next call needs.
SETTLE_SECONDS = 0 if TOY else 0.04


class Row:
    """The measurements of one test: `seconds` by contender, and other figures in `notes`.

    A test whose contenders never call BLAS may set `settle_seconds` to 0.
    """

    def __init__(self, benchmark, work):
        self.work = work
        self.seconds = {}
        self.notes = {}
        self.settle_seconds = SETTLE_SECONDS
        self._benchmark = benchmark

    @property
    def measured(self):
        return self.seconds | self.notes

    def note(self, figures=(), **more):
        self.notes.update(figures, **more)

    def race(self, ours, peers=None, same=None, read=None, variants=None, fewest=4):
        """Time `ours` in turns with the others, keep each one's best, and return our answer.

        `variants` are further calls of ours, which run in every round. `same(our_answer, theirs)`
        checks them and the `peers`. A close race needs more than the usual `fewest` rounds.
        """
        variants = variants or {}
        peers = {name: call for name, call in (peers or {}).items() if wanted(name)}
        answer = self._time(OURS, ours)
        for name, call in (variants | peers).items():
            theirs = self._time(name, call)
            if same:
                same(answer, theirs)
        again = variants | {name: peers[name] for name in peers if self._may_count(name)}
        if len(peers) > 2:
            # The first one paid for the allocator's growth, which can hide that it is the best.
            again.update([next(iter(peers.items()))])
        if read:
            self._time(READ, read)
            again[READ] = read

        shuffler = random.Random(0)

        def others():
            # A call finds memory as the last one left it, which can be worth a third of its time.
            for name, call in shuffler.sample(list(again.items()), len(again)):
                self._time(name, call)
                if name in peers and not self._may_count(name):
                    del again[name]
            time.sleep(self.settle_seconds)

        # Our first call may have compiled, so it counts for no more than the others together.
        cost = sum(self.seconds[name] for name in again) or self.seconds[OURS]
        cost += min(cost, self.seconds[OURS])
        fewest = 1 if TOY or cost > LONG_ROUND_SECONDS else fewest
        rounds = max(min(int(SECONDS_PER_ROW / cost), MOST_ROUNDS), fewest)
        self._benchmark.pedantic(ours, setup=others, rounds=rounds)
        if self._benchmark.stats:
            self.seconds[OURS] = min(self.seconds[OURS], self._benchmark.stats.stats.min)
        return answer

    def fixed_cost(self, call_on, frame):
        """Note the time of a call on so few rows that nearly all of it is Python, on one thread."""
        few = frame.head(1000)
        self.note({FIXED: min(timeit.repeat(lambda: call_on(few), number=1, repeat=MOST_ROUNDS))})

    def once(self, measure):
        """Run a measurement that keeps its own figures, such as one in a fresh process."""
        self.note(self._benchmark.pedantic(measure))

    def _time(self, name, call):
        time.sleep(self.settle_seconds)
        start = time.perf_counter()
        answer = call()
        seconds = time.perf_counter() - start
        self.seconds[name] = min(seconds, self.seconds.get(name, seconds))
        return answer

    def _may_count(self, peer):
        """Tell whether more rounds of a peer could change a figure, and are worth their time."""
        seconds = self.seconds[peer]
        for position, goal in enumerate(self.work.goals):
            kind = goal.over if peer in goal.over else goal.under
            if peer in kind and (position == 0 or seconds <= SLOW_SECONDS):
                leaders = sorted(self.seconds[name] for name in kind if name in self.seconds)[:2]
                if seconds in leaders and seconds <= CLOSE * leaders[0]:
                    return True
        return False


def wanted(peer):
    return re.search(ONLY_PEERS, peer, re.IGNORECASE) is not None
