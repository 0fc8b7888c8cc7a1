import pytest

from tests.core.support import Runner

BACKENDS = ["polars", "numba"]
ENGINES = ["eager", "in-memory", "streaming"]


@pytest.fixture(params=[(b, e) for b in BACKENDS for e in ENGINES], ids="-".join)
def run(request):
    """Both back ends, eager and lazy, on both of Polars' engines."""
    return Runner(*request.param)


@pytest.fixture(params=[("polars", "streaming"), ("numba", "eager")], ids="-".join)
def run_both(request):
    """Each back end the way "auto" uses it, for tests that have many cases of their own."""
    return Runner(*request.param)


@pytest.fixture(params=ENGINES)
def run_lines(request):
    """Every engine, for the rules that always run in the kernels."""
    return Runner("auto", request.param)
