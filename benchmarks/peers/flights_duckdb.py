"""The flights' job in DuckDB, in any order of rows: flights_duckdb.py INPUT OUTPUT ACTION CODEC"""

import sys

import duckdb

COLUMNS = ["air_time", "dep_delay"]
IS_OUT = "coalesce({0} not between {0}_lower and {0}_upper, false)"
NEW = {
    "null": f"if({IS_OUT}, null, {{0}})",
    "cap": "case when {0} < {0}_lower then {0}_lower when {0} > {0}_upper then {0}_upper "
    "else {0} end",
    "expected": f"if({IS_OUT}, {{0}}_median, {{0}})",
}
FENCES = """
    ceil({0}[1] - 1.5 * nullif({0}[3] - {0}[1], 0))::bigint as {0}_lower,
    floor({0}[3] + 1.5 * nullif({0}[3] - {0}[1], 0))::bigint as {0}_upper,
    round_even({0}[2], 0)::bigint as {0}_median"""


def each(template, between=", "):
    return between.join(template.format(name) for name in COLUMNS)


def clean(source, target, action, codec):
    is_csv = source.endswith(".csv")
    rows = f"read_csv('{source}', types = {{time_hour: varchar}})" if is_csv else f"'{source}'"
    quartiles = each("quantile_cont({0}, [0.25, 0.5, 0.75]) as {0}")
    duckdb.sql(f"""create table fences as select origin, dest, {each(FENCES)}
        from (select origin, dest, {quartiles} from {rows} group by all)""")
    joined = f"from {rows} flights join fences using (origin, dest)"
    if action == "check":
        return print(*duckdb.sql(f"select {each(f'count_if({IS_OUT})')} {joined}").fetchall()[0])
    if action == "drop":
        query = f"select flights.* {joined} where not ({each(IS_OUT, ' or ')})"
    else:
        query = f"select flights.* replace ({each(NEW[action] + ' as {0}')}) {joined}"
    options = "header" if is_csv else f"compression {codec}"
    return duckdb.sql(f"copy ({query}) to '{target}' ({options})")


if __name__ == "__main__":
    clean(*sys.argv[1:])
