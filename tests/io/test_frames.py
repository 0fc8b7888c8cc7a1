import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import polars_outliers as po

B = [10, 11, 12, 13, 50]
ACTIONS = ["drop", "cap", "null"]
INDEXES = {
    "range": pd.RangeIndex(5),
    "repeats": pd.Index(list("aabba"), name="id"),
    "levels": pd.MultiIndex.from_arrays([list("aabbb"), [1, 1, 2, 2, 1]], names=["p", "q"]),
    "times": pd.date_range("2024-01-01", periods=5, tz="Europe/Paris"),
}


@pytest.fixture(params=INDEXES)
def awkward(request):
    frame = pd.DataFrame(
        {
            "mixed": [1, "a", None, (2, 3), 4.5],
            "x": B,
            "text": pd.Series(list("abcde"), dtype=object),
            "code": pd.Categorical([1, 1, 2, 2, 900], categories=[900, 2, 1, 7], ordered=True),
            "month": pd.period_range("2024-01", periods=5, freq="M"),
            "complex": np.arange(5) * 1j,
            "undecoded": pd.Series(["caf\udce9"] * 5, dtype=object),
            "huge": [2**80, 1, 2, 3, 4],
            "lists": [[1], [], None, [2, 3], [4]],
        }
    ).set_axis(INDEXES[request.param])
    frame.attrs["unit"] = "kg"
    return frame.rename_axis(columns="fields")


@pytest.mark.parametrize("backend", ["polars", "numba"])
@pytest.mark.parametrize("action", ACTIONS)
def test_cleaning_touches_only_the_outlier(awkward, action, backend):
    before = awkward.copy(deep=True)
    expected = {
        "drop": awkward.iloc[:4],
        "cap": awkward.assign(x=[10, 11, 12, 13, 16]),
        "null": awkward.assign(x=pd.array([10, 11, 12, 13, None], dtype="Int64")),
    }[action]
    result = po.clean(awkward, "x", action=action, backend=backend)
    assert_frame_equal(result, expected, check_exact=True, check_freq=action != "drop")
    assert result.attrs == {"unit": "kg"}
    result.iloc[0, 1] = -1
    assert_frame_equal(awkward, before)


@pytest.mark.parametrize("backend", ["polars", "numba"])
def test_flag_checks_numbers_only_and_keeps_the_rest(awkward, backend):
    result = po.flag(awkward, backend=backend)
    assert_frame_equal(result, awkward.assign(x_outlier=[False] * 4 + [True]))
    assert result.attrs == {"unit": "kg"}
    assert "x_outlier" not in awkward


@pytest.mark.parametrize("backend", ["polars", "numba"])
def test_listed_rows_keep_their_index_and_labels(awkward, backend):
    labels = list(awkward.columns.drop("x"))
    result = po.outliers(awkward, "x", label=labels, backend=backend)
    assert_index_equal(result.index, awkward.index[[4]])
    assert_frame_equal(result[labels], awkward[labels][4:], check_names=False, check_freq=False)
    assert result[["row", "value", "upper"]].to_numpy().tolist() == [[4, 50, 16]]


def test_no_outliers_and_no_rows(awkward):
    assert po.outliers(awkward.iloc[:4], "x", label="mixed").empty
    for action in ACTIONS:
        for frame in (awkward.iloc[:4], awkward.iloc[:0]):
            assert_frame_equal(po.clean(frame, "x", action=action), frame, check_freq=False)


def test_a_model_applies_to_any_kind(awkward):
    model = po.fit(pa.table({"x": B}))
    assert model.bounds(awkward)["x_upper"].tolist() == [16.0] * 5
    assert model.summary(awkward)["above"].tolist() == [1]
    assert po.fit(awkward).flag(pa.table({"x": [17]})).to_pydict()["x_outlier"] == [True]


def test_keep_sees_the_other_columns(awkward):
    assert len(po.clean(awkward, "x", action="drop", keep=pl.col("text") == "e")) == 5


@pytest.mark.parametrize(
    "dtype",
    [
        *("int8", "uint64", "float16", "float32", "float64", "Int32", "Float32", "object"),
        *("int16[pyarrow]", "double[pyarrow]", "Sparse[float64]"),
        *("datetime64[s]", "datetime64[ns]", "datetime64[us, Asia/Tokyo]", "timedelta64[s]"),
        "datetime64[s, UTC+05:30]",
    ],
)
def test_pandas_types_survive(dtype):
    # The fences are 15.5 and 29.5, which whole types round inward.
    def frame(values):
        return pd.DataFrame({"x": pd.Series(values).astype(dtype)})

    middle = [20, 21, 22, 23, 24, 25]
    fractions = any(word in dtype.lower() for word in ("float", "double"))
    low, high = (15.5, 29.5) if fractions else (16, 29)
    source = frame([1, *middle, 60])
    assert_frame_equal(po.clean(source, "x", action="cap"), frame([low, *middle, high]))
    nulled = po.clean(source, "x", action="null")["x"]
    assert list(nulled.isna()) == [True, *[False] * 6, True]
    assert nulled.dtype == {"int8": "Int8", "uint64": "UInt64"}.get(dtype, source["x"].dtype)
    assert list(nulled)[1:-1] == list(source["x"])[1:-1]


@pytest.mark.parametrize(
    "make", [Decimal, lambda n: dt.date(2024, 1, 1) + dt.timedelta(n), lambda n: dt.time(0, n)]
)
def test_object_columns_keep_their_objects(make):
    frame = pd.DataFrame({"x": [*map(make, B), None]})
    result = po.clean(frame, "x", action="cap")["x"]
    assert result.tolist() == [*map(make, [10, 11, 12, 13, 16]), None]
    assert result[0] is frame["x"][0]


@pytest.mark.parametrize("action", ["cap", "null"])
def test_other_values_come_back_bit_for_bit(action):
    odd_nan = np.array([0x7FF8_0000_0000_0123], dtype=np.uint64).view(np.float64)[0]
    floats = np.array([-0.0, odd_nan, 0.1, 0.2, 0.3, 99.0])
    large = 2**62 + np.array([1, 100_001, 200_001, 300_001, 400_001, 10**9])
    for frame in (pd.DataFrame({"f": floats, "i": large}), pa.table({"f": floats, "i": large})):
        result = po.clean(frame, ["f", "i"], action=action)[:5]
        assert np.asarray(result["f"]).tobytes() == floats[:5].tobytes()
        assert np.asarray(result["i"]).tolist() == large[:5].tolist()


@pytest.mark.parametrize(
    "keys",
    [
        pd.Categorical(["z", "a", None], categories=["z", "unused", "a"], ordered=True),
        pd.cut([1, 15, np.nan], [0, 5, 20]),
        pd.PeriodIndex(["2023-12", "2024-01", None], freq="M"),
        pd.array([1, 2, None], dtype="Int8"),
        pd.Series(["a", "b", None], dtype=object),
        pd.Series(["a", "b", None], dtype="str"),
        [1.0, 2.0, np.nan],
        [dt.date(2024, 1, 1), dt.date(2024, 1, 2), None],
    ],
)
@pytest.mark.parametrize("verb", [po.fences, po.summary, po.outliers])
@pytest.mark.parametrize("name", ["key", "column"])
def test_keys_keep_their_type_and_order(keys, verb, name):
    keys = pd.Series(keys, name=name)
    frame = keys.take(np.arange(15) // 5).to_frame().astype(keys.dtype).assign(x=B * 3)
    assert_series_equal(verb(frame, "x", by=name)[name].reset_index(drop=True), keys)


@pytest.mark.parametrize("action", ACTIONS)
def test_all_kinds_agree(action):
    rng = np.random.default_rng(0)
    x = rng.standard_t(2, 500)
    frame = pl.DataFrame({"key": rng.choice(list("abc"), 500), "x": x, "n": (x * 9).astype(int)})
    frame = frame.with_columns(pl.when(pl.row_index() % 37 > 0).then("x"))
    expected = po.clean(frame, ["x", "n"], by="key", action=action)
    for other in (frame.to_pandas(), frame.to_arrow(), pa.table(frame)):
        result = po.clean(other, ["x", "n"], by="key", action=action)
        assert type(result) is type(other)
        assert pl.DataFrame(result).equals(expected)


def test_names_that_are_not_text_go_by_their_text():
    frame = pd.DataFrame(np.array([B, [1] * 5]).T)
    assert_frame_equal(po.clean(frame, "0", action="cap"), frame.replace(50, 16))
    assert list(po.flag(frame, by="1")) == [0, 1, "0_outlier"]
    assert po.summary(frame, by="1")[1].tolist() == [1]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "2 columns named 'x'"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), {}, "2 columns named '1'"),
        (pa.table([[1], [2]], names=["x", "x"]), {}, "2 columns named 'x'"),
        (pd.DataFrame({("x", "sum"): B}), {}, "MultiIndex"),
        (pd.DataFrame({"x": [1, "a"]}), {"columns": "x"}, "'x' is Object"),
        (pd.DataFrame({"k": [1, "1"], "x": 1}), {"by": "k"}, "'k' holds Python objects"),
        (pd.DataFrame({"k": pd.Categorical([1, "1"]), "x": 1}), {"by": "k"}, "Python objects"),
        (pd.DataFrame(), {}, "no column to check"),
    ],
)
def test_refusals_name_the_cause(frame, options, message):
    with pytest.raises(po.OutlierError, match=message):
        po.flag(frame, **options)


@pytest.fixture
def table():
    columns = {
        "view": pa.array(list("aaaaa"), pa.string_view()),
        "x": pa.chunked_array([B[:2], B[2:]], pa.int16()),
        "coded": pa.array(list("abaab")).dictionary_encode(),
        "wide": pa.array(map(Decimal, B), pa.decimal256(60, 2)),
        "interval": pa.array([(1, 2, 3)] * 5, pa.month_day_nano_interval()),
        "nested": pa.array([{"a": [1]}] * 5),
    }
    fields = [pa.field(name, column.type, False, {"of": name}) for name, column in columns.items()]
    return pa.table(columns, pa.schema(fields, {"source": "till"}))


@pytest.mark.parametrize("backend", ["polars", "numba"])
def test_arrow_keeps_its_schema(table, backend, capfd):
    def clean(action):
        return po.clean(table, "x", by="view", action=action, backend=backend)

    assert clean("drop").equals(table[:4], check_metadata=True)
    assert clean("cap").schema.equals(table.schema, check_metadata=True)
    assert clean("cap")["x"].to_pylist() == [10, 11, 12, 13, 16]
    assert clean("null")["x"].to_pylist() == [10, 11, 12, 13, None]
    assert clean("null").field("x").nullable
    flagged = po.flag(table, backend=backend)
    assert flagged.drop_columns("x_outlier").equals(table, check_metadata=True)
    assert not capfd.readouterr().err


def test_arrow_keys_and_labels_keep_their_types(table):
    labels = ["view", "coded", "wide", "interval", "nested"]
    assert po.outliers(table, "x", label=labels).select(labels) == table[4:].select(labels)
    assert po.outliers(table[:4], "x", label=labels).num_rows == 0
    assert po.fences(table, "x", by="view")["view"] == table["view"][:1]


@pytest.mark.parametrize(
    "make",
    [
        lambda values: values.cast(pa.uint8()),
        lambda values: values.cast(pa.timestamp("s", "+05:30")),
        lambda values: values.cast(pa.duration("s")),
        lambda values: values.cast(pa.time64("us")),
        lambda values: values.cast(pa.int32()).cast(pa.time32("s")),
        lambda values: values.cast(pa.int32()).cast(pa.date32()),
        lambda values: values.cast(pa.int32()).cast(pa.date32()).cast(pa.date64()),
        lambda values: values.cast(pa.decimal256(30, 0)),
        lambda values: values.dictionary_encode(),
    ],
)
def test_arrow_caps_round_inward_to_the_type(make):
    def table(low, high):
        return pa.table({"x": make(pa.array([low, 20, 21, 22, 23, 24, 25, high, None]))})

    assert po.clean(table(1, 60), "x", action="cap") == table(16, 29)


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i4", ">u2", np.longdouble])
def test_numbers_that_arrow_lacks_are_checked(dtype):
    frame = pd.DataFrame({"x": np.array(B, dtype), "y": 1.0 * np.arange(5)})
    assert po.outliers(frame)["value"].tolist() == [50]
    assert po.flag(frame)["x_outlier"].tolist() == [False] * 4 + [True]
    capped, dropped = (po.clean(frame, "x", action=action)["x"] for action in ("cap", "drop"))
    assert (capped.dtype, capped.tolist()) == (dtype, [10, 11, 12, 13, 16])
    assert (dropped.dtype, dropped.tolist()) == (dtype, B[:4])
    assert po.clean(frame, "x", action="null")["x"].isna().tolist() == [False] * 4 + [True]
    assert po.summary(frame, "y", by="x")["x"].tolist() == B


@pytest.mark.parametrize("kind", [pa.table, lambda columns: pa.table(columns).to_pandas()])
@pytest.mark.parametrize(("upper", "seconds"), [(1.8, [None, None]), (2.0, [2, 2]), (3.9, [2, 3])])
def test_a_cap_in_whole_seconds_stays_inside_the_fences(kind, upper, seconds):
    rule = po.Range(dt.timedelta(seconds=1.2), dt.timedelta(seconds=upper))
    frame = kind({"x": pa.array([0, 9], pa.duration("s"))})
    capped = pa.array(po.clean(frame, "x", rule=rule, action="cap")["x"])
    assert capped.equals(pa.array(seconds, pa.duration("s")))


@pytest.mark.parametrize(("action", "new"), [("cap", 14), ("null", None), ("previous", 11)])
def test_a_null_in_a_dictionary_column_stays(action, new):
    good = [10, None, 11, 12, 13, 12, 11]
    values = pd.arrays.ArrowExtensionArray(pa.array([*good, 900]).dictionary_encode())
    result = po.clean(pd.DataFrame({"x": values}), "x", action=action)["x"]
    assert (pa.array(result).to_pylist(), result.dtype) == ([*good, new], values.dtype)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary_view()], ids=str)
def test_rows_are_taken_from_a_pandas_column_of_views(kind):
    names = pa.array(list("abcde"), kind)
    frame = pd.DataFrame({"x": B, "name": pd.arrays.ArrowExtensionArray(names)})
    assert pa.array(po.clean(frame, "x", action="drop")["name"]).equals(names[:4])
    assert pa.array(po.outliers(frame, "x", label="name")["name"]).equals(names[4:])
