"""Measuring in a new process, where memory, threads and imports start from nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


def run_code(code, **environment):
    """Run Python code, and give the JSON that it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def run_probe(probe, *arguments, **environment):
    """Call a function of `probes` with plain values."""
    call = f"probes.{probe.__name__}(*{arguments!r})"
    code = f"import json; from benchmarks import probes; print(json.dumps({call}))"
    return run_code(code, **environment)
