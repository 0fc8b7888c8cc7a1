"""Reading a chart back, as its viewer would."""

import polars as pl
import vl_convert

NASTY = [
    "</script><script>document.title = 'run'</script>",
    "<img src=x onerror=\"document.title = 'run'\">",
    "<!--<script>",
    "a.b[0] \"c\" 'd' \\",
    "{{ 7 * 7 }} &amp;",
    "__proto__",
    "toString",
    "image",
    "^x$",
    "nul\x00 line\n 日本語",
]


def layers(panel, mark, kind=None):
    """Gather the data of a panel's layers with this mark and entry in the legend."""
    found = []
    for layer in panel.layer:
        legend = layer.transform[0].calculate.strip('"') if layer._get("transform", None) else None
        if layer.mark.type == mark and legend == kind:
            found.append(layer.data)
    return pl.concat(found, how="diagonal_relaxed") if found else pl.DataFrame()


def notes(chart):
    return " ".join(chart.title.subtitle)


def svg(chart):
    """Draw the chart. Vega logs some failures and draws on, so callers look at the text too."""
    return vl_convert.vegalite_to_svg(chart.to_dict())
