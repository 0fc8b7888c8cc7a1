import numpy as np
import polars as pl
import pytest

import polars_outliers as po


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, pl=pl, po=po)
