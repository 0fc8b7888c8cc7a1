import pickle
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from polars_outliers.kernels.sources import blocks, hashing
from polars_outliers.kernels.sources.blocks import take
from polars_outliers.kernels.sources.keys import KeyIndex, find_groups
from tests.kernels.patterns import COMPILED, SEEDS

ROWS = 5000 if COMPILED else 400
KEYS = {
    "narrow": lambda codes: pl.Series(codes - 7),
    "gaps": lambda codes: pl.Series(codes * 3),
    "wide": lambda codes: pl.Series(codes * 10**15),
    "text": lambda codes: pl.Series(codes).cast(pl.String),
    "long text": lambda codes: pl.Series([f"{'ab' * (i % 13)}{i}{'c' * (i % 7)}" for i in codes]),
    "huge": lambda codes: pl.Series((codes % 90).astype(np.uint64) << np.uint64(57)),
    "categories": lambda codes: pl.Series(codes).cast(pl.String).cast(pl.Categorical),
    "dates": lambda codes: pl.Series(codes).cast(pl.Date),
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
    keys = {"a": KEYS[first](rng.integers(0, ROWS - 100, ROWS)).scatter([3, 99], None)}
    if second:
        keys["b"] = KEYS[second](rng.integers(0, 3, ROWS))
    check(pl.DataFrame(keys))


@pytest.mark.parametrize("distinct", [1, 40, 3000])
@pytest.mark.parametrize("length", [0, 11, 30])
@pytest.mark.parametrize("shared", [True, False], ids=["gathered", "parsed"])
def test_text_in_chunks_whose_views_look_alike(distinct, length, shared, monkeypatch):
    monkeypatch.setattr(blocks, "_FEW_ROWS", 1)
    rng = np.random.default_rng(distinct)

    def chunk(first):
        words = pl.Series(["", *(f"{'a' * length}{i}" for i in range(first, first + distinct))])
        rows = words[rng.integers(0, len(words), ROWS)]
        return (rows if shared else pl.Series(rows.to_list()))[7:]

    frame = pl.DataFrame({"a": pl.concat(map(chunk, [0, 5, 2]), rechunk=False)})
    assert frame["a"].n_chunks() == 3
    check(frame)
    check(frame.with_columns(b=pl.int_range(pl.len()) % 3))
    check_index(frame.head(50).unique(), frame)


@pytest.mark.skipif(COMPILED, reason="compiled kernels keep their own hash")
def test_long_texts_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(hashing, "_hash_text", lambda address, size: 0)
    check(pl.DataFrame({"a": [f"a long text, number {i % 9}" for i in range(600)]}))


@pytest.mark.parametrize("kind", ["wide", "text", "long text"])
def test_keys_that_find_their_buckets_full(kind, monkeypatch):
    monkeypatch.setattr(hashing, "_CACHED_BUCKETS", 0)
    monkeypatch.setattr(hashing, "_KEYS_PER_BUCKET", 16)
    codes = np.random.default_rng(0).permutation(9000) % 4200
    check(pl.DataFrame({"a": KEYS[kind](codes).scatter([5], None)}))


def test_keys_with_one_hash_stay_apart(monkeypatch):
    hash_rows = pl.DataFrame.hash_rows
    monkeypatch.setattr(
        pl.DataFrame,
        "hash_rows",
        lambda frame, seed: hash_rows(frame, seed) % (2**63 if seed else 2),
    )
    check(pl.DataFrame({"a": [1.5, 2.5, 3.5] * 2}))


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
@pytest.mark.parametrize("kind", ["gaps", "wide", "text", "long text", "floats"])
def test_keys_that_first_appear_late(kind):
    codes = np.random.default_rng(0).integers(0, np.arange(400_000) // 1000 + 1)
    frame = pl.DataFrame({"a": KEYS[kind](codes).scatter([5, 399_999], None)})
    check(frame)
    check(frame.with_columns(b=pl.int_range(pl.len()) // 3))
    check_index(frame.head(200_000).unique(), frame)


def check_index(known, batch):
    index = pickle.loads(pickle.dumps(KeyIndex(known.get_columns())))
    expected = batch.join(
        known.with_row_index(), batch.columns, "left", nulls_equal=True, maintain_order="left"
    )["index"].fill_null(known.height)
    assert index.codes(batch.get_columns()).tolist() == expected.to_list()


@pytest.mark.parametrize("known", [0, 1, 60, 200])
@pytest.mark.parametrize("second", [None, "narrow", "text"])
@pytest.mark.parametrize("first", KEYS)
def test_an_index_finds_what_a_join_finds(first, second, known):
    rng = np.random.default_rng(known)
    keys = {"a": KEYS[first](rng.integers(0, 100, 300)).scatter([99, 250], None)}
    if second:
        keys["b"] = KEYS[second](rng.integers(0, 3, 300)).scatter([7], None)
    batch = pl.DataFrame(keys)
    for rows in (batch, batch.head(1), batch.clear()):
        check_index(batch.head(known).unique(), rows)


@pytest.mark.parametrize("dtype", [pl.UInt64, pl.Int128])
def test_keys_just_outside_the_range_are_not_null(dtype):
    known = pl.DataFrame({"a": [1, 2, None]}, {"a": dtype})
    check_index(known, pl.DataFrame({"a": [0, 1, 2, 3, 4, 2**64 - 1, None]}, {"a": dtype}))


def test_an_unseen_key_with_a_known_hash(monkeypatch):
    lengths = lambda frame, seed: frame.to_series().str.len_bytes().cast(pl.UInt64)  # noqa: E731
    monkeypatch.setattr(pl.DataFrame, "hash_rows", lengths)
    check_index(pl.DataFrame({"a": ["a", "bb"]}), pl.DataFrame({"a": ["bb", "c", "a", "ddd"]}))


@pytest.mark.parametrize("rows", [[], [0, 19_999, 20_000, 59_999], [59_999, 3, 20_000]])
def test_rows_are_taken_from_chunks_in_any_order(rows):
    column = pl.concat(map(pl.Series, np.arange(60_000.0).reshape(3, -1)), rechunk=False)
    assert take(column, np.array(rows, np.uint32)).tolist() == rows


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize("places", [0, 2, 22, 23])
@pytest.mark.parametrize("largest", [2**53, -(2**53), 2**53 + 1, 2**63, 2**64 + 5, -(2**64)])
def test_decimals_become_the_floats_of_polars(largest, places, seed, monkeypatch):
    monkeypatch.setattr(blocks, "_FEW_ROWS", 1)
    rng = np.random.default_rng(seed)
    units = [*(rng.integers(-(2**53), 2**53, 200) >> rng.integers(0, 54, 200)).tolist(), largest]
    values = [Decimal(each).scaleb(-places) if rng.random() < 0.9 else None for each in units]
    column = pl.Series([*values, Decimal(largest).scaleb(-places)], dtype=pl.Decimal(38, places))
    column = pl.concat([column[:50], column[50:]], rechunk=False)
    for span in (slice(3, 45), slice(9, 199), slice(0, 202)):
        expected = column[span].cast(pl.Float64).to_numpy()
        np.testing.assert_array_equal(blocks.floats(column, span), expected)
