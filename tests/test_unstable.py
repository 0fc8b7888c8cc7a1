"""A later Polars may lack any call that it marks unstable. Then only that call's feature fails."""

import inspect
import sys
from functools import wraps
from pathlib import Path

import polars as pl
import pytest
from polars.io import plugins
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.base import unstable
from polars_outliers.cli import main
from tests.core.support import B, python

KEYS = ["a", "a text that is too long to lie in its view", None]
FRAME = pl.DataFrame({"g": [key for key in KEYS for _ in B], "x": B * 3})
CLEANED = FRAME.filter(pl.col("x") < 50)


@pytest.fixture
def remove(monkeypatch, tmp_path):
    """Take an attribute away, or a function's parameter."""
    monkeypatch.chdir(tmp_path)
    FRAME.write_csv("in.csv")
    FRAME.write_parquet("in.parquet")
    po.fit(FRAME, "x").save("model.parquet")

    def remove(owner, name, parameter=None):
        if parameter is None:
            return monkeypatch.delattr(owner, name)
        function = getattr(owner, name)
        own = inspect.signature(function)
        fewer = own.replace(parameters=[p for p in own.parameters.values() if p.name != parameter])
        assert fewer != own

        @wraps(function)
        def without(*args, **named):
            is_polars_itself = sys._getframe(1).f_globals["__name__"].startswith("polars.")
            if parameter in named and not is_polars_itself:
                raise TypeError(f"{name}() got an unexpected keyword argument {parameter!r}")
            return function(*args, **named)

        without.__signature__ = fewer
        monkeypatch.setattr(owner, name, without)

    return remove


def clean(source, output):
    return main(f"clean {source} --columns x --by g --rule iqr --action drop -o {output}".split())


def assert_the_verbs_work():
    for backend in "polars", "numba":
        assert_frame_equal(po.clean(FRAME, "x", by="g", action="drop", backend=backend), CLEANED)


@pytest.mark.parametrize(
    "gone",
    [
        (pl.LazyFrame, "join", "build_side"),
        (type(pl.col("x").meta), "is_row_separable"),
        (pl.Categories, "random"),
        (pl, "CompatLevel"),
        (pl.Series, "to_arrow", "compat_level"),
        (pl, "BaseExtension"),
        (plugins, "register_io_source", "is_pure"),
        (plugins, "register_io_source", "explain_name"),
    ],
    ids=lambda gone: gone[-1],
)
def test_what_only_saves_time_is_done_without(remove, gone):
    remove(*gone)
    assert_the_verbs_work()
    model = po.fit(FRAME, "x", by="g")
    assert_frame_equal(model.clean(FRAME.lazy(), action="drop").collect(), CLEANED)
    assert clean("in.csv", "out.jsonl --keep x<0") == 0
    assert_frame_equal(pl.read_ndjson("out.jsonl"), CLEANED)


@pytest.mark.parametrize(
    ("gone", "use"),
    [
        ((pl.Expr, "pipe_with_dtype"), lambda: po.is_outlier("x")),
        ((pl.LazyFrame, "collect_batches"), lambda: po.fit(FRAME.lazy(), "x", memory="64MB")),
        ((pl, "read_parquet_metadata"), lambda: po.load("model.parquet")),
        ((pl.LazyFrame, "sink_parquet", "metadata"), lambda: po.fit(FRAME, "x").save("new")),
        ((plugins, "register_io_source"), lambda: po.read_table("in.csv")),
    ],
    ids=lambda each: each[-1] if isinstance(each, tuple) else "",
)
def test_a_feature_names_what_it_lacks(remove, gone, use):
    remove(*gone)
    with pytest.raises(po.OutlierError, match=rf"needs {gone[-1]}, which Polars .* pip install"):
        use()
    assert_the_verbs_work()


@pytest.mark.parametrize(
    ("gone", "source", "fails", "works"),
    [
        ((pl.LazyFrame, "sink_csv", "compression"), "in.parquet", "out.csv.gz", "out.csv"),
        ((pl.LazyFrame, "sink_ndjson", "check_extension"), "in.csv", "out.jsonl.gz", "out.jsonl"),
    ],
    ids=["csv", "jsonl"],
)
def test_the_command_says_it_in_a_line(remove, capsys, gone, source, fails, works):
    remove(*gone)
    assert clean(source, fails) == 2
    assert f"error: writing gzip needs {gone[-1]}, which Polars" in capsys.readouterr().err
    assert not Path(fails).exists()
    assert clean(source, works) == 0


def test_a_module_that_has_gone(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars.io.plugins", None)
    with pytest.raises(po.OutlierError, match="streaming rows from Python needs plugins"):
        unstable.python_source(iter, FRAME.schema)


def test_another_fault_is_not_blamed_on_polars():
    with pytest.raises(AttributeError, match="sink_parquet"):
        unstable.sink_parquet_as(None, "unused", {})


def test_importing_needs_none_of_them():
    code = """
import sys, polars as pl
sys.modules["polars.io.plugins"] = None
del pl.BaseExtension, pl.Categories, pl.CompatLevel, pl.read_parquet_metadata
del pl.Expr.pipe_with_dtype, pl.LazyFrame.collect_batches
import polars_outliers as po, polars_outliers.cli.commands, polars_outliers.job.run
print(po.outliers(pl.DataFrame({"x": [10, 11, 12, 13, 50]}))["value"].item())
"""
    assert float(python(code)) == 50
