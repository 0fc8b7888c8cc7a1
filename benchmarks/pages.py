"""Measured tables in pages that are otherwise written by hand."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def markdown(rows):
    """Lay out dicts that share their keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def put_table(page, name, rows):
    """Replace what lies between `<!-- name -->` and `<!-- end -->`."""
    path, pattern = DOCS / page, rf"(?s)(<!-- {name} -->).*?(?=<!-- end -->)"
    table = f"\n\n{markdown(rows)}\n\n"
    text, count = re.subn(pattern, lambda found: found[1] + table, path.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{path} needs one place for the table {name!r}")
    path.write_text(text, "utf-8")
