"""Text in any common encoding reads right, and is written back byte for byte."""

from itertools import product
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::UnicodeWarning")
X = [10, 11, 12, 13, 14, 15, 16, 999]


@pytest.mark.parametrize(
    ("encoding", "name", "city"),
    [
        ("cp1251", "Город", "Казань"),
        ("koi8-r", "Город", "Казань"),
        ("cp1253", "Πόλη", "Αθήνα"),
        ("cp932", "都市の名前", "東京①"),
        ("euc-jp", "都市の名前", "東京"),
        ("gbk", "城市", "北京"),
        ("cp950", "城市", "臺北"),
        ("cp949", "도시 이름", "서울특별시"),
        ("cp874", "จังหวัด", "เชียงใหม่"),
        ("cp1252", "cost £", "York"),
        ("cp1252", "µg", "a"),
        ("cp1252", "t °C", "a"),
        ("cp1252", "name", "Müller"),
    ],
)
def test_read_and_written_back(read, run, encoding, name, city):
    content = (f"{name},x\n" + "".join(f"{city},{x}\n" for x in X)).encode(encoding)
    assert read(content).row(0, named=True) == {name: city, "x": 10}
    run("clean table.csv --columns x --action cap -o out.csv")
    assert Path("out.csv").read_bytes() == content.replace(b"999", b"20")


@pytest.mark.parametrize("cell", ["£{}.50", "{} µg/L", "µg µS/cm °C", "±{}", "{}°N", "Ö{}l"])
def test_a_western_sign_in_every_row(read, cell):
    cells = [f"a {cell.format(i)}" for i in range(2000)]
    content = "x,note\n" + "".join(f"1,{each}\n" for each in cells)
    assert read(content.encode("cp1252"))["note"].to_list() == cells


@pytest.mark.parametrize("offset", range(2**18 - 3, 2**18 + 1))
@pytest.mark.parametrize("letter", "ü€")
def test_a_character_across_two_blocks(read, offset, letter):
    top = "x,name\n" + f"1,{'a' * 97}\n" * 2600 + "2,"
    name = "M".rjust(offset - len(top), "a") + letter + "ller"
    assert read(f"{top}{name}\n")["name"][-1] == name


@pytest.mark.parametrize("word", ["Genève", "España", "Århus", "Größe", "“Über”", "½", "été"])
def test_a_lone_western_word(read, word):
    assert read(f"k,x\n{word},1\n".encode("cp1252"))["k"][0] == word


def test_a_guess_that_later_bytes_belie_asks_for_the_encoding(refusal):
    rows = "".join(f"é{''.join(word)},1\n" for word in product("abcdefgh", repeat=5))
    assert "--encoding" in refusal(f"k,x\n{rows}".encode("cp1252") + b"\x81,2\n")
