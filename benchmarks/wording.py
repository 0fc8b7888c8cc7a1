"""Figures as text, for the terminal and the page alike."""

from benchmarks.goals import OURS, READ


def number(value):
    """Round to three significant digits, or to a whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds):
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1000)} ms"


def figure(goal, value):
    if goal.unit == "s":
        return duration(value)
    return number(value) + (goal.unit if goal.unit in ("x", "%") else f" {goal.unit}")


def target(goal):
    if goal.at_least is not None:
        return f"at least {figure(goal, goal.at_least)}"
    return "" if goal.at_most is None else f"at most {figure(goal, goal.at_most)}"


def verdict(goal, value):
    if not target(goal):
        return ""
    return "met" if goal.met(value) else "MISSED"


def reads(measured):
    return f"{number(measured[OURS] / measured[READ])}x" if READ in measured else ""


def measurements(seconds, notes):
    times = [f"{name} {duration(value)}" for name, value in seconds.items()]
    return "; ".join(times + [f"{name} {number(value)}" for name, value in notes.items()])
