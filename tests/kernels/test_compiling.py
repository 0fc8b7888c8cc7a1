import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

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
    files = [str(HERE / f"test_{name}.py") for name in ("statistics", "masks", "grouping", "lines")]
    output = run("-m", "pytest", "-qx", *files, cwd=HERE.parents[1], NUMBA_DISABLE_JIT="1")
    assert " passed" in output


@pytest.mark.skipif("+avx2" not in get_host_cpu_features(), reason="needs AVX2")
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx2,+fma")])
def test_narrower_processors_agree(name, features):
    files = [str(HERE / f"test_{each}.py") for each in ("statistics", "masks")]
    chosen = "picked_by or selection_in_place or bins_in_memory and holes or nulls_in_a_slice"
    variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    assert " passed" in run(
        "-m", "pytest", "-qx", "-k", chosen, *files, cwd=HERE.parents[1], **variables
    )


PICK = (
    "import sys, numpy as np;"
    "from polars_outliers.kernels.quantiles.passes import sample_rows as pick;"
    "rows = np.zeros(1, np.uint32); pick(1000, rows[:0], np.ones(1), 1000, 1, rows);"
    "print(rows[0] > 0, 'numba' in sys.modules)"
)
STATE = (
    "from polars_outliers.base.kernel_cache import are_loaded, are_on_disk;"
    "print('loaded' if are_loaded() else 'cached' if are_on_disk() else 'uncompiled');"
)
COMPILED, LOADED = ["True", "True"], ["True", "False"]


def pick(folder, **variables):
    return run("-c", PICK, cwd=folder, NUMBA_CACHE_DIR=str(folder), **variables).split()


def test_editing_a_helper_leaves_no_stale_cache(tmp_path):
    package = tmp_path / "polars_outliers"
    source = Path(polars_outliers.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    assert run("-c", PICK, cwd=tmp_path).split() == COMPILED
    assert run("-c", PICK, cwd=tmp_path).split() == LOADED
    helper = package / "kernels" / "bits.py"
    helper.write_text(helper.read_text().replace("2.0**-32 * bound", "0"))
    assert run("-c", PICK, cwd=tmp_path).split() == ["False", "True"]


def test_a_bad_file_is_compiled_again(tmp_path):
    assert pick(tmp_path) == COMPILED
    [file] = tmp_path.rglob("*.kernel")
    whole = file.read_bytes()
    for bad in (b"", whole[:-900] + bytes([whole[-900] ^ 1]) + whole[-899:]):
        file.write_bytes(bad)
        assert pick(tmp_path) == COMPILED
    assert pick(tmp_path) == LOADED
    # Permissions don't stop root. A folder where a file must go stops everyone.
    file.unlink()
    file.mkdir()
    assert pick(tmp_path) == COMPILED


def test_processors_share_a_folder(tmp_path):
    for expected in (COMPILED, LOADED):
        assert pick(tmp_path) == expected
        assert pick(tmp_path, NUMBA_CPU_NAME="generic") == expected


def test_the_state_is_known_without_numba(tmp_path):
    def states(code):
        return run("-c", code, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path)).split()

    assert states(f"{STATE}{PICK};{STATE}") == ["uncompiled", *COMPILED, "loaded"]
    assert states(f"{STATE}import sys; print('numba' in sys.modules)") == ["cached", "False"]


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_only_a_terminal_is_told_of_compiling(tmp_path):
    def said(folder, stderr):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / folder)}
        command = [sys.executable, "-c", PICK]
        return subprocess.run(command, env=environment, stderr=stderr, check=True).stderr

    assert said("piped", subprocess.PIPE) == b""
    screen, terminal = os.openpty()
    try:
        said("piped", terminal)
        said("new", terminal)
        assert os.read(screen, 4096).count(b"compiling") == 1
    finally:
        os.close(screen)
        os.close(terminal)


def test_compiling_ahead_reaches_every_kernel():
    code = """
import importlib, pathlib, polars_outliers
from polars_outliers.kernels.jit import _Kernel
from polars_outliers.cli.warmup import compile_kernels
compile_kernels()
root = pathlib.Path(polars_outliers.__file__).parents[1]
for path in root.glob("polars_outliers/**/*.py"):
    if "@kernel" in path.read_text("utf-8"):
        module = importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
        for name, each in vars(module).items():
            if isinstance(each, _Kernel):
                print(name, len(each.variants))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    counts = [line.split() for line in done.stdout.splitlines()]
    assert counts
    assert [name for name, count in counts if count == "0"] == []
