import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import polars_outliers as po


def test_weather(run, weather):
    lines = run("check --by origin", weather).out.splitlines()
    first = lines[next(i for i, line in enumerate(lines) if line.startswith("Worst")) + 2]
    assert first.split()[:4] == ["1009", "EWR", "wind_speed", "1,048.36"]
    assert any("precip" in line and "coarse" in line for line in lines)
    assert len(lines) < 50


def test_findings_in_blocks_are_ranked_as_one(run, monkeypatch):
    x = pl.int_range(30_000).hash() % 1000
    pl.select(key=x.hash() % 3, x=x * x * x * x, y=(x**5).shuffle(0)).write_parquet("in.parquet")
    whole = run("check in.parquet --by key --top 30").out
    worst = po.outliers(pl.read_parquet("in.parquet"), ["x", "y"], by="key")["row"][:30]
    monkeypatch.setattr("polars_outliers.engine.findings.THREADED_ROWS", 1)
    monkeypatch.setattr("polars_outliers.engine.findings._BLOCK_ROWS", 500)
    monkeypatch.setattr("polars_outliers.job.tally._COUNTED_VALUES", 100)
    assert run("check in.parquet --by key --top 30").out == whole
    found = run("check in.parquet --by key --top 30 --json").json
    assert [each["row"] for each in found["worst"]] == worst.to_list()


def test_json(run, sales):
    found = run("check sales.csv --columns PRICE --by Shop --label id --json").json
    assert (found["rows"], found["outlier_rows"], found["read_as"]) == (
        5,
        1,
        ["csv", "utf-8", "commas"],
    )
    assert found["summary"] == po.summary(pl.read_csv(sales), "price", by="shop").to_dicts()
    assert (
        found["worst"] == po.outliers(pl.read_csv(sales), "price", by="shop", label="id").to_dicts()
    )


@pytest.mark.parametrize(
    ("keys", "spelled"),
    [
        (['a"\n', "é", None], ['a"\n', "é", None]),
        ([1.5, float("inf"), None], [1.5, "inf", None]),
        ([False, True, None], [False, True, None]),
        ([date(2024, 2, 29), None], ["2024-02-29", None]),
        ([Decimal("1.50"), None], ["1.50", None]),
        ([[1, 2], [3], None], [[1, 2], [3], None]),
    ],
)
def test_json_spells_keys_of_any_type(run, keys, spelled, monkeypatch):
    monkeypatch.setattr("polars_outliers.cli.terminal._JSON_ROWS", 2)
    pl.DataFrame({"^k$": keys * 5, "x": range(5 * len(keys))}).write_parquet("in.parquet")
    summary = run("check in.parquet --columns x --by ^k$ --json").json["summary"]
    assert [each["^k$"] for each in summary] == spelled


def test_infinity_is_strict_json(run, sales):
    sales.write_text(sales.read_text() + "6,a,inf\n")
    worst = run("check sales.csv --json").json["worst"][0]
    assert (worst["value"], worst["hint"]) == ("inf", "infinite")


def test_hints_are_shown(run, shared):
    out = run("check --columns salary --label name", shared / "published" / "enron.csv").out
    assert [line.split()[-1] for line in out.splitlines() if "TOTAL" in line] == ["total"]


def test_keys_may_have_our_names(run):
    rows = "".join(f"a,b,c,{x}\n" for x in (10, 11, 12, 13, 50))
    Path("t.csv").write_text("status,column,row,score\n" + rows + "z,b,c,1\n")
    assert "z/b/c  too_small" in run("check t.csv --by status,column,row").out
    run("fit t.csv --by status,column,row -o m.parquet")
    run("clean t.csv --model m.parquet --columns score --action cap -o o.csv --changes c.csv")
    assert pl.read_csv("c.csv").select("row_", "column_", "new_value").rows() == [(4, "score", 16)]


def test_users_text_stays_text(run):
    name = "[red]\x1b[2J\u202e:smile:"
    pl.DataFrame({"who": [name] * 5, name: [10, 11, 12, 13, 50]}).write_parquet("t.parquet")
    out = run("check t.parquet --by who").out
    assert out.count(r"[red]\x1b[2J\u202e:smile:") == 3
    assert "\x1b" not in out + run("check t.parquet --columns", "\x1b[2J", status=2).err


def test_no_numeric_column_is_left_out_in_silence(run):
    Path("t.csv").write_text("zip,mass,x\n00501,1 kg,1\n10001,2 kg,2\n")
    assert set(run("check t.csv --json").json["left_out"]) == {"zip", "mass"}
    assert "Not judged: 'zip' holds codes" in run("check t.csv").out
    pl.DataFrame({"text": ["1.5", "2.5"], "x": [1, 2]}).write_parquet("t.parquet")
    assert "'text' holds numbers stored as text" in run("check t.parquet").out
    assert run("check t.parquet --columns text --json").json["columns"][0]["column"] == "text"


def test_a_stray_word_matters_only_in_a_judged_column(run, sales):
    sales.write_text(sales.read_text().replace("12", "twelve"))
    assert "line 4, column 'price'" in run("check sales.csv --columns price", status=2).err
    run("check sales.csv --missing twelve")
    run("check sales.csv --columns id")


def test_dates_as_predictors(run):
    rows = "".join(f"{day:02}/03/2024,{500 if day == 5 else 2 * day}\n" for day in range(1, 13))
    Path("t.csv").write_text("day,y\n" + rows)
    assert "line 2, column 'day'" in run("check t.csv --on day", status=2).err
    found = run("check t.csv --on day --dates day-first --json").json
    assert [value["row"] for value in found["worst"]] == [4]
    assert "--dates" in run("check t.csv --order-by day --rule hampel", status=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("check", "Missing argument"),
        ("check none.csv", "no such file"),
        ("check sales.csv --colour", "--colour"),
        ("check sales.csv --columns prise", "did you mean 'price'"),
        ("check sales.csv --columns shop", "'a' is not a number"),
        ("check sales.csv --k -1", "k must"),
        ("check sales.csv --rule magic", "choose from iqr"),
        ("check sales.csv --rule iqr:q=1", "takes k="),
        ("check sales.csv --rule trim-fit --on id", "needs --trim"),
        ("check sales.csv --trim 0.1", "add --on"),
        ("check sales.csv --on id --trim 0.25", "--rule robust-fit"),
        ("check sales.csv --memory lots", "512MiB"),
        ("check sales.csv --max-outliers 5", "0.05 or 5%"),
        ("check sales.csv --encoding klingon", "--encoding"),
        ("check sales.csv --header x", "--header"),
        ("check sales.csv --model sales.csv", "sales.csv"),
        ("check sales.csv --model m.parquet --k 3", "give --k to 'fit'"),
        ("clean sales.csv -o o.csv --columns price", "--action"),
        ("fit sales.csv -o sales.csv/m.parquet", "is not a folder"),
        ("clean sales.csv -o o.csv --action drop", "IDs are numbers too"),
        ("clean sales.csv -o o.doc --action drop --columns price", ".parquet"),
        ("clean sales.csv -o o.csv --action drop --columns price --keep id", "true or false"),
        ("clean sales.csv -o o.csv --action drop --columns price --keep id=", "SQL"),
    ],
)
def test_bad_usage_gets_one_line(run, sales, words, cause):
    assert cause in run(words, status=2).err
    assert list(Path().iterdir()) == [sales]


@pytest.mark.parametrize("command", ["", "check", "clean", "fit", "compile"])
def test_help_has_examples(run, command):
    assert "Examples:" in run(f"{command} --help").out


def test_compile_needs_a_folder(run, sales, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "sales.csv/kernels")
    assert "NUMBA_CACHE_DIR" in run("compile", status=2).err


def test_report(run, sales):
    run("check sales.csv --label id --report out.html")
    assert "price" in Path("out.html").read_text(encoding="utf-8")
    assert "--force" in run("check sales.csv --report out.html", status=2).err


def test_a_small_check_loads_nothing_heavy(sales):
    command = [sys.executable, "-X", "importtime", "-m", "polars_outliers.cli", "check", sales]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "polars" in loaded
    assert not loaded & {"numba", "pandas", "pyarrow", "altair", "distributed"}


def test_a_total_in_a_group_of_its_own_is_pointed_out(run, sales):
    sales.write_text(sales.read_text() + ",Total,96\n")
    assert "a total on line 7 counted as data (--footer 1" in run("check sales.csv --by shop").out
    assert run("check sales.csv --by shop --footer 1 --json").json["rows"] == 5


def test_padding_splits_no_group_in_json(run):
    pl.DataFrame({"shop": [*"aaaa", " a "], "x": [10, 11, 12, 13, 50]}).write_ndjson("t.jsonl")
    assert run("check t.jsonl --by shop --json").json["outlier_rows"] == 1


def test_placeholders_inside_the_fences_are_pointed_out(run):
    pl.DataFrame({"id": range(1000), "x": [*range(600), *[9999] * 400]}).write_parquet("t.parquet")
    found = run("check t.parquet --json").json
    assert found["placeholders"] == [{"column": "x", "value": 9999, "values": 400}]
    advice = run("check t.parquet").out.split("pass ")[1].split()[0]
    mended = run(f"check t.parquet --json {advice}").json
    assert (mended["placeholders"], mended["columns"][1]["missing"]) == ([], 400)


def test_outliers_of_small_groups_are_counted(run):
    x = [10, 11, 12, 13, 50]
    pl.DataFrame({"g": ["a"] * 5 + ["b"] * 20, "x": x * 5}).write_csv("t.csv")
    assert "groups under 20 values: 1 of 5" in run("check t.csv --by g").out
