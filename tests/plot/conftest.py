from pathlib import Path

import polars as pl
import pytest


@pytest.fixture(scope="session")
def weather():
    return pl.read_parquet(Path(__file__).parents[2] / "examples" / "weather.parquet")
