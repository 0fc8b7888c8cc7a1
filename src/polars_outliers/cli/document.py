"""An outcome for scripts, as one JSON document."""

import json
import math
from datetime import date, time
from typing import Any

import polars as pl

from polars_outliers.job.outcome import Outcome
from polars_outliers.rules.codec import describe


def as_json(outcome: Outcome) -> str:
    """Write an outcome as strict JSON, with infinities and times as text."""
    plan, task, tally = outcome.plan, outcome.plan.task, outcome.tally
    document: dict[str, Any] = {
        "files": [source.path for source in plan.spec.sources],
        "read_as": plan.table.notes,
        "left_out": plan.left_out,
        "rows": outcome.rows,
        "by": task.by,
    }
    details: dict[str, dict[str, Any]]
    if tally is None:
        details = {name: {"groups": groups} for name, groups in outcome.statuses.items()}
    else:
        details = {total["column"]: total for total in tally.totals.to_dicts()}
    document["columns"] = [
        {"column": name, **own, "rules": list(map(describe, task.rules[name]))}
        for name, own in details.items()
    ]
    if tally is not None:
        document |= {
            "outlier_rows": tally.outlier_rows,
            "outlier_share": tally.outlier_share,
            "summary": tally.summary,
            "stopped": outcome.stopped,
        }
    if tally is not None and plan.spec.top is not None:
        document |= {
            "worst": tally.worst.head(plan.spec.top),
            "placeholders": tally.placeholders,
            "small_group_outliers": outcome.small_group_outliers,
        }
    if outcome.drift is not None:
        document["drift"] = outcome.drift.table
    if plan.cleaning is not None:
        document |= {"action": plan.cleaning.action, "changed_rows": outcome.changed_rows}
    return json.dumps(_strict(document | {"written": outcome.written}), indent=2, allow_nan=False)


def _strict(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        value = value.to_dicts()
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
