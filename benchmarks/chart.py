"""The speed-ups as a bar chart."""

import altair as alt

from benchmarks import wording

COLOURS = {"target met": "#4c78a8", "target missed": "#e4572e"}


def speed_ups(figures):
    """Draw each (work, goal, value) as a bar from 1x, with a tick at its target."""
    bars = [
        {
            "label": f"{work.title} | {goal.label.removeprefix('speed-up over ')}".replace("`", ""),
            "value": value,
            "target": goal.at_least,
            "text": wording.figure(goal, value),
            "end": max(value, goal.at_least),
            "verdict": "target met" if goal.met(value) else "target missed",
        }
        for work, goal, value in figures
    ]
    scale = alt.Scale(type="log", nice=False, domainMax=1.6 * max(bar["end"] for bar in bars))
    axis = alt.Axis(values=[0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500], format="~g")
    title = "times faster than the peer (ticks mark the targets)"
    base = alt.Chart(alt.Data(values=bars)).encode(
        y=alt.Y("label:N", sort=None, title=None, axis=alt.Axis(labelLimit=500))
    )
    colour = alt.Scale(domain=list(COLOURS), range=list(COLOURS.values()))
    return alt.layer(
        base.mark_bar().encode(
            x=alt.X("value:Q", scale=scale, axis=axis, title=title),
            x2=alt.datum(1),
            color=alt.Color("verdict:N", scale=colour, legend=alt.Legend(title=None, orient="top")),
        ),
        base.mark_tick(color="black", thickness=2, opacity=1).encode(x="target:Q"),
        base.mark_text(align="left", dx=6).encode(x="end:Q", text="text:N"),
    ).properties(width=380, height=alt.Step(20))
