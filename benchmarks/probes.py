"""What runs in a new process. It imports no peer, whose memory and load time would count."""

import ctypes
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import polars_outliers as po
from benchmarks.data import Shape, correlated, read_arrays, read_frame, regression, size

BUDGET = "512MiB"
COLUMNS = ["x0", "x1", "x2", "x3"]


class Job(NamedTuple):
    call: Callable
    read: Callable
    outliers: Callable  # Gives the mask of rows that `call` flagged.
    input_bytes: int


def load_kernels():
    """Load the kernels now, since `backend="auto"` chooses by whether they are."""
    po.flag(pl.DataFrame({"x": np.arange(100.0)}), backend="numba")


def job(name, rows):
    """Prepare one of the main calls on 8 columns."""
    load_kernels()
    if name.startswith("flag"):
        shape = {
            "flag": Shape(rows=rows),
            "flag_10k_groups": Shape(rows=rows, groups=10_000),
            "flag_one_column": Shape(rows=8 * rows, width=1, groups=0),
        }[name]
        frame = shape.frame()
        return Job(
            partial(po.flag, frame, by=shape.by),
            partial(read_frame, frame),
            lambda flagged: flagged["x0_outlier"].to_numpy(),
            frame.drop(shape.by).estimated_size(),
        )
    if name == "robust_cov":
        X, _ = correlated(size(rows), 8)
        call = partial(po.robust_cov, X)
        return Job(call, partial(read_arrays, X), lambda fit: fit.outliers, X.nbytes)
    if name == "mcd":
        X, _ = correlated(size(rows), 8)
        frame = pl.DataFrame(X).with_columns(key=pl.int_range(pl.len()) % size(100, toy=1))
        call = partial(po.flag, frame, by="key", rule=po.MCD())
        return Job(call, partial(read_frame, frame), lambda flagged: flagged[:, -1], X.nbytes)
    X, y, _ = regression(size(rows), 8, order="F" if name.endswith("_F") else "C")
    fit = po.robust_fit if name == "robust_fit" else partial(po.trim_fit, rounds=5)
    return Job(partial(fit, X, y), partial(read_arrays, X, y), lambda fit: fit.outliers, X.nbytes)


def threads(name, rows, rounds):
    """Give the best time of a job, the cores it kept busy, and a checksum of its answer."""
    work = job(name, rows)
    checksum = int(np.flatnonzero(work.outliers(work.call())).sum())
    times = []
    busy = time.process_time()
    for _ in range(rounds):
        start = time.perf_counter()
        work.call()
        times.append(time.perf_counter() - start)
    return min(times), (time.process_time() - busy) / sum(times), checksum


def _peak_bytes():
    # Unlike getrusage, this starts anew with each program and can be reset.
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def extra_memory(name, rows):
    """Give a job's peak above what the process held before it, its result included."""
    # Loading the kernels is a fixed cost. An input this small leaves little for the job to reuse.
    small = job(name, rows // 25)
    small.call()
    work = job(name, rows)
    answer, extra = _with_peak(work.call)
    count = len(work.outliers(answer))
    return {"bytes a row": extra / count, "input bytes a row": work.input_bytes / count}


def verb_memory(verb, lazy, rows):
    """Give a verb's peak above what the process held, less its new result, against the input."""

    def call(frame):
        source, columns = frame.lazy() if lazy else frame, frame.columns[1:]
        if verb in ("outliers", "summary"):
            result = getattr(po, verb)(source, columns, by="key")
        else:
            result = po.clean(source, columns, by="key", action=verb)
        return result.lazy().collect()

    load_kernels()
    call(Shape(rows=rows // 25, noise="heavy").frame())
    frame = Shape(rows=rows, noise="heavy").frame()
    result, extra = _with_peak(partial(call, frame))
    checked = frame.drop("key").estimated_size()
    # Each text takes a view of 16 bytes, which the estimate leaves out.
    text = result.select(pl.selectors.string())
    whole = result.drop(text.columns).estimated_size() + 16 * text.width * text.height
    # Blanking values shares them with the input, and needs only a bit for each.
    new = {"null": checked / 64, "cap": checked}.get(verb, whole)
    return (extra - new) / checked


def _with_peak(call):
    # Freed memory that the process still held would hide what the job takes.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_bytes()
    return call(), _peak_bytes() - before


def fit_and_clean(paths, model_path, output):
    """Fit within the budget and clean. Give the seconds of each, and the peak in MiB."""
    start = time.perf_counter()
    po.fit(pl.scan_parquet(paths), COLUMNS, by="key", memory=BUDGET).save(model_path)
    fitting = time.perf_counter() - start
    return fitting, *clean(paths, model_path, output)


def clean(paths, model_path, output):
    start = time.perf_counter()
    po.load(model_path).clean(pl.scan_parquet(paths), action="drop").sink_parquet(output)
    return time.perf_counter() - start, _peak_bytes() / 2**20


def first_flag(shape, backend):
    """Time the first `flag` of a process, and count its outliers."""
    shape = Shape(**shape)
    frame = shape.frame()
    assert "llvmlite" not in sys.modules
    start = time.perf_counter()
    flagged = po.flag(frame, by=shape.by, backend=backend)
    return time.perf_counter() - start, flagged["x0_outlier"].sum()
