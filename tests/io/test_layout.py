"""Headers and footnotes are found, and no row of data is taken for either."""

import pytest

from polars_outliers import OutlierError
from polars_outliers.io.read import read_table

BODY = "a,1,2\nb,3,4\nc,5,6\nd,7,8\n"


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("country,2010,2011\n", ["country", "2010", "2011"]),
        ("People\n\ncountry,2010,2011\n", ["country", "2010", "2011"]),
        ("Area,Counts,\n,men,women\n", ["Area", "men", "women"]),
        ("Rows,4\nBy,me\n\nk,x,y\n", ["k", "x", "y"]),
        (",x,x\n", ["column_1", "x", "x_2"]),
        ("*,^x$,x\n", ["*", "^x$", "x"]),
        (",0,1\n", ["column_1", "0", "1"]),
    ],
)
def test_header(read, top, names):
    table = read(top + BODY)
    assert (table.columns, table.height) == (names, 4)


def test_no_header_is_not_guessed(read):
    with pytest.raises(OutlierError, match=r"line 1: .*header=1.*header=0"):
        read(BODY)
    assert read(BODY, header=0).shape == (4, 3)
    assert read(BODY, header=1).columns == ["a", "1", "2"]


def test_given_header_and_footer(read):
    table = read("k,mass,mass\n,kg,lb\n" + BODY + "Total,16,20\n\n", header="1-2", footer=1)
    assert (table.columns, table.height) == (["k", "mass kg", "mass lb"], 4)


@pytest.mark.parametrize(
    "last",
    ["e,,", "New York,,", "e", "Total,16,20", "\ne,,", "\ne,pending,", "e,NA,NA", "Note: late,1,2"],
)
def test_a_sparse_last_row_is_data(read, last):
    assert read("k,x,y\n" + BODY + last + "\n").height == 5


@pytest.mark.parametrize("first", ["e,,", "e,NA,NA", ",,3"])
def test_a_sparse_first_row_is_data(read, first):
    table = read(f"k,x,y\n{first}\n" + BODY)
    assert (table.columns, table.height) == (["k", "x", "y"], 5)


def test_only_text_or_only_names(read):
    assert read("k,v\na,b\n\nc,d\n").rows() == [("a", "b"), ("c", "d")]
    assert read("k,v\n").shape == (0, 2)


@pytest.mark.parametrize("content", ["", "\n\n", ",,\n"])
def test_empty(read, content):
    with pytest.raises(OutlierError, match="is empty"):
        read(content)


@pytest.mark.filterwarnings("ignore::UnicodeWarning")
@pytest.mark.parametrize(
    ("name", "height", "column", "first", "last"),
    [
        ("destatis_population_2020.csv", 16, "Stichtag 31.12.2020", 11_103_043, 2_120_237),
        ("montreal_bikes_2012.csv", 310, "Côte-Sainte-Catherine", 0, 1170),
        ("us_census_nst-est2019-01.xlsx", 57, "2019", 328_239_523, 3_193_694),
        ("worldbank_gdp_2012.csv", 228, "(millions of US dollars)", 16_244_600, 12_192_344),
    ],
)
def test_published_files(shared, name, height, column, first, last):
    values = read_table(shared / "messy" / name)[column]
    assert (len(values), values[0], values[-1]) == (height, first, last)


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("k,a,,b,\n,x,y,x,y\n", ["k", "a x", "a y", "b x", "b y"]),
        ("k,a,a,b,b\n,x,y,x,y\n", ["k", "a x", "a y", "b x", "b y"]),
        ("Title\nk,a,,b,\n,q,,q,\n,x,y,x,y\n", ["k", "a q x", "a q y", "b q x", "b q y"]),
        ("k,a,b,c,d\n,$,pieces,,\n", list("kabcd")),
        ("k,a,b,c,d\nUnit,kg,m,m,s\n", list("kabcd")),
        ("k,a,b,c,d\nTS,RN,V,V,V\n,,Avg,Avg,Max\n", list("kabcd")),
        ("k,a,b,c,d\nSeries,000123,000124,000125,000126\nMonth,,,,\n", list("kabcd")),
        ("TOA5,hill,CR1000,Std,CPU,Sig,Table\nk,a,b,c,d\nTS,RN,V,V,V\n", list("kabcd")),
    ],
)
def test_several_header_rows(read, top, names):
    table = read(top + "".join(f"2024-0{i},1,2,3,4\n" for i in range(1, 9)))
    assert (table.columns, table.height) == (names, 8)


@pytest.mark.parametrize("first", ["A1,pending", "unknown,", "unknown,NA", "7,pending", "B,5"])
def test_an_odd_first_row_is_data(read, first):
    assert read(f"k,x\n{first}\n" + "1,2\n" * 8).height == 9


@pytest.mark.parametrize("first", ["Blank,<LOD,<LOD", "A,pending,1", "ABC,,02134"])
def test_a_first_row_among_coded_keys_is_data(read, first):
    assert read(f"k,x,zip\n{first}\n" + "S1,2,10001\n" * 8).height == 9


def test_a_last_name_like_the_others_is_data(read):
    assert read("k,x\n" + "Steel bottle of 1 l,2\n" * 8 + "Glass bottle of two l,\n").height == 9


@pytest.mark.parametrize("cell", ["a", "2024-01-02"])
def test_a_name_is_no_pattern(read, cell):
    assert read(f"^a$,x\n{cell},1\n").columns == ["^a$", "x"]


def test_scraps_below_a_blank_row_are_notes(read):
    assert read("k,x,y\n" + BODY + "\nChecked,,\n,by,me\n").height == 4
