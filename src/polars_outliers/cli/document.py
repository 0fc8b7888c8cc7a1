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
    job, task, findings = outcome.job, outcome.job.task, outcome.findings
    document: dict[str, Any] = {
        "files": [source.path for source in job.request.sources],
        "read_as": job.table.notes,
        "left_out": job.left_out,
        "rows": outcome.rows,
        "by": task.by,
    }
    details: dict[str, dict[str, Any]]
    if findings is None:
        details = {name: {"groups": groups} for name, groups in outcome.statuses.items()}
    else:
        details = {total["column"]: total for total in findings.totals.to_dicts()}
    document["columns"] = [
        {"column": name, **own, "rules": list(map(describe, task.rules[name]))}
        for name, own in details.items()
    ]
    if findings is not None:
        document |= {
            "outlier_rows": findings.outlier_rows,
            "outlier_share": findings.outlier_share,
            "summary": findings.summary,
            "stopped": outcome.stopped,
        }
    if findings is not None and job.request.top is not None:
        document |= {
            "worst": findings.worst.head(job.request.top),
            "placeholders": findings.placeholders,
            "small_group_outliers": outcome.small_group_outliers,
        }
    if outcome.drift is not None:
        document["drift"] = outcome.drift.table
    if job.cleaning is not None:
        document |= {"action": job.cleaning.action, "changed_rows": outcome.changed_rows}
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
