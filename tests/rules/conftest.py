from tests.core.conftest import run, run_both, run_lines  # noqa: F401
