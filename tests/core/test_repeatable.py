"""The same bits from any number of threads, from callers at once, after a fork, and uncached."""

import hashlib
import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import polars_outliers as po
from tests.core.support import RULES, beta, messy, noisy_line, python

IMPORT = "from tests.core.test_repeatable import *\n"


def digest(parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()


def array_results():
    X, y = noisy_line(0, 200_000, 3)
    fits = po.trim_fit(X, y, rounds=3), po.robust_fit(X, y)
    return digest(a.tobytes() for fit in fits for a in (beta(fit), fit.residuals, fit.kept))


def frame_results():
    frame, results = messy(n=250_000).lazy(), []
    for by in (None, "g"):
        tables = [po.fences(frame, "x", by=by, rule=RULES, backend="numba")]
        tables.append(po.fences(frame, "x", by=by, rule=RULES[:4], backend="polars"))
        tables.append(po.outliers(frame, ["x", "y"], by=by, rule=po.ZScore()))
        with warnings.catch_warnings(action="ignore", category=po.UnjudgedWarning):
            results += [str(table.collect().rows()).encode() for table in tables]
    return digest(results)


@pytest.fixture(scope="module")
def expected():
    return f"{array_results()} {frame_results()}"


@pytest.mark.parametrize("threads", ["1", "5"])
def test_any_thread_count(expected, threads):
    code = IMPORT + "print(array_results(), frame_results())"
    assert python(code, POLARS_MAX_THREADS=threads) == expected


def test_four_callers_at_once_from_the_first_call(expected):
    assert python(IMPORT + "print(*at_once())") == expected


def at_once():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: (array_results(), frame_results()), range(4)))
    [only] = set(results)
    return only


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_after_a_fit_in_the_parent(expected):
    code = """
import multiprocessing
array_results()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(array_results).get(timeout=120))
"""
    assert python(IMPORT + code) == expected.split()[0]


def test_a_read_only_install_and_home_folder(tmp_path):
    package = tmp_path / "polars_outliers"
    shutil.copytree(Path(po.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions don't stop root. A file where a folder must go stops everyone.
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    before = set(tmp_path.rglob("*"))
    home = str(package / "__pycache__" / "home")
    code = f"""
import polars as pl, polars_outliers as po
assert po.__file__.startswith({str(package)!r})
print(po.outliers(pl.DataFrame({{"x": [10, 11, 12, 13, 50]}}), backend="numba")["row"].item())
"""
    folders = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    assert python(code, PYTHONPATH=str(tmp_path), **folders) == "4"
    assert set(tmp_path.rglob("*")) == before
