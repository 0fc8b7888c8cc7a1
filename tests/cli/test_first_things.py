"""What matters most comes first, in the terminal and in JSON alike."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

NOISE = np.random.default_rng(0).normal(100, 5, 40_000).round(3)


@pytest.mark.parametrize("memory", ["", "--memory 1MiB"])
def test_no_column_or_repeated_value_fills_the_worst(run, memory):
    a, b = NOISE.copy(), NOISE[::-1].copy()
    a[::100], a[1::1000], b[[5, 30_005]] = 9999, np.arange(5000, 5040), [300, 200]
    pl.DataFrame({"g": np.arange(40_000) % 7, "a": a, "b": b}).write_parquet("t.parquet")
    found = run(f"check t.parquet --by g --json {memory}").json
    first = found["worst_values"]
    assert (first[0]["value"], first[0]["times"]) == (9999, 400)
    assert [each["value"] for each in first if each["column"] == "b"][:2] == [300, 200]
    assert len({each["value"] for each in first}) == len(first) == 10
    assert {each["value"] for each in found["worst"]} == {9999}
    assert run(f"check t.parquet --by g {memory}").out.count("9,999") == 1


def test_groups_and_drift_are_ranked_by_their_evidence(run):
    history = pl.DataFrame({"g": np.arange(40_000) % 40, "x": NOISE})
    history.write_parquet("history.parquet")
    run("fit history.parquet --columns x --by g -o m.parquet")
    g, x = pl.col("g"), pl.col("x")
    singles = history.head(30).with_columns(x * 100)
    others = history.filter(g >= 30).with_columns(x + 8 * (g == 35))
    pl.concat([singles, others]).write_parquet("today.parquet")
    found = run("check today.parquet --model m.parquet --max-drift 9 --json", status=1).json
    assert found["affected_groups"][0]["g"] == found["drifting_groups"][0]["g"] == 35
    assert min(each["values"] for each in found["drifting_groups"]) == 1000


@pytest.mark.parametrize(("action", "share"), [("drop", 50), ("null", 50), ("cap", 34)])
def test_clean_says_what_share_of_a_total_it_changed(run, sales, action, share):
    clean = f"clean sales.csv --columns price --action {action} -o o.csv --force"
    assert f"{100 * share / 96:.1f}% of 'price'" in run(clean).out
    assert run(f"{clean} --json").json["columns"][0]["changed_share"] == share / 96


def test_refunds_and_infinities_hide_no_share(run):
    x = [10.0, 11, 12, 13] * 5 + [385, -385, float("inf")]
    pl.DataFrame({"x": x}).write_parquet("t.parquet")
    assert "77% of 'x'" in run("clean t.parquet --columns x --action drop -o o.parquet").out


def test_a_long_tail_is_called_one(run):
    tail = np.random.default_rng(0).lognormal(0, 2, 1000)
    pl.DataFrame({"tail": tail, "bell": NOISE[:1000]}).write_csv("t.csv")
    [advice] = [line for line in run("check t.csv").out.splitlines() if "--rule auto" in line]
    assert "'tail'" in advice
    assert "'bell'" not in advice
    assert "long tail" not in run("check t.csv --rule auto").out
    clean = "clean t.csv --columns tail --action drop -o o.csv"
    assert "--rule auto" in run(clean, status=1).err
    run(f"{clean} --rule auto")
    assert len(Path("o.csv").read_text().splitlines()) > 990


@pytest.mark.parametrize("memory", ["", "--memory 1MiB"])
def test_a_huge_value_in_a_group_without_fences_is_not_passed_over(run, memory):
    rows = pl.DataFrame({"g": ["new", *["old"] * 39_998, "new"], "x": NOISE})
    rows.write_parquet("t.parquet")
    assert "--fallback overall would" not in run(f"check t.parquet --by g {memory}").out
    rows[0, "x"], rows[-1, "x"] = 80_995, -5
    rows.write_parquet("t.parquet")
    assert "80,995, is in a small or new group" in run(f"check t.parquet --by g {memory}").out
    [unjudged] = run(f"check t.parquet --by g --json {memory}").json["unjudged"]
    assert (unjudged["least"], unjudged["greatest"], unjudged["in"]) == (-5, 80_995, "new")
