"""Findings for scripts, as one JSON document."""

import json
import math
from collections.abc import Sequence
from datetime import date, time
from typing import Any

from polars_outliers.cli.findings import Findings
from polars_outliers.cli.job import Job
from polars_outliers.cli.rules import describe


def as_json(job: Job, findings: Findings, breaches: Sequence[str]) -> str:
    """Write the findings as strict JSON, with infinities and times as text."""
    rules = findings.model.rules
    document = {
        "files": [str(part.sheet.path) for part in job.table.parts],
        "read_as": job.table.notes,
        "left_out": {} if job.saved or job.request.choice.columns else job.table.left_out,
        "rows": findings.rows,
        "outlier_rows": findings.outlier_rows,
        "outlier_share": findings.outlier_share,
        "by": findings.model.by,
        "columns": [
            total | {"rules": [describe(rule) for rule in rules[total["column"]]]}
            for total in findings.totals.to_dicts()
        ],
        "summary": findings.summary.to_dicts(),
        "worst": findings.worst.to_dicts(),
        "stopped": breaches,
    }
    return json.dumps(_strict(document), indent=2, allow_nan=False)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
