"""The fields that a saved model holds for each rule.

A field that an older file lacks loads as null, so renaming one would change verdicts in silence.
A released version's list never changes. New fields go under the newest version.
"""

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.io import models
from polars_outliers.rules import RULES
from tests.core.support import messy

FENCES = "n status lower upper spread lower_size upper_size"
LINE = "n status scale margin level slack centre0 coef0 drift0"
COARSE = "common strays"
GROWTH = "low_margin low_slope high_margin high_slope kept_min kept_max"
FACTORS = "lower_factor upper_factor"
RESIDUALS = "residual_n residual_low residual_centre residual_high"
# Version 3 added `residual_unusable`, and these where some group has no spread.
DEPARTURES = {"departure_n", "departure"}
RUNGS = "low10 low32 low200 high10 high32 high200"
SIGNS = "positives zeros negatives"

# For each rule, the fields that each version of the format added.
FIELDS = {
    po.IQR(): {1: f"{FENCES} q1 q3", 2: f"median {COARSE}"},
    po.IQR(log=True): {2: f"{FENCES} q1 median q3 {COARSE} {SIGNS}", 3: "zeros_belong"},
    po.AdjustedIQR(): {1: f"{FENCES} q1 q3 medcouple", 2: f"median {COARSE}"},
    po.MAD(): {1: f"{FENCES} median mad", 2: f"q1 q3 {COARSE}"},
    po.ZScore(): {1: f"{FENCES} mean std", 2: "q1 median q3"},
    po.Percentile(): {1: FENCES, 2: f"q1 median q3 {COARSE}"},
    po.Auto(): {3: f"{FENCES} q1 median q3 {COARSE} {RUNGS} ratios"},
    po.Range(0, 1): {1: FENCES},
    po.ESD(): {2: f"{FENCES} mean std low high q1 median q3 {COARSE}"},
    po.TrimFit("t", 0.1): {1: LINE, 2: f"{GROWTH} {RESIDUALS}", 3: FACTORS},
    po.RobustFit("t"): {1: LINE, 2: f"{GROWTH} {RESIDUALS}", 3: FACTORS},
    po.RobustFit("t", log=True): {
        2: f"{LINE} {GROWTH} step {SIGNS} {RESIDUALS}",
        3: f"zeros_belong {FACTORS}",
    },
    po.Hampel(): {
        2: f"n status floor step {RESIDUALS}",
        3: f"{FACTORS} event_limit gross outage_below outage_above",
    },
    po.MCD(): {
        2: f"n status centre step cov0 cov1 {RESIDUALS}",
        3: "kept_min kept_max shares_blame",
    },
}


@pytest.mark.parametrize("rule", FIELDS, ids=repr)
def test_a_rule_stores_every_field_that_it_ever_stored(rule, tmp_path):
    po.fit(messy(), ["x", "y"], by="g", rule=rule).save(tmp_path / "model.parquet")
    stored = pl.read_parquet_schema(tmp_path / "model.parquet")["check0_0"].to_schema()
    fields = " ".join(FIELDS[rule].values())
    fields += " residual_unusable" * (RESIDUALS in fields)
    assert sorted(set(stored) - DEPARTURES) == sorted(fields.split())


def test_a_group_without_spread_stores_its_departures(tmp_path):
    po.fit(pl.DataFrame({"x": [0] * 90 + [*range(1, 12)]})).save(tmp_path / "model.parquet")
    stored = pl.read_parquet(tmp_path / "model.parquet")["check0_0"][0]
    assert (stored["departure_n"], stored["departure"]) == (11, 6)


def test_every_rule_is_listed():
    assert {type(rule).__name__ for rule in FIELDS} == set(RULES)


def test_a_file_of_the_newest_version_must_have_every_field(tmp_path):
    model = po.fit(messy(), "x")
    table = model.parameters.tables["x"]
    model.parameters.tables["x"] = table.drop(pl.selectors.ends_with("upper_size"))
    model.save(tmp_path / "model.parquet")
    with pytest.raises(po.OutlierError, match=f"version {models.FORMAT_VERSION}.*'upper_size'"):
        po.load(tmp_path / "model.parquet")
