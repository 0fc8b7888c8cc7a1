import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars_outliers

HERE = Path(__file__).parent


def run(*arguments, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_kernels_pass_as_plain_python():
    """There every index is checked."""
    files = [str(HERE / f"test_{name}.py") for name in ("statistics", "marks", "grouping", "lines")]
    output = run("-m", "pytest", "-qx", *files, cwd=HERE.parents[1], NUMBA_DISABLE_JIT="1")
    assert " passed" in output


def test_editing_a_helper_leaves_no_stale_cache(tmp_path):
    package = tmp_path / "polars_outliers"
    source = Path(polars_outliers.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    code = (
        "import numpy as np; from polars_outliers.quantiles.bins import sample_rows as pick;"
        "rows = np.zeros(1, np.uint32); pick(1000, rows[:0], np.ones(1), 1000, 1, rows);"
        "print(rows[0], len(pick.stats.cache_hits))"
    )
    row, hits = run("-c", code, cwd=tmp_path).split()
    assert (row != "0", hits) == (True, "0")
    assert run("-c", code, cwd=tmp_path).split() == [row, "1"]
    helper = package / "base" / "bits.py"
    helper.write_text(helper.read_text().replace("2.0**-32 * bound", "0"))
    assert run("-c", code, cwd=tmp_path).split() == ["0", "0"]
