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
    assert {len(each) for each in rows.values()} == {9}
    assert (np.diff(rows["a run"][:8]) > 0).all()
    assert np.ptp(rows["a run"][:8]) < 12


def test_runs_of_cells_share_their_column():
    cells = np.arange(1.0, 8401).reshape(-1, 3) + 0.5
    wrong = detection.plant_cells(cells, 0.1, 8, np.random.default_rng(0)) != cells
    assert wrong.any(axis=1).sum() == wrong.sum() == 280
    assert set(wrong.reshape(-1, 8, 3).sum(axis=1).ravel()) == {0, 8}


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@pytest.mark.parametrize(
    ("trial", "caught", "flagged", "worst"),
    [
        ("No groups", 0.75, 0.0004, 0.002),
        ("In groups", 0.84, 0.0008, 0.002),
        ("In groups, 10%", 0.72, 0.0015, 0.002),
    ],
)
def test_auto_catches_most_errors_and_hardly_a_good_cell(shared, trial, caught, flagged, worst):
    methods = {"auto": detection.TABLE_METHODS["`Auto()`"]}
    found = detection.measure_tables(shared / "tables", methods, detection.TRIALS[trial])["auto"]
    assert found["caught"] >= caught
    assert found["flagged"] <= flagged
    assert found["worst"] <= worst


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_the_weather():
    weather, cases = pl.read_parquet(WEATHER), detection.CASES
    temperatures, rain = (detection.measure(weather, cases[n]) for n in ("Temperatures", "Rain"))
    assert temperatures["`IQR()`"] == temperatures["*pandas: quartiles*"]
    assert temperatures["`Hampel()`"]["caught"] > 0.95 > temperatures["`IQR()`"]["caught"]
    assert (rain["`IQR()`"]["caught"], rain["`IQR()`"]["flagged"]) == (1, 0)
