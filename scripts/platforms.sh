#!/usr/bin/env bash
# Try the package with other versions and on other platforms. The Makefile runs these parts:
#
#   scripts/platforms.sh lowest [ARGS...]    a test of each dependency, at its lowest version
#   scripts/platforms.sh wheels              resolve for each platform and Python, wheels only
#   scripts/platforms.sh windows [ARGS...]   the tests of files and the command, under wine
#   scripts/platforms.sh arm64 [ARGS...]     tests of the kernels, under qemu
#
# ARGS go to pytest, in place of the usual selection. Every part needs uv. The last two need Linux
# on x86-64, micromamba, and Debian's binutils, wine, wine64, qemu-user, libc6-arm64-cross and
# libstdc++6-arm64-cross. Environments and compiled kernels are kept in PLATFORMS_DIR.
set -euo pipefail
cd "$(dirname "$0")/.."

WORK=${PLATFORMS_DIR:-$PWD/.platforms}
PYTHON_VERSION=3.12
mkdir -p "$WORK"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

need() {
    command -v "$1" >/dev/null || { echo "$1 is missing: see the top of $0" >&2; exit 2; }
}

resolve() {
    uv pip compile --quiet --no-header --no-annotate "$@"
}

lowest() {
    local prefix=$WORK/lowest
    uv venv --quiet --allow-existing --python "$(command -v python3)" "$prefix"
    resolve --python "$prefix" --only-binary :all: --resolution lowest-direct --all-extras \
        pyproject.toml >"$prefix/versions.txt"
    uv pip install --quiet --python "$prefix" -r "$prefix/versions.txt" \
        pytest pytest-xdist pandas duckdb "moto[s3]" flask flask-cors
    [ $# != 0 ] || set -- --numprocesses 2 --dist loadfile \
        tests/kernels/test_statistics.py::test_{selection_in_place,bins_in_memory} \
        tests/kernels/test_grouping.py::test_text_in_chunks_whose_views_look_alike \
        tests/kernels/test_trimming.py \
        tests/io/test_{footer,patch,encodings,workbooks}.py \
        tests/io/buckets/test_s3.py::test_a_night_in_a_bucket \
        tests/cli/test_config.py \
        tests/cli/test_scheduler.py::test_check \
        tests/plot/test_report.py::test_a_model_of_other_rows \
        tests/test_sklearn.py::test_a_frame_is_capped_by_group_and_keeps_its_kind
    PYTHONPATH=$PWD/src NUMBA_CACHE_DIR=$prefix/kernels "$prefix/bin/python" -m pytest "$@"
}

wheels() {
    local platform version chosen status=0
    for platform in {x86_64,aarch64}-{manylinux_2_28,apple-darwin} x86_64-pc-windows-msvc; do
        for version in 3.{11..15}; do
            [[ $platform$version != x86_64-apple-darwin3.1[45] ]] || continue # numba has no wheel.
            local target=(--python-platform "$platform" --python-version "$version")
            # An installer takes the newest release even if it must build it, so choose as it does.
            chosen=$(resolve "${target[@]}" --all-extras pyproject.toml)
            # Thrift has no wheel for 3.15, and needs none: its compiled half is optional.
            [ "$version" != 3.15 ] || chosen=$(grep -v ^thrift= <<<"$chosen")
            resolve "${target[@]}" --only-binary :all: - <<<"$chosen" >/dev/null &&
                echo "$platform, Python $version: wheels" || status=1
        done
    done
    chosen=$(printf '%s\n' mlflow streamlit | resolve --python-version $PYTHON_VERSION --no-deps -)
    resolve --python-version $PYTHON_VERSION --all-extras pyproject.toml - <<<"$chosen" >/dev/null
    echo "resolves beside ${chosen//$'\n'/ and }"
    return $status
}

# install PREFIX CONDA_PLATFORM UV_PLATFORM SITE_PACKAGES [MORE...]
install() {
    need micromamba
    [ -d "$1/conda-meta" ] || micromamba create --yes --quiet --prefix "$1" --platform "$2" \
        --override-channels --channel conda-forge "python=$PYTHON_VERSION"
    uv pip install --quiet --only-binary :all: --python-platform "$3" \
        --python-version $PYTHON_VERSION --target "$1/$4" -r pyproject.toml pytest pandas "${@:5}"
}

windows() {
    need wine
    local prefix=$WORK/windows site=Lib/site-packages
    install "$prefix" win-64 x86_64-pc-windows-msvc $site --extra={excel,plot,dask} duckdb
    # No installers or debugger, which would wait for a click. NumPy needs Microsoft's C library.
    export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b"
    export WINEPREFIX=$WORK/wine WINEDEBUG=-all
    [ -d "$WINEPREFIX" ] || wine winecfg -v win10

    # Wine 8 lacks three things: WMI's queries, CopyFile2, and the random bytes that Rust asks for.
    rm -f "$prefix/DLLs/_wmi.pyd"
    echo "import _winapi; vars(_winapi).pop('CopyFile2', None)" >"$prefix/$site/wine.pth"
    # Dask waits for the clock to show one time twice, as Windows' does, which ticks at 64 Hz.
    echo "import time; time.time = lambda now=time.time: now() * 64 // 1 / 64" >>"$prefix/$site/wine.pth"
    if [ ! -f "$prefix/bcryptprimitives.dll" ]; then
        echo "EXPORTS ProcessPrng = advapi32.SystemFunction036" >"$WORK/random.def"
        ld -m i386pep --shared -e 0 -o "$prefix/bcryptprimitives.dll" "$WORK/random.def"
    fi

    [ $# != 0 ] || set -- tests/io tests/cli --ignore tests/io/buckets
    # Python under wine needs each of its standard streams to be a pipe.
    : | PYTHONPATH=Z:$PWD/src NUMBA_CACHE_DIR=Z:$WORK/kernels \
        wine "$prefix/python.exe" -m pytest "$@" 2>&1 | cat
}

arm64() {
    need qemu-aarch64
    local prefix=$WORK/arm64
    install "$prefix" linux-aarch64 aarch64-manylinux_2_34 lib/python$PYTHON_VERSION/site-packages
    # Compiling takes nearly all of the time, so these are few tests of many kernels.
    [ $# != 0 ] || set -- tests/kernels/test_{masks,statistics,grouping,lines}.py \
        tests/rules/windows/test_kernels.py -k "nulls_in_a_slice or selection_in_place \
        or (small_groups or bins_in_memory or bins_in_passes) and holes or rows_share \
        or text_in_chunks or both_robust_fits or windows_match or regular_stretches"
    PYTHONPATH=$PWD/src NUMBA_CACHE_DIR=$WORK/kernels qemu-aarch64 -cpu neoverse-n1 \
        -L /usr/aarch64-linux-gnu "$prefix/bin/python$PYTHON_VERSION" -m pytest "$@"
}

need uv
case ${1:-} in
lowest | wheels | windows | arm64) "$@" ;;
*) echo "name a part: lowest, wheels, windows or arm64" >&2 && exit 2 ;;
esac
