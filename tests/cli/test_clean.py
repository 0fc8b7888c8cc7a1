"""The output has the right rows, untouched text stays as typed, and the record loses nothing."""

import gzip
import random
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po

TYPED = (
    "Preise März\r\n\r\nplz;notiz;preis;\r\n"
    '00501;"a;b";10,00;\r\n'
    '00502;"zwei\r\nZeilen"; 11,0 ;\r\n'
    "\r\n"
    '00503;"x ""y"";\r\nz";1.050,00;\r\n'
    '"00504";é;12;\r\n'
    "00505;;13,25;\r\n"
    "00506;;NA;\r\n"
    "Quelle: wir"
)
CLEANED = {
    "drop": TYPED.replace('00503;"x ""y"";\r\nz";1.050,00;\r\n', ""),
    "cap": TYPED.replace("1.050,00", "16,6250"),
    "null": TYPED.replace("1.050,00", ""),
}


@pytest.mark.parametrize("action", CLEANED)
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be"), ("", "cp1252")],
)
def test_csv_keeps_every_untouched_byte(run, action, bom, encoding):
    Path("in.csv").write_bytes((bom + TYPED).encode(encoding))
    run(f"clean in.csv --columns preis --action {action} -o out.csv --changes c.csv")
    assert Path("out.csv").read_bytes() == (bom + CLEANED[action]).encode(encoding)
    assert pl.read_csv("c.csv").select("row", "line", "value").rows() == [(2, 8, 1050)]


def test_gzip(run):
    Path("in.csv.gz").write_bytes(gzip.compress(TYPED.encode()))
    run("clean in.csv.gz --columns preis --action drop -o out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == CLEANED["drop"]


def test_json_lines_keep_their_text(run):
    lines = [f'{{"in": {{"x": 1.50}}, "s": "\\"x\\":", "x" : {x}}}\n' for x in (10, 11, 12, 13, 50)]
    Path("in.jsonl").write_text("\n".join(lines))
    run("clean in.jsonl --columns x --action cap -o out.jsonl")
    assert Path("out.jsonl").read_text() == "\n".join(lines).replace(": 50", ": 16")


def test_dates_and_symbols_are_written_as_they_came(run):
    Path("in.csv").write_text("day,cost\n13/01/2024,$5\n01/01/1900,$900\n")
    rules = "--rule day=range:lower=2024-01-02 --rule cost=range:upper=10"
    run(f"clean in.csv {rules} --action cap -o out.csv")
    assert Path("out.csv").read_text() == "day,cost\n13/01/2024,$5\n02/01/2024,$10\n"


def test_a_blanked_lone_cell_keeps_its_row(run):
    Path("in.csv").write_text("x\n10\n11\n50\n12\n13\n")
    run("clean in.csv --columns x --action null -o out.csv")
    assert po.read_table("out.csv")["x"].to_list() == [10, 11, None, 12, 13]


@pytest.mark.parametrize("action", ["drop", "cap", "null"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("csv", "csv"),
        ("csv", "tsv"),
        ("csv", "parquet"),
        ("parquet", "arrow"),
        ("jsonl", "jsonl"),
        ("parquet", "xlsx"),
    ],
)
def test_agrees_with_the_library_and_loses_nothing(run, action, source, target):
    random_ = random.Random(f"{action}{source}{target}")
    frame = pl.DataFrame(
        {
            "key": random_.choices(["a", "b,c", "d\ne", None], k=300),
            "x": [round(random_.gauss(0, 1) ** 3, 2) if i % 17 else None for i in range(300)],
            "n": [int(random_.paretovariate(1) * 10) for _ in range(300)],
        }
    )
    for number, part in enumerate(frame.iter_slices(110)):
        getattr(part, f"write_{source.replace('jsonl', 'ndjson')}")(f"in{number}.{source}")
    run(
        f"clean in*.{source} --columns x,n --by key --action {action} -o out.{target}",
        "--changes=c.parquet",
        "--rule=iqr",
    )
    cleaned, changes = po.read_table(f"out.{target}"), pl.read_parquet("c.parquet")
    assert_frame_equal(cleaned, po.clean(frame, ["x", "n"], by="key", action=action))

    listed = ["row", "column", "value", "lower", "upper"]
    expected = po.outliers(frame, ["x", "n"], by="key").select(listed)
    assert sorted(changes.select(listed).rows()) == sorted(expected.rows())
    assert_frame_equal(changes.select(frame.columns), frame[changes["row"]])
    for row, name, new in changes.select("row", "column", "new_value").rows():
        assert new == (None if action == "drop" else pytest.approx(cleaned[row, name]))


def test_no_changes_still_gives_a_record(run, sales):
    run("clean sales.csv --columns id --action drop -o o.csv --changes c.csv")
    assert Path("o.csv").read_bytes() == sales.read_bytes()
    assert Path("c.csv").read_text().startswith("row,file,line,action,column,value,new_value,")


def test_keep(run, sales):
    out = run(
        "clean sales.csv --columns price --action drop -o o.csv --changes c.csv --keep", "ID = 5"
    ).out
    assert Path("o.csv").read_bytes() == sales.read_bytes()
    assert pl.read_csv("c.csv").is_empty()
    assert "spared 1" in out


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_partitions(run, ending):
    for shop, values in {"a": [10, 11, 12, 13, 50], "b": [50, 51, 52, 53, 10]}.items():
        Path(f"in/shop={shop}").mkdir(parents=True)
        getattr(pl.DataFrame({"x": values}), f"write_{ending}")(f"in/shop={shop}/0.{ending}")
    run("clean in --columns x --by shop --action drop -o out/")
    run(f"clean in --columns x --by shop --action drop -o all.{ending}")
    rows = [(x, "a") for x in range(10, 14)] + [(x, "b") for x in range(50, 54)]
    assert po.read_table("out").rows() == po.read_table(f"all.{ending}").rows() == rows


def test_files_with_other_layouts_merge(run):
    Path("1.csv").write_text("zip,x\n00501,10.0\n00502,11.50\nSource: us")
    Path("2.csv").write_text("Title\nX,ZIP\n12,00503\n13,00504\n500,00505")
    run("clean 1.csv 2.csv --columns x --action drop -o out.csv")
    assert Path("out.csv").read_text() == "zip,x\n00501,10.0\n00502,11.50\n00503,12\n00504,13\n"


def test_a_model_reads_todays_file_its_own_way(run):
    history = pl.DataFrame({"Shop": ["7"] * 5 + ["x"], "Price": [10, 11, 12, 13, 50, 1]})
    po.fit(history, "Price", by="Shop").save("m.parquet")
    Path("today.csv").write_text("shop,price\n7,99\n8,99\n")
    assert "unseen" in run("clean today.csv --model m.parquet --action cap -o o.csv").out
    run("clean today.csv --model m.parquet --action cap -o o.parquet --changes c.csv")
    assert Path("o.csv").read_text() == "shop,price\n7,16\n8,99\n"
    assert pl.read_parquet("o.parquet").to_dict(as_series=False) == {
        "shop": ["7", "8"],
        "price": [16, 99],
    }


def test_a_text_key_that_looks_like_a_float_today(run):
    levels = {"1.1": 10, "1.10": 100, "alpha": 0, "beta": 0, "gamma": 0}
    rows = (f"{key},{level + i}\n" for key, level in levels.items() for i in range(4))
    Path("history.csv").write_text("version,x\n" + "".join(rows))
    Path("today.csv").write_text("version,x\n1.1,11\n1.10,101\n1.10,11\n")
    run("fit history.csv --columns x --by version -o model.parquet")
    run("clean today.csv --model model.parquet --action drop -o out.csv")
    assert Path("out.csv").read_text() == "version,x\n1.1,11\n1.10,101\n"


@pytest.mark.parametrize("memory", ["", "--memory 64MiB"])
def test_a_cap_among_plain_decimal_commas(run, memory):
    typed = "id;x\n1;10,50\n2;11,50\n3;NA\n4;12,50\n5;13,50\n6;{}\n"
    Path("in.csv").write_text(typed.format("50,50"))
    assert "decimal comma" in run(f"clean in.csv --columns x --action cap -o out.csv {memory}").out
    assert Path("out.csv").read_text() == typed.format("16,5")


def test_a_day_with_no_rows(run, sales):
    run("fit sales.csv --columns price --by shop -o m.parquet")
    Path("today.csv").write_text("id,shop,price\n")
    run("clean today.csv --model m.parquet --action drop -o o.csv --changes c.csv")
    assert Path("o.csv").read_text() == "id,shop,price\n"


def test_the_record_takes_a_mix_of_types(run):
    days = pl.Series([10, 11, 12, 13, 50])
    pl.select(n=days, wait=pl.duration(days=days)).write_parquet("in.parquet")
    run("clean in.parquet --columns n,wait --action cap -o o.parquet --changes c.csv")
    assert pl.read_csv("c.csv").select("value", "new_value").rows() == [
        ("50.0", "16.0"),
        ("P50D", "P16D"),
    ]


def test_cells_aligned_with_spaces(run):
    Path("in.txt").write_text("x   y\n" + "".join(f" {x}  1\n" for x in (10, 11, 12, 13, 50)))
    run("clean in.txt --columns x --action cap -o out/ --separator", " ")
    assert po.read_table("out/in.txt", separator=" ").rows()[-2:] == [(13, 1), (16, 1)]
