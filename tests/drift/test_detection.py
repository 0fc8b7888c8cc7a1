"""The detection benchmark: its planting, and what it finds in the weather."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks import detection

WEATHER = Path(__file__).parents[2] / "examples" / "weather.parquet"


def test_every_planted_error_changes_its_own_row():
    values = np.random.default_rng(0).integers(0, 3, 9000).astype(float)
    spoiled, rows = detection.plant(values, detection.ERRORS, np.random.default_rng(0))
    assert sorted(np.concatenate(list(rows.values()))) == list(np.flatnonzero(spoiled != values))
    assert {len(each) for each in rows.values()} == {10}


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_the_weather():
    weather, cases = pl.read_parquet(WEATHER), detection.CASES
    temperatures, rain = (detection.measure(weather, cases[n]) for n in ("Temperatures", "Rain"))
    assert temperatures["`IQR()`"] == temperatures["*pandas: quartiles*"]
    assert temperatures["`Hampel()`"]["caught"] > 0.95 > temperatures["`IQR()`"]["caught"]
    assert (rain["`IQR()`"]["caught"], rain["`IQR()`"]["flagged"]) == (1, 0)
