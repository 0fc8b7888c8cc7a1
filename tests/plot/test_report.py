import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.plot.report import render
from tests.plot.reading import NASTY

B = [10, 11, 12, 13, 50]

# Once the charts are drawn, hovers over each one's last point and writes down what the page shows.
PROBE = """<script>
const found = { errors: [], tips: [] };
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
  addEventListener(kind, (event) => found.errors.push(String(event.message ?? kind)));
setTimeout(() => {
  const charts = [...document.querySelectorAll(".chart")];
  for (const chart of charts) {
    const point = [...chart.querySelectorAll(".role-mark.mark-symbol path")].pop();
    for (const kind of ["pointerover", "pointermove", "mouseover", "mousemove"])
      point?.dispatchEvent(new MouseEvent(kind, { bubbles: true }));
    found.tips.push(document.getElementById("vg-tooltip-element")?.textContent);
  }
  found.charts = charts.map((chart) => chart.textContent);
  found.title = document.title;
  found.images = document.images.length;
  found.fetched = performance.getEntriesByType("resource").length;
  document.body.textContent = `FOUND${JSON.stringify(found)}FOUND`;
}, 3000);
</script>"""


@pytest.fixture
def browse(tmp_path):
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if browser is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")

    def browse(page):
        path = tmp_path / "report.html"
        path.write_text(page.replace("<body>", "<body>" + PROBE, 1), encoding="utf-8")
        flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}"]
        off = ["gpu", "quic", "background-networking", "component-update", "sync"]
        flags += [f"--disable-{feature}" for feature in off]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = [browser, *flags, "--virtual-time-budget=5000", "--dump-dom", path.as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
        return json.loads(html.unescape(dom.split("FOUND")[1]).replace("\u2060", ""))

    return browse


def table(page, heading):
    section = page.split(f"<h2>{heading}</h2>")[1].split("</table>")[0]
    rows = re.findall("<tr>(.*?)</tr>", section)
    return [list(map(html.unescape, re.findall("<t[dh][^>]*>([^<]*)<", row))) for row in rows]


def test_the_tables_hold_the_counts_unjudged_groups_and_worst_rows():
    frame = pl.DataFrame(
        {"status": list("aaaaaabb"), "id": range(1000, 1008), "x": [*B[:4], 999, None, 1, 2]}
    )
    page = render(frame.lazy(), po.fit(frame, "x", by="status"), label=["id"], notes=["Read well"])
    assert "<strong>1 outlier in 8 rows.</strong> 1 column checked, in 2 groups by status." in page
    assert "<li>Read well</li>" in page
    assert table(page, "Summary")[1:] == [["x", "1", "14.3%", "0", "1", "1", "2"]]
    [[*unjudged, why]] = table(page, "Not judged")[1:]
    assert (unjudged, why.split(":")[0]) == (["x", "2", "1", "2", "b"], "too_small")
    assert table(page, "Worst values")[1:] == [
        ["4", "a", "1004", "x", "999", "8", "16", "491.5", "placeholder"]
    ]


def test_long_lists_are_folded_and_cut():
    x = np.random.default_rng(0).standard_t(1, 5000)
    frame = pl.DataFrame({"key": np.arange(5000).clip(0, 60), "x": x})
    model = po.fit(frame, by="key")
    page = render(frame, model)
    assert table(page, "Not judged")[1][1:5:3] == ["60", "0, 1, 2 and 57 more groups"]
    assert len(table(page, "Worst values")) == 1 + 10
    outliers = model.summary(frame).select(pl.sum("below") + pl.sum("above")).item()
    assert f"Show 90 more (100 of {outliers} in all)" in page
    assert len(page) < 2_000_000


def test_a_large_group_is_drawn_from_a_sample_with_its_true_counts_and_its_worst_value():
    x = np.random.default_rng(0).normal(size=100_000)
    x[77_777] = 50
    frame = pl.DataFrame({"x": x})
    model = po.fit(frame)
    specs = render(frame, model).split('id="specs">')[1].split("</script>")[0]
    assert f"{model.outliers(frame).height} outliers in 100,000 values" in specs
    assert "samples of about 20,000" in specs
    assert "row 77777: 50" in specs
    inliers = model.clean(frame, action="drop", columns="x")["x"]
    drawn = [row for rows in json.loads(specs)[0]["datasets"].values() for row in rows]
    assert (inliers.min(), inliers.max()) in [(row.get("x"), row.get("x2")) for row in drawn]


@pytest.mark.parametrize("rows", [0, 5])
def test_a_model_of_other_rows(rows):
    model = po.fit(pl.DataFrame({"key": "a", "x": B}), by="key")
    page = render(pl.DataFrame({"key": "z", "x": B}).head(rows), model)
    assert f"0 outliers in {rows} rows" in page
    assert ("unseen: the model has no such group" in page) == bool(rows)


def test_plots_draw_offline_and_hovering_names_a_point(weather, browse):
    rules = {"wind_speed": po.IQR(), "time_hour": po.IQR(), "dewp": po.RobustFit("temp")}
    model = po.fit(weather, by="origin", rule=rules)
    found = browse(render(weather.lazy(), model, label="time_hour", title="weather"))
    assert (found["errors"], found["fetched"]) == ([], 0)
    titles = ["wind_speed by origin", "dewp against temp, by origin", "time_hour by origin"]
    assert all(title in chart for title, chart in zip(titles, found["charts"], strict=True))
    assert re.fullmatch("2013-02-12 08:00 UTCrow:?1009wind_speed :?1,048.36058", found["tips"][0])


def test_users_text_stays_text_in_the_browser(browse):
    text = NASTY[0]
    frame = pl.DataFrame(dict.fromkeys(NASTY, B) | {"<b>": text, "<i>": NASTY[1]})
    page = render(frame, po.fit(frame, by="<b>"), label="<i>", title=text, notes=NASTY)
    found = browse(page)
    assert (found["errors"], found["images"], found["title"]) == ([], 0, f"Outliers in {text}")
    assert table(page, "Worst values")[1][1:4] == [text, NASTY[1], text]
    for name, chart, tip in zip(NASTY[:-1], found["charts"], found["tips"], strict=False):
        assert f"{name} by <b>" in chart
        assert tip.startswith(NASTY[1])
        assert name in tip
