"""How time and memory follow the rows and the threads."""

import os

import pytest

from benchmarks import probes
from benchmarks.data import size
from benchmarks.fresh import needs_linux, run_probe
from benchmarks.matrix import VERBS

JOBS = ["flag", "trim_fit", "robust_fit"]
ROWS = 5_000_000


@pytest.mark.parametrize("name", JOBS)
def test_growth(row, name):
    large, small = probes.job(name, 10_000_000), probes.job(name, 1_000_000)

    def same_share(ours, theirs):
        assert large.outliers(ours).mean() == pytest.approx(
            small.outliers(theirs).mean(), abs=size(0.002, toy=0.05)
        )

    row.race(
        large.call, variants={"a tenth of the rows": small.call}, same=same_share, read=large.read
    )


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("name", [*JOBS, "flag_10k_groups", "flag_one_column"])
def test_threads(row, name):
    def measure():
        (one, busy, answer), (two, both, same) = (
            run_probe(probes.threads, name, ROWS, size(5, toy=1), POLARS_MAX_THREADS=threads)
            for threads in "12"
        )
        assert answer == same
        # While the work is serial, one of the two cores is idle.
        serial = 100 * max(2 - both, 0) / both
        times = {"seconds on 1": one, "seconds on 2": two}
        return times | {"cores busy on 1": busy, "serial share": serial}

    row.once(measure)


@needs_linux
@pytest.mark.parametrize("name", [*JOBS, "trim_fit_F", "robust_cov", "mcd"])
def test_memory(row, name):
    row.once(lambda: run_probe(probes.extra_memory, name, ROWS))


@needs_linux
@pytest.mark.parametrize("kind", ["eager", "lazy"])
def test_verb_memory(row, kind):
    verbs = size(len(VERBS) - 1, toy=1)
    row.once(
        lambda: {v: run_probe(probes.verb_memory, v, kind == "lazy", ROWS) for v in VERBS[-verbs:]}
    )
