"""From `--rule` and its options to what is learned."""

import dataclasses
import re
from collections.abc import Collection
from functools import partial

from polars_outliers.base.errors import OutlierError
from polars_outliers.cli.options import Choice, RuleOptions, flag
from polars_outliers.io.names import resolve, resolve_all
from polars_outliers.job.spec import FitSpec
from polars_outliers.rules import RULES, Rule
from polars_outliers.rules.codec import options_of, parse, parse_value, spelled


def fit_spec(choice: Choice, options: RuleOptions, names: Collection[str]) -> FitSpec:
    """Give each column its own rules, and those that name no column."""
    common = {key: value for key, value in vars(options).items() if value is not None}
    common.pop("rule", None)
    common |= {key: parse_value(common[key]) for key in {"lower", "upper", "window"} & set(common)}
    if options.on:
        common["on"] = resolve_all(options.on, names)
    if options.on and options.trim is not None and not options.rule:
        raise OutlierError(
            "--on with --trim needs a rule: --rule robust-fit flags only the rows that are far "
            "from the line, and --rule trim-fit always flags that share"
        )
    specs = [
        parse(each, partial(resolve, names=names))
        for text in options.rule or ()
        for each in ([text] if re.search("[:=]", text) else text.split(","))
    ]
    columns = resolve_all(choice.columns, names)
    own = [spec.column for spec in specs]
    if not specs or (None not in own and not set(columns) <= set(own)):
        default = parse("robust-fit" if options.on else "iqr")
        specs += [default._replace(column=name) for name in columns if name not in own] or [default]

    rules: dict[str | None, list[Rule]] = {name: [] for name in (*columns, None)}
    unused = set(common)
    for column, kind, given in specs:
        taken = {key: value for key, value in common.items() if key in options_of(kind)}
        unused -= set(taken)
        for key, field in options_of(kind).items():
            if field.default is dataclasses.MISSING and key not in taken | given:
                raise OutlierError(f"the rule {spelled(kind)} needs {flag(key)}")
        rules.setdefault(column, []).append(kind(**(taken | given)))
    for key in sorted(unused):
        takers = " or ".join(spelled(kind) for kind in RULES.values() if key in options_of(kind))
        mend = "add --on" if key in ("trim", "cutoff", "seed") and not options.on else "add --rule"
        raise OutlierError(f"{flag(key)} is an option of {takers}: {mend}, or leave it out")

    shared = rules.pop(None)
    return FitSpec(
        {str(name): [*each, *shared] for name, each in rules.items()},
        shared,
        resolve_all(choice.by, names),
        choice.order_by and resolve(choice.order_by, names),
        choice.fallback,
    )
