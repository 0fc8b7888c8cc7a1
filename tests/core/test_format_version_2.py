"""Every release must open and apply the models in tests/data/models_v2. Never write them again.

Release 0.2.0 fitted each on the weather as `FITS` says, and its results on `batch()` lie beside it.
"""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import ROOT

FOLDER = ROOT / "tests/data/models_v2"
FITS = {
    "levels": {
        "rule": {
            "wind_speed": (po.IQR(log=True), po.Range(lower=0)),
            "precip": (po.IQR(),),
            "pressure": (po.MAD(),),
            "humid": (po.ZScore(k=2),),
            "wind_gust": (po.AdjustedIQR(),),
            "dewp": (po.Percentile(0.05, 0.95),),
            "temp": (po.ESD(),),
        },
        "fallback": "overall",
    },
    "lines": {
        "rule": {
            "dewp": (po.RobustFit(["temp", "humid"]),),
            "wind_gust": (po.RobustFit("wind_speed", log=True),),
            "pressure": (po.TrimFit("temp", 0.1),),
        }
    },
    "windows": {
        "rule": {"temp": (po.Hampel(11),), "pressure": (po.Hampel("7d"),)},
        "order_by": "time_hour",
    },
    "ellipsoid": {"rule": dict.fromkeys(["temp", "dewp", "pressure"], (po.MCD(),))},
}


def batch():
    return pl.read_parquet(ROOT / "examples/weather.parquet").gather_every(29)


def results(model, run):
    flags = run(model.flag, batch()).select(pl.selectors.ends_with("_outlier"))
    return flags.hstack(run(model.clean, batch(), action="expected").select(model.columns))


@pytest.mark.parametrize("name", FITS)
def test_it_opens_and_gives_what_it_gave(run, name):
    model = po.load(FOLDER / f"{name}.parquet")
    assert (model.by, model.rules) == (("origin",), FITS[name]["rule"])
    assert_frame_equal(results(model, run), pl.read_parquet(FOLDER / f"{name}_results.parquet"))
    assert_frame_equal(model.drift(batch()), pl.read_parquet(FOLDER / f"{name}_drift.parquet"))
