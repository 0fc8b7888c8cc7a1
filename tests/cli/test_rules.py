"""Each rule from the command gives what the library gives."""

from datetime import UTC, datetime

import polars as pl
import pytest

import polars_outliers as po

CASES = {
    "--k 1 --tail upper --interpolation lower": po.IQR(1, "upper", "lower"),
    "--rule MAD --k 2 --min-rows 9 --min-spread 1": po.MAD(2, min_rows=9, min_spread=1),
    "--rule auto --k 1 --tail upper": po.Auto(1, "upper"),
    "--rule zscore --k 2": po.ZScore(2),
    "--rule adjusted-iqr": po.AdjustedIQR(),
    "--rule percentile --lower none --upper 0.9": po.Percentile(None, 0.9),
    "--rule range --lower -5 --upper 70.5": po.Range(-5, 70.5),
    "--rule iqr,mad --k 2": [po.IQR(2), po.MAD(2)],
    "--rule iqr:k=1,tail=lower --rule range:upper=70": [po.IQR(1, "lower"), po.Range(upper=70)],
    "--on TEMP": po.RobustFit("temp"),
    "--on temp,humid --cutoff 2 --seed 3": po.RobustFit(["temp", "humid"], cutoff=2, seed=3),
    "--rule trim-fit --on temp --trim 0.05 --rounds 1": po.TrimFit("temp", 0.05, 1),
    "--rule robust-fit:on=temp,on=humid --trim 0.4": po.RobustFit(["temp", "humid"], 0.4),
}


@pytest.mark.parametrize(("words", "rule"), CASES.items(), ids=list(CASES))
def test_rule(run, weather, words, rule):
    run(f"fit --columns dewp --by origin -o m.parquet {words}", weather)
    expected = po.fit(pl.read_parquet(weather), "dewp", by="origin", rule=rule)
    assert po.load("m.parquet").rules == expected.rules
    assert po.load("m.parquet").fences.equals(expected.fences)


def test_a_rule_for_each_column(run, weather):
    words = (
        "--columns temp --rule humid=range:upper=99 --rule time_hour=range:lower=2013-02-01T00:00Z"
    )
    run(f"fit -o m.parquet {words}", weather)
    assert po.load("m.parquet").rules == {
        "temp": (po.IQR(),),
        "humid": (po.Range(upper=99),),
        "time_hour": (po.Range(lower=datetime(2013, 2, 1, tzinfo=UTC)),),
    }
    run("clean --model m.parquet --action cap -o o.parquet --changes c.csv", weather)
    assert set(pl.read_csv("c.csv")["column"]) == {"humid", "time_hour"}
