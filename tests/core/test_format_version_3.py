"""Every release must open and apply the models in tests/data/models_v3. Never write them again.

Release 0.3.0 fitted each on the weather as `FITS` says, and its results on `batch()` lie beside it.
"""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core import test_format_version_2 as format_2
from tests.core.support import ROOT

FOLDER = ROOT / "tests/data/models_v3"
FITS = format_2.FITS | {
    "auto": {"rule": dict.fromkeys(["wind_speed", "temp", "precip", "visib"], (po.Auto(),))},
    "rain": {"rule": {"precip": (po.Hampel(),)}, "order_by": "time_hour"},
}


def batch():
    """Some of the weather, with lone codes and an outage."""
    is_code = (pl.row_index() % 97 == 0) | pl.row_index().is_between(300, 320)
    coded = (
        pl.when(is_code).then(-999.0).otherwise(name).alias(name) for name in ("temp", "precip")
    )
    return format_2.batch().with_columns(coded)


def results(model, run):
    flags = run(model.flag, batch()).select(pl.selectors.ends_with("_outlier"))
    return flags.hstack(run(model.clean, batch(), action="cap").select(model.columns))


@pytest.mark.parametrize("name", FITS)
def test_it_opens_and_gives_what_it_gave(run_both, name):
    model = po.load(FOLDER / f"{name}.parquet")
    assert (model.by, model.rules) == (("origin",), FITS[name]["rule"])
    expected = pl.read_parquet(FOLDER / f"{name}_results.parquet")
    assert_frame_equal(results(model, run_both), expected)
    assert_frame_equal(model.drift(batch()), pl.read_parquet(FOLDER / f"{name}_drift.parquet"))
