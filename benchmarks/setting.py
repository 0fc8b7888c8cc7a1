"""The hardware and the versions of a run."""

import platform
import shutil
import subprocess
from importlib.metadata import version

import polars as pl
import psutil

PACKAGES = (
    *("polars-outliers", "polars", "numba", "numpy", "pandas", "duckdb"),
    *("scikit-learn", "polars-ds", "distributed"),
)


def robustbase_version():
    """Give the version of R's robustbase, or None where it is not installed."""
    if not shutil.which("Rscript"):
        return None
    code = 'cat(format(packageVersion("robustbase")))'
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True).stdout or None


def describe_setting():
    versions = {"Python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    if robustbase := robustbase_version():
        versions["robustbase"] = robustbase
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "threads": pl.thread_pool_size(),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "versions": versions,
    }
