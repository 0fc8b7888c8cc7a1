import numpy as np
import polars as pl
import pytest

from polars_outliers.sources.grouping import find_groups

KEYS = {
    "narrow": lambda codes: pl.Series(codes - 7),
    "gaps": lambda codes: pl.Series(codes * 3),
    "wide": lambda codes: pl.Series(codes * 10**15),
    "text": lambda codes: pl.Series(codes).cast(pl.String),
    "boolean": lambda codes: pl.Series(codes % 2 == 0),
    "floats": lambda codes: pl.Series(np.array([0.0, -0.0, np.nan, -np.nan, 1.5])[codes % 5]),
}


def check(frame):
    found = find_groups(frame.get_columns(), frame.height)
    firsts = (
        frame.with_row_index().select(pl.first("index").over(frame.columns))["index"].to_numpy()
    )
    assert len(found.sizes) == len(set(firsts))
    assert (firsts[found.examples][found.codes] == firsts).all()
    assert (found.sizes == np.bincount(found.codes)).all()
    assert (np.argsort(found.places) == np.argsort(found.codes, kind="stable")).all()


@pytest.mark.parametrize("second", [None, "narrow", "text"])
@pytest.mark.parametrize("first", KEYS)
def test_rows_share_a_code_if_they_share_a_key(first, second):
    rng = np.random.default_rng(0)
    keys = {"a": KEYS[first](rng.integers(0, 4000, 5000)).scatter([3, 99], None)}
    if second:
        keys["b"] = KEYS[second](rng.integers(0, 3, 5000))
    check(pl.DataFrame(keys))


def test_keys_with_one_hash_stay_apart(monkeypatch):
    hash_rows = pl.DataFrame.hash_rows
    monkeypatch.setattr(
        pl.DataFrame,
        "hash_rows",
        lambda frame, seed: hash_rows(frame, seed) % (2**63 if seed else 2),
    )
    check(pl.DataFrame({"a": list("abcabc")}))
